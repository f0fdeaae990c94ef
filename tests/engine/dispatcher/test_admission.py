import random

import pytest

from runner.engine.dispatcher.admission import Admit, Replace, Skip, Wait, admit
from runner.engine.dispatcher.limits import Load, Pool, workers_of
from runner.model.block_reason import Block, BlockReason
from runner.model.job import Kind
from runner.model.settings import Settings
from runner.model.task import Catchup, Overlap, Task, Timing
from tests.engine.records import job, slot, spec

STILL_RUNNING = Block(BlockReason.OVERLAP, "run 7 was still running", 7)
NO_WORKER = Wait(Block(BlockReason.WORKERS, run=7), workers_of(1, ""))


def full(*block):
    return Wait(Block(*block), Pool(*block[:2]))


def decide(job, spec, slots=(), now=0, max_parallel=100, queues=(), **facts):
    load = Load(slots, "here", Settings("", "", max_parallel=max_parallel, queues=queues))
    return admit(job, Task(1, spec), load, now, **facts)


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [
        (Overlap.SKIP, Skip(STILL_RUNNING)),
        (Overlap.QUEUE, Wait(STILL_RUNNING, workers_of(1, ""))),
        (Overlap.ALLOW, Admit([2])),
        (Overlap.REPLACE, Replace([7])),
    ],
)
def test_a_time_that_comes_during_a_run_follows_the_overlap_setting(overlap, expected):
    assert decide(job(), spec(overlap=overlap), [slot()]) == expected


def test_only_one_time_waits_under_queue():
    assert decide(job(), spec(overlap=Overlap.QUEUE), [slot()], earlier=Kind.SCHEDULE) == Skip(STILL_RUNNING)


def test_a_time_waits_for_a_worker_that_a_posted_job_has():
    assert decide(job(), spec(), [slot(Kind.POSTED)]) == NO_WORKER


def test_a_retry_waits_where_a_fresh_time_is_skipped():
    assert decide(job(attempt=2, must_run=True), spec(), [slot()]) == NO_WORKER


def test_run_takes_a_sleeping_worker_of_a_loop():
    assert decide(job(Kind.MANUAL), spec("", workers=2), [slot(Kind.LOOP)]) == Admit([2])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (Kind.SCHEDULE, Skip(Block(BlockReason.PAUSED))),
        (Kind.POSTED, Wait(Block(BlockReason.PAUSED))),
        (Kind.MANUAL, Admit([1])),
    ],
)
def test_a_pause_skips_a_time_keeps_a_posted_job_and_lets_run_through(kind, expected):
    assert decide(job(kind), spec(), paused=True) == expected


def test_a_time_from_before_the_runner_was_up_follows_catchup():
    assert decide(job(), spec(catchup=Catchup.SKIP), missed_before=1) == Skip(Block(BlockReason.RUNNER_DOWN))
    assert decide(job(), spec(catchup=Catchup.ONCE), missed_before=1) == Admit([1])


def test_a_time_at_until_starts_if_it_is_claimed_a_moment_late():
    ending = spec(timing=Timing(("daily",), last=0))
    assert decide(job(), ending, now=500) == Admit([1])
    assert decide(job(), ending, now=5000) == Skip(Block(BlockReason.PAST_UNTIL))


def test_each_shared_limit_makes_a_job_wait():
    other = [slot(Kind.POSTED, task=2, lock="db", queue="mail")]
    posted = job(Kind.POSTED, queue="mail")
    assert decide(posted, spec(lock="db"), other) == full(BlockReason.LOCK, "db", 7)
    assert decide(posted, spec(), other, queues=(("mail", 1),)) == full(BlockReason.QUEUE_LIMIT, "mail", 7)
    assert decide(posted, spec(), other, max_parallel=1) == full(BlockReason.MAX_PARALLEL)
    assert decide(job(Kind.EVENT), spec(), other, max_parallel=1) == Admit([1])


def test_a_lock_and_a_queue_of_one_name_are_separate():
    assert decide(job(), spec(lock="mail"), [slot(Kind.POSTED, task=2, queue="mail")]) == Admit([1])


def test_a_lane_gets_as_many_workers_as_the_tightest_limit_allows():
    posted = job(Kind.POSTED, queue="mail")
    assert decide(posted, spec(workers=5), [slot(Kind.POSTED, worker=2)]) == Admit([1, 3, 4, 5])
    assert decide(posted, spec(workers=5), queues=(("mail", 3),), max_parallel=2) == Admit([1, 2])


def test_hosts_that_want_the_same_place_ask_for_the_same_slots():
    settings, posted = Settings("", "", queues=(("mail", 3),)), job(Kind.POSTED, queue="mail")
    taken = Load([], "a", settings).take(posted, spec(), 1, "l", is_alone=False)
    here, there = (Load(taken, host, settings).take(posted, spec(lock="db"), 2, host, False) for host in "bc")
    expected = [("workers:1:", 2), ("lock:db", 1), ("queue limit:mail", 2)]
    assert [each.key for each in here] == [each.key for each in there] == expected


@pytest.mark.parametrize(("busy", "expected"), [([], [[1, 2], [2, 1]]), ([5], [[1], [1]])])
def test_hosts_begin_at_different_workers_unless_that_could_exceed_a_lowered_limit(busy, expected):
    taken = [slot(Kind.POSTED, worker=number) for number in busy]
    loads = [Load(taken, "a", Settings("", ""), position=position) for position in (0, 0.5)]
    assert [admit(job(Kind.POSTED, queue="q"), Task(1, spec(workers=2)), load, 0).workers for load in loads] == expected


def test_a_worker_counts_once_however_many_slots_it_has():
    settings = Settings("", "", max_parallel=5, queues=(("mail", 3),))
    load = Load([], "here", settings)
    load.take(job(Kind.POSTED, queue="mail"), spec(lock="db"), 1, "l", is_alone=False)
    assert (load.room_here, len(load.holders[Pool(BlockReason.QUEUE_LIMIT, "mail")])) == (4, 1)


@pytest.mark.parametrize("overlap", [Overlap.SKIP, Overlap.REPLACE])
def test_a_time_waits_for_the_place_of_a_silent_host(overlap):
    load = Load([slot(host="there")], "here", Settings("", ""), silent_hosts={"there"})
    assert admit(job(), Task(1, spec(overlap=overlap)), load, 0) == Wait(STILL_RUNNING, workers_of(1, ""))


def test_a_continuation_that_was_handed_back_is_no_fresh_time():
    assert decide(job(run=None, must_run=True), spec(), [slot()]) == NO_WORKER


def test_no_decision_takes_a_busy_worker_or_exceeds_a_limit():
    rng, starts = random.Random(1), 0
    for _ in range(3000):
        task = spec(rng.choice(["", "daily"]), workers=rng.randint(1, 4), overlap=rng.choice(list(Overlap)))
        busy, max_parallel = rng.sample(range(1, 6), rng.randint(0, 4)), rng.randint(1, 6)
        kinds = [kind for kind in Kind if kind != Kind.EVENT]
        slots = [slot(rng.choice(kinds), worker, worker) for worker in busy]
        waiting = job(rng.choice(kinds), must_run=rng.random() < 0.5)
        decision = decide(waiting, task, slots, max_parallel=max_parallel, earlier=rng.choice([None, Kind.SCHEDULE]))
        if isinstance(decision, Admit):
            starts += 1
            assert decision.workers and not set(decision.workers) & set(busy)
            assert len(busy) + len(decision.workers) <= max_parallel
            assert task.overlap is Overlap.ALLOW or len(busy) + len(decision.workers) <= task.workers
    assert starts > 500
