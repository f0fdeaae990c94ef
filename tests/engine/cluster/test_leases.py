"""When a silent host's place is freed, and when another host counts as wanting it."""

import math

import pytest

from runner.engine.cluster.leases import lapses_after
from runner.engine.cluster.rivals import AT_ANY_MOMENT, Rivals, expiry_of
from runner.engine.registry import Registry
from runner.model.job import Kind
from runner.model.settings import Settings
from runner.model.slot import Expiry
from runner.model.task import Overlap, Task
from runner.schedule.timeline import next_time
from runner.store import hosts, tasks
from runner.store.hosts import Lease
from runner.store.queue import jobs
from runner.store.state import State
from tests.engine.records import slot, spec

MINUTE, HOUR = 60_000, 3_600_000
DEFAULTS = Settings("", "")
LEASE = Lease("there", "there", 0, 1, 0, DEFAULTS.lease, DEFAULTS.lock_lease, False)
YEARLY = "0 0 29 2 *"


@pytest.mark.parametrize(
    ("expiry", "due_at", "expected"),
    [
        (Expiry.LEASE, None, 20_000),
        (Expiry.LOCK_LEASE, AT_ANY_MOMENT, 6 * MINUTE),
        (Expiry.LOCK_LEASE, 20 * HOUR, 20 * HOUR + MINUTE),
        (Expiry.LOCK_LEASE, None, math.inf),
        (Expiry.NEVER, None, math.inf),
    ],
)
def test_a_place_is_free_only_after_its_launcher_must_have_ended_the_run(expiry, due_at, expected):
    assert lapses_after(LEASE, slot(expiry=expiry, due_at=due_at)) == expected


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        (Kind.SCHEDULE, {}, Expiry.LOCK_LEASE),
        (Kind.LOOP, {}, Expiry.LOCK_LEASE),
        (Kind.SCHEDULE, {"overlap": Overlap.ALLOW}, Expiry.LEASE),
        (Kind.POSTED, {}, Expiry.LEASE),
        (Kind.POSTED, {"lock": "db"}, Expiry.LOCK_LEASE),
    ],
)
def test_which_runs_are_kept_apart(kind, settings, expected):
    assert expiry_of(spec(**settings), kind) is expected


@pytest.fixture
def due_at(tmp_path):
    """When another host, which has the tasks with the ids in `there`, wants the place of a run of the first task."""
    state = State(str(tmp_path))

    def find(*specs, there=(1, 2), is_up=True, paused=(), posted_to=None, **holder):
        every = [Task(id, each._replace(name=f"t{id}")) for id, each in enumerate(specs, 1)]
        with state.db.write():
            hosts.describe(state.db, "there", "there", "/", "", ())
            tasks.add(state.db, [task.spec.name for task in every], 0)
            tasks.save(state.db, "there", [task for task in every if task.id in there])
            tasks.set_paused(state.db, paused, True)
            jobs.add(state.db, [jobs.new(posted_to, Kind.POSTED, 0, 0, queue="q")] if posted_to else [])
        held, rivals = slot(expiry=Expiry.LOCK_LEASE, lock=specs[0].lock, **holder), Rivals(state)
        other = LEASE._replace(seen_at=state.now() - (0 if is_up else HOUR))
        rivals.refresh(Registry(DEFAULTS, every), [other], 1, [held])
        due = rivals.due_at(held)
        return "its next time" if due == next_time(spec(YEARLY).timing, state.now()) else due

    return find


@pytest.mark.parametrize(
    ("specs", "facts", "expected"),
    [
        ([spec(YEARLY)], {}, "its next time"),
        ([spec(YEARLY)], {"there": ()}, None),
        ([spec(YEARLY)], {"is_up": False}, None),
        ([spec(YEARLY)], {"scope": "here"}, None),
        ([spec("manual")], {}, None),
        ([spec("")], {}, AT_ANY_MOMENT),
        ([spec("manual", after=("t2",)), spec(YEARLY)], {}, "its next time"),
        ([spec(YEARLY, lock="db"), spec("", lock="db")], {}, AT_ANY_MOMENT),
        ([spec(YEARLY, lock="db"), spec("", lock="db")], {"paused": [2]}, "its next time"),
        ([spec(YEARLY, lock="db"), spec("", lock="other")], {}, "its next time"),
        ([spec(YEARLY, lock="db"), spec("manual", lock="db")], {"posted_to": 2}, AT_ANY_MOMENT),
        ([spec("manual", lock="db")], {"kind": Kind.POSTED}, AT_ANY_MOMENT),
    ],
)
def test_a_place_is_wanted_only_where_another_host_could_take_it_and_something_is_due(due_at, specs, facts, expected):
    assert due_at(*specs, **facts) == expected
