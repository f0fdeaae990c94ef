"""Jobs that keep changing their state are each listed once, and none escapes a cancel."""

import pytest

JOBS = 12
RETRYING = """
import runner
class Again(runner.Task):
    def invoke(self, context):
        raise runner.Retry("again", after=0.005)
"""


@pytest.mark.parametrize("way", ["command", "API"])
def test_listing_and_cancelling_beside_a_busy_runner(either, serve, way):
    either.python("again.py", "@queue @workers 3 @retries 10000", RETRYING)
    web = serve()
    either.cli("post", "again", "--stdin", input="7\n" * JOBS)
    either.await_runs("again", "failed", JOBS)
    if way == "command":
        listings = [either.json("jobs") for _ in range(6)]
    else:
        listings = [web.get("/api/jobs") for _ in range(30)]
        assert {sum(lane["jobs"] for lane in web.get("/api/queues")) for _ in range(30)} == {JOBS}
    assert {(len(listing), len({job["id"] for job in listing})) for listing in listings} == {(JOBS, JOBS)}
    message = either.cli("jobs", "cancel", "--all").stdout if way == "command" else web.post("jobs/cancel", all=True)
    assert f"cancelled {JOBS} jobs" in str(message)
    assert either.json("jobs") == []
