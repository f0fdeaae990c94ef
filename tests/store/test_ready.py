"""What the dispatcher reads and locks, on both databases."""

from contextlib import closing

import pytest

from runner.engine.dispatcher.lines import line_of_stalled
from runner.model.job import Kind
from runner.model.slot import Slot
from runner.model.task import Task
from runner.store import hosts, tasks
from runner.store.dispatch import slots
from runner.store.queue import jobs, ready
from tests.engine.records import spec


@pytest.fixture(params=["sqlite", "postgres"])
def state(request, new_state):
    """This host has tasks 1 and 2, and lacks task 3."""
    made = new_state(request.param)
    with made.db.write():
        hosts.describe(made.db, made.host, "one", "/tasks", "", ())
        tasks.add(made.db, ["a", "b", "c"], 0)
        tasks.save(made.db, made.host, [Task(1, spec()), Task(2, spec())])
    return made


@pytest.fixture
def finder(state):
    return ready.Finder(state.db, state.host)


def add(db, task, count=1, kind=Kind.SCHEDULE, waits_for="", **details):
    with db.transaction():
        ids = list(jobs.add(db, [jobs.new(task, kind, 0, 0, **details)] * count))
        ready.mark_waiting(db, {waits_for: ids})
    return ids


def ids(candidates):
    return [candidate.job.id for candidate in candidates]


def test_of_the_jobs_that_wait_for_one_thing_only_the_first_that_this_host_can_run_is_read(state, finder):
    add(state.db, 3, waits_for="lock:x")
    add(state.db, 1, waits_for="lock:x", host="another")
    ours = add(state.db, 2, 50, waits_for="lock:x")
    add(state.db, 3, waits_for="lock:y")
    assert ids(finder.unjudged(9)) == ids(finder.of_stalled_tasks()) == []
    assert {thing: first and first.job.id for thing, first in finder.first_waiting()} == {
        "lock:x": ours[0],
        "lock:y": None,
    }
    assert ids(finder.waiting_in("lock:x", 3)) == ours[:3]


def test_a_pause_and_a_resume_have_a_tasks_jobs_judged_again(state, finder):
    waiting, _ = add(state.db, 1, 2, waits_for="lock:x"), add(state.db, 2, waits_for="lock:x")
    with state.db.transaction():
        tasks.set_paused(state.db, [1], True)
    assert [(found.job.id, found.is_paused) for found in finder.unjudged(9)] == [(id, True) for id in waiting]


def test_jobs_that_wait_for_their_task_are_read_only_on_request_and_never_while_it_is_paused(state, finder):
    with state.db.transaction():
        tasks.set_paused(state.db, [1], True)
    _, broken = (add(state.db, task, kind=Kind.LOOP, waits_for=line_of_stalled(task)) for task in (1, 2))
    assert (ids(finder.unjudged(9)), list(finder.first_waiting()), ids(finder.of_stalled_tasks())) == ([], [], broken)


def test_a_job_knows_of_the_earlier_ones_that_were_not_read(state, finder):
    add(state.db, 1, 3, Kind.CATCHUP, waits_for="lock:x")
    (previous,) = add(state.db, 1, waits_for="lock:x")
    add(state.db, 1, waits_for="lock:x", host="another")
    (last,) = add(state.db, 1)
    assert [(found.previous, found.first_kind) for found in finder.unjudged(9)] == [(previous, "catchup")]
    assert ids(finder.by_id(last)) == [last]


def test_lanes_are_read_a_page_at_a_time_with_their_backlog(state, finder):
    heads = [add(state.db, 1, count, Kind.POSTED, queue=queue)[0] for queue, count in (("a", 1), ("b", 3), ("c", 99))]
    found = [(head.job.id, head.backlog) for head in finder.lane_heads()]
    assert found == list(zip(heads, (1, 3, ready.BACKLOG_COUNTED), strict=True))
    assert ids(finder.lane_heads("1:a", 1)) == ids(finder.lane_head(1, "b")) == [heads[1]]


def test_the_first_due_time_counts_jobs_in_and_outside_lanes(state):
    with state.db.transaction():
        jobs.add(state.db, [jobs.new(1, Kind.LOOP, 0, 5), jobs.new(2, Kind.POSTED, 0, 7, queue="q")])
        jobs.add(state.db, [jobs.new(3, Kind.POSTED, 9, 9, queue="q")])
    assert sorted(jobs.first_due(state.db, [1, 2, 3])) == [(1, 5), (2, 7), (3, 9)]


def test_two_hosts_take_different_jobs_without_waiting_for_each_other(new_state):
    state = new_state("postgres")
    posted = add(state.db, 1, 5, Kind.POSTED, queue="q")
    with closing(state.reopened().db) as other, state.db.transaction(), other.transaction():
        first, second = (list(ready.take_front(db, 1, "q", 3)) for db in (state.db, other))
    assert [taken.id for taken in first + second] == posted
    assert len({taken.run for taken in first + second}) == 5


def test_a_slot_goes_to_one_host(state):
    for host in "ab":
        wanted = [Slot("lock:x", 1, 1, "", 1, host, "l", 0, "loop", "", "x")]
        with state.db.transaction():
            assert list(slots.take(state.db, wanted, host, [1])) == (wanted if host == "a" else [])
