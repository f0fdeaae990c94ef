"""A pause or a lowered limit also holds for the jobs that a worker has already been given."""

from itertools import accumulate

import pytest

from tests.cluster.scripts import lines_of

WORKERS = 4
QUICK_JOBS = 1500  # So that the engine prefetches many. The jobs after these are slower.
JOB = f"""
import os, time, runner

class Job(runner.Task):
    def invoke(self, context):
        if context.payload >= {QUICK_JOBS}:
            with open(os.environ["OUT"] + "/events", "a", buffering=1) as file:
                file.write("start\\n")
                time.sleep(0.03)
                file.write("end\\n")
"""


@pytest.fixture(params=["sqlite", "postgres"])
def busy(request):
    """A host whose workers have just reached the slower jobs."""
    host = request.getfixturevalue("project") if request.param == "sqlite" else request.getfixturevalue("cluster")(1)[0]
    host.python("job.py", f"@queue mail @workers {WORKERS}", JOB)
    host.watch()
    host.cli("post", "job", "--stdin", input=lines_of(range(QUICK_JOBS + 5000)))
    host.await_lines("events")
    return host


def events_until_noticed(host):
    """How many events there have been by the time that the engine has acted on every change so far."""
    for name in ("first.sh", "second.sh"):  # The second is added in a later cycle than any earlier change.
        host.shell(name, "@schedule manual", f"# {name}")
        host.runners[0].logged(f"added {name}")
    return len(host.lines("events"))


def test_a_pause_holds_at_once(busy):
    busy.cli("pause", "job")
    noticed = events_until_noticed(busy)
    busy.until(lambda: {job["state"] for job in busy.json("jobs", "--limit", 1000)} == {"ready"})
    assert busy.lines("events")[noticed:].count("start") <= WORKERS  # Each may have been about to start one.
    assert {job["attempt"] for job in busy.json("jobs", "--limit", 1000)} == {1}


@pytest.mark.parametrize(
    ("busy", "limit"),
    [
        ("sqlite", '[tasks."job.py"]\nworkers = 1'),
        ("postgres", "queues = { mail = 1 }"),
        ("sqlite", "max_parallel = 1"),
    ],
    indirect=["busy"],
    ids=["workers", "queue", "max_parallel"],
)
def test_a_lowered_limit_holds_at_once(busy, limit):
    busy.write("scriptrunner.toml", limit)
    noticed = events_until_noticed(busy)
    events = busy.await_lines("events", noticed + 40)
    running = list(accumulate(1 if event == "start" else -1 for event in events))
    starts_over_the_limit = [at for at in range(noticed, len(events)) if events[at] == "start" and running[at] > 1]
    assert len(starts_over_the_limit) <= WORKERS  # Each may have been about to start one.
