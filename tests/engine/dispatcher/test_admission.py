import random

import pytest

from runner.engine.completion.retries import Step, Transition, decide_transition, retry_delay
from runner.engine.dispatcher.admission import Replace, Skip, Start, decide_start
from runner.engine.dispatcher.limits import Load
from runner.model.job import Job, Kind
from runner.model.run import Claim
from runner.model.task import Origin, Overlap, Source, TaskSpec, Timing
from runner.model.trigger import Trigger


def spec(schedule="daily", **settings):
    timing, trigger = (Timing((schedule,)), Trigger.SCHEDULE) if schedule else (Timing(), Trigger.LOOP)
    return TaskSpec("a", Source(Origin.SCRIPT, "/", "/a"), timing=timing, triggers=(trigger,), **settings)


def job(kind=Kind.SCHEDULE, **details):
    return Job(1, 1, kind, "ready", 0, 0, **details)


def claim(kind=Kind.SCHEDULE, run=7, worker=1, attempt=1, **details):
    return Claim(run, 1, 1, kind, attempt, "here", "l", "", worker, "", "", None, 0)._replace(**details)


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [
        (Overlap.SKIP, Skip("overlap: run 7 was still running", 7)),
        (Overlap.QUEUE, None),
        (Overlap.ALLOW, Start(2)),
        (Overlap.REPLACE, Replace([7])),
    ],
)
def test_a_time_that_comes_during_a_run_follows_the_overlap_setting(overlap, expected):
    assert decide_start(job(), spec(overlap=overlap), {1: claim()}, None) == expected


def test_only_one_time_waits_under_queue():
    assert isinstance(decide_start(job(), spec(overlap=Overlap.QUEUE), {1: claim()}, job()), Skip)


def test_a_time_waits_for_a_worker_that_a_posted_job_has():
    assert decide_start(job(), spec(), {1: claim(Kind.POSTED)}, None) is None


def test_a_retry_waits_where_a_fresh_time_is_skipped():
    assert decide_start(job(attempt=2, run=3), spec(), {1: claim()}, None) is None


def test_run_takes_a_resting_worker_of_a_loop():
    assert decide_start(job(Kind.MANUAL), spec("", workers=2), {1: claim(Kind.LOOP)}, None) == Start(2)


def test_no_decision_takes_a_busy_worker_or_exceeds_the_limit():
    rng = random.Random(1)
    for _ in range(3000):
        task = spec(rng.choice(["", "daily"]), workers=rng.randint(1, 4), overlap=rng.choice(list(Overlap)))
        busy = {n: claim(rng.choice(list(Kind)), n, n) for n in rng.sample(range(1, 6), rng.randint(0, 4))}
        waiting = job(rng.choice([Kind.SCHEDULE, Kind.CATCHUP, Kind.MANUAL, Kind.AFTER]), attempt=rng.randint(1, 2))
        if isinstance(verdict := decide_start(waiting, task, busy, rng.choice([None, job()])), Start):
            assert verdict.worker not in busy
            assert task.overlap is Overlap.ALLOW or len(busy) < task.workers


def test_a_chain_counts_as_one_run():
    load = Load([claim(Kind.POSTED, run, queue="mail") for run in (1, 2, 3)], "here")
    assert (load.here, load.queues["mail"]) == (1, 1)


def test_the_retry_delay_doubles_up_to_an_hour():
    assert [retry_delay(10_000, n) for n in (1, 2, 3, 9, 10, 10**6)] == [
        10_000,
        20_000,
        40_000,
        2_560_000,
        *[3_600_000] * 2,
    ]


@pytest.mark.parametrize(
    ("ended", "status", "settings", "expected"),
    [
        (claim(), "failed", {}, Transition(Step.DONE)),
        (claim(), "timed_out", {"retries": 1}, Transition(Step.RETRY, 10_000, 2)),
        (claim(), "lost", {}, Transition(Step.DONE)),
        (claim(), "stopped", {"retries": 1}, Transition(Step.DONE)),
        (claim(Kind.MANUAL), "failed", {"retries": 1}, Transition(Step.DONE)),
        (claim(Kind.POSTED, attempt=3), "failed", {}, Transition(Step.RETRY, 40_000, 4)),
        (claim(Kind.POSTED, attempt=4), "failed", {}, Transition(Step.GIVE_UP)),
        (claim(Kind.POSTED), "lost", {"retries": 0}, Transition(Step.RETRY, 0, 2)),
        (claim(Kind.POSTED, attempt=4), "lost", {}, Transition(Step.GIVE_UP)),
        (claim(Kind.POSTED, attempt=4, started_at=None), "lost", {}, Transition(Step.RESUME, 0, 4)),
        (claim(Kind.POSTED, attempt=2), "stopped", {}, Transition(Step.RESUME, 0, 2)),
        (claim(Kind.POSTED, stop="on request"), "stopped", {}, Transition(Step.GIVE_UP)),
        (claim(Kind.POSTED), "skipped", {}, Transition(Step.RESUME, 10_000, 1)),
    ],
)
def test_what_follows_a_run(ended, status, settings, expected):
    assert decide_transition(ended, spec(**settings), status, False, 1) == expected


def test_a_loop_rests_by_its_result_and_slows_down_while_it_fails():
    def rest(status, errors, **sleeps):
        return decide_transition(claim(Kind.LOOP), spec("", **sleeps), status, False, errors).delay

    assert rest("succeeded", 0, sleep_before=1, sleep_after=20) == 21
    assert rest("failed", 1, sleep_before=1, sleep_after_error=300) == 301
    assert [rest("failed", errors, sleep_after_error=0) for errors in (1, 2, 5, 50)] == [10, 20, 160, 1000]
