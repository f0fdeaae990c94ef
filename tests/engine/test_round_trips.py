"""On PostgreSQL, each operation takes the same few round trips, however much it has to do."""

import os
from collections import defaultdict
from contextlib import closing

import pytest

from runner.catalog.catalog import Catalog
from runner.engine.completion.recorder import Recorder
from runner.engine.dispatcher.dispatcher import Dispatcher
from runner.engine.loop import Engine
from runner.engine.mode import WATCH
from runner.engine.scheduler.scheduler import Scheduler
from runner.model.job import Kind
from runner.store import tasks
from runner.store.queue import jobs
from runner.store.records import runs
from runner.store.state import State
from tests.harness import wait_for

OPERATIONS = {"schedule_due": Scheduler, "claim": Dispatcher, "finish": Recorder}


@pytest.fixture
def state(project, postgres):
    made = State(str(project.root / "state"), postgres.url, os.urandom(4).hex())
    with closing(made.db):
        yield made


@pytest.fixture
def most_round_trips(state, monkeypatch):
    """For each operation, the most that one call of it has taken."""
    most = defaultdict(int)

    def counting(name, operation):
        def counted(*args):
            before = state.db.round_trips
            result = operation(*args)
            most[name] = max(most[name], state.db.round_trips - before)
            return result

        return counted

    for name, owner in OPERATIONS.items():
        monkeypatch.setattr(owner, name, counting(name, getattr(owner, name)))
    return most


@pytest.mark.parametrize("count", [1, 12])
def test_an_operations_round_trips_do_not_grow_with_its_work(project, state, most_round_trips, count):
    alerts = "@notify json://localhost @ping http://localhost/ping"  # They are stored, and nothing here sends them.
    for number in range(count):
        project.shell(f"due{number}.sh", f"@schedule * * * * * * @lock shared {alerts}", f"echo {number}")
        project.shell(f"after{number}.sh", f"@after due{number} {alerts}", f"exit {number + 1}")
        project.shell(f"queue{number}.sh", "@queue @workers 2", f'echo cursor={number} >> "$TASK_REPORT"')
        project.shell(f"keyed{number}.sh", "@queue @workers 2 @rate 100/1s")
    listing = Catalog({"tasks": str(project.tasks), "state": state.folder}).scan()
    with closing(Engine(state, listing.settings)) as engine:
        engine.offer(listing)
        engine.step(WATCH)
        with state.db.transaction():
            queues = [tasks.id_named(state.db, f"queue{number}.sh") for number in range(count)]
            jobs.add(state.db, [jobs.new(id, Kind.POSTED, 0, 0, queue="q") for id in queues] * 10)
            keyed = [tasks.id_named(state.db, f"keyed{number}.sh") for number in range(count)]
            jobs.add(state.db, [jobs.new(id, Kind.POSTED, 0, 0, queue="q", key=k) for id in keyed for k in "abca"])

        def all_have_run():
            engine.step(WATCH)
            assert not engine.fault
            return len({run.task for run in runs.latest(state.db, 10_000) if run.exit_code is not None}) == 4 * count

        wait_for(all_have_run)
    assert most_round_trips == {"schedule_due": 2, "claim": 3, "finish": 2}


def test_no_job_waits_for_the_projects_lock(project, state):
    project.shell("a.sh", "@queue")
    listing = Catalog({"tasks": str(project.tasks), "state": state.folder}).scan()
    with closing(Engine(state, listing.settings)) as engine, closing(state.reopened().db) as other:
        engine.offer(listing)
        engine.step(WATCH)
        with other.write():
            with state.db.transaction():
                jobs.add(state.db, [jobs.new(tasks.id_named(state.db, "a.sh"), Kind.POSTED, 0, 0, queue="q")])
            wait_for(lambda: engine.step(WATCH) and any(r.exit_code == 0 for r in runs.latest(state.db, 9)))
