"""`runner.job`, `wait` and `runner.Fail` in a test."""

import pytest

import runner
from runner.sdk import IN_TEST_VARIABLE
from runner.testing import Sandbox

WORK = """
    # @task
    # @queue
    import runner

    class Work(runner.Task):
        def invoke(self, context):
            if context.payload == "declined":
                raise runner.Fail("no funds")
            if context.payload == "busy" and context.attempt == 1:
                raise runner.Retry(after=90)
            if context.payload == "itself":
                try:
                    runner.post("work").wait(60)
                except TimeoutError as error:
                    return str(error)
            return context.payload
    """


@pytest.fixture
def sandbox(folder, write):
    write("work.py", WORK)
    with Sandbox(folder) as sandbox:
        yield sandbox


def test_jobs_end_as_on_the_real_queue(sandbox):
    declined, busy = runner.post("work", "declined"), runner.job(runner.post("work", "busy").id).snapshot()
    assert (declined.state, declined.attempt, declined.error) == ("failed", 1, "runner.Fail: no funds")
    assert (busy.state, busy.attempt, busy.result, busy.error) == ("succeeded", 2, "busy", None)
    assert [attempt.status for attempt in busy.attempts] == ["failed", "succeeded"]
    assert sandbox.queue.jobs[1].runs[0].retry == "1m30s"
    with pytest.raises(runner.JobNotFound, match="never been"):
        runner.job(99)


def test_a_wait_runs_its_job_unless_a_real_one_would_time_out(sandbox):
    sandbox.queue.immediate = False
    first, second, third = (runner.post("work", n) for n in (1, 2, 3))
    later = runner.post("work", 4, delay="1h")
    assert (second.state, second.wait(5).result, first.state, third.state) == ("ready", 2, "succeeded", "ready")
    with pytest.raises(TimeoutError, match="still delayed after 59m"):
        later.wait("59m")
    assert later.wait("2h").result == 4


def test_a_run_waits_for_a_job_if_a_worker_is_free(sandbox, write):
    write("asks.py", "# @task\n# @queue\nimport runner\nprint(runner.post('work', 7, delay=45).wait(60).result)")
    assert sandbox.run("asks").stdout == "7\n"
    assert "is still ready after 1m" in runner.post("work", "itself").result


def test_a_test_without_the_fixture_cannot_read_the_real_queue(monkeypatch):
    monkeypatch.setenv(IN_TEST_VARIABLE, "1")
    with pytest.raises(runner.JobError, match="give it the `scriptrunner` fixture"):
        runner.job(1)
