"""Keys, `replace`, priorities and rates in a test."""

import random

import pytest

import runner
from runner.testing import Sandbox
from tests.engine.dispatcher.test_keys import model_order, random_options

WORK = """
    # @task
    # @queue
    # @retries 1
    import runner

    class Work(runner.Task):
        def invoke(self, context):
            if context.payload == "replace itself":
                runner.post("work", key="a", replace=True)
            if context.payload in ("fail", "replace itself"):
                raise ValueError
    """


@pytest.fixture
def sandbox(folder, write):
    write("work.py", WORK)
    write("mail.sh", "#!/bin/sh\n# @task\n# @queue\n# @rate 2/1m\n")
    with Sandbox(folder) as sandbox:
        yield sandbox


def started(sandbox):
    return [id for _, id in sorted((run.id, job.id) for job in sandbox.queue.jobs for run in job.runs)]


def test_jobs_start_in_the_order_of_the_real_queue(sandbox):
    sandbox.queue.immediate, expected = False, []
    for seed in range(3):
        posted = {runner.post("work", **options).id: options for options in random_options(random.Random(seed), 20)}
        sandbox.queue.run_queued()
        expected += model_order(posted)
    assert started(sandbox) == expected


def test_a_delayed_job_and_its_retries_hold_up_their_key_alone(sandbox):
    first = runner.post("work", "fail", key="a", delay="1h").id
    second, other = runner.post("work", key="a", priority=9).id, runner.post("work", key="b").id
    assert started(sandbox) == [other]
    sandbox.queue.run_delayed()
    assert started(sandbox) == [other, first, first, second]


def test_replace_cancels_the_waiting_jobs_of_its_key_and_frees_their_names(sandbox):
    done = runner.post("work", key="a", name="done")
    waiting = [runner.post("work", key=key, delay=5, name=key) for key in "ab"]
    runner.post_many("work", [1, 2], key="a", replace=True, delay=5)
    assert [job.state for job in (done, *waiting)] == ["succeeded", "cancelled", "delayed"]
    assert [runner.post("work", name=name).duplicate for name in ("done", "a")] == [True, False]
    sandbox.queue.run_delayed()
    assert (sandbox.queue.completed, sandbox.queue.cancelled) == (5, 1)


def test_a_job_that_is_replaced_while_it_runs_gets_no_retry(sandbox):
    runner.post("work", "replace itself", key="a")
    assert [(job.state, len(job.runs)) for job in sandbox.queue.jobs] == [("cancelled", 1), ("completed", 1)]


def test_run_delayed_begins_the_next_window_of_a_rate(sandbox):
    runner.post_many("mail", range(5))
    runner.post("work")
    assert (sandbox.queue.completed, sandbox.queue.queued) == (3, 3)
    sandbox.queue.run_delayed()
    assert (sandbox.queue.completed, sandbox.queue.queued) == (5, 1)
