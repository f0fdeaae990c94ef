"""A job that cannot start holds up none that could, and does not keep the engine busy."""

import os
from contextlib import ExitStack, closing

import psycopg
import pytest

from runner.catalog.catalog import Catalog
from runner.engine.loop import Engine
from runner.engine.mode import WATCH, EngineMode
from runner.model.job import Kind
from runner.store import tasks
from runner.store.dispatch import slots
from runner.store.queue import jobs, ready
from runner.store.records import claims
from runner.store.state import State
from tests.engine.records import claim, slot
from tests.harness import wait_for

UNTIL_RELEASED = 'until [ -e "$OUT/release${TASK_ID##*worker}" ]; do sleep 0.02; done'


class Host:
    """An engine that the test steps."""

    def __init__(self, project, state, **settings):
        listing = Catalog({"tasks": str(project.tasks), "state": state.folder, **settings}).scan()
        self.project, self.state, self.db, self.mode = project, state, state.db, WATCH
        self.engine = Engine(state, listing.settings)
        self.engine.offer(listing)
        self.engine.step(EngineMode())

    def add(self, name, kind=Kind.MANUAL, count=1, **details):
        job = jobs.new(tasks.id_named(self.db, name), kind, 0, 0)._replace(**details)
        with self.db.transaction():
            ids = list(jobs.add(self.db, [job] * count))
        self.engine.wake()
        return ids[0]

    def until(self, condition):
        def step():
            self.engine.step(self.mode, 0.01)
            assert not self.engine.fault
            return condition()

        wait_for(step)

    def until_marked(self, *ids):
        self.until(lambda: all(jobs.get(self.db, id).waits_for for id in ids))

    def has_claimed(self, job):
        return bool(self.db.all("SELECT 1 FROM runs WHERE job = ? AND status <> 'skipped'", (job,)))

    def release(self, worker):
        (self.project.out / f"release{worker}").touch()


@pytest.fixture
def start(project, postgres, monkeypatch):
    monkeypatch.setenv("OUT", str(project.out))
    state = State(str(project.root / "state"), postgres.url, os.urandom(4).hex())
    with closing(state.db), ExitStack() as stack:

        def make(**settings):
            host = Host(project, state, **settings)
            stack.callback(host.engine.close)
            return host

        yield make


@pytest.fixture
def lock_row():
    """Locks a job's row until the test ends, as someone's open transaction would."""
    with ExitStack() as stack:

        def lock(host, job):
            other = stack.enter_context(psycopg.connect(host.state.url))
            (schema,) = host.db.one("SELECT current_schema()")
            assert other.execute(f"SELECT 1 FROM {schema}.jobs WHERE id = %s FOR UPDATE", [job]).fetchall()

        yield lock


def test_a_loops_copy_does_not_wait_for_another_copys_worker(project, start):
    project.shell("loop.sh", "@workers 2", UNTIL_RELEASED)
    host = start()
    host.add("loop.sh", Kind.POSTED, 2, queue="default")
    host.mode = EngineMode(accepts=WATCH.accepts)
    host.until(lambda: len(claims.every(host.db)) == 2)
    first, second = (host.add("loop.sh", Kind.LOOP, worker=worker) for worker in (1, 2))
    host.until_marked(first, second)
    host.release(2)
    host.until(lambda: host.has_claimed(second))
    assert not host.has_claimed(first)


def test_a_retry_does_not_wait_behind_a_job_that_overlap_holds_back(project, start):
    project.shell("a.sh", "@schedule manual @workers 2 @overlap queue", UNTIL_RELEASED)
    host = start()
    host.add("a.sh")
    host.add("a.sh", Kind.POSTED, queue="default")
    host.until(lambda: len(claims.every(host.db)) == 2)
    queued, retry = host.add("a.sh"), host.add("a.sh", Kind.SCHEDULE)
    with host.db.transaction():
        host.db.run("UPDATE jobs SET must_run = 1 WHERE id = ?", (retry,))
    host.until_marked(queued, retry)
    host.release(2)
    host.until(lambda: host.has_claimed(retry))
    assert not host.has_claimed(queued)


def test_a_job_that_this_engine_does_not_take_holds_up_none_behind_it(project, start):
    """As when a `run` is killed while it waits for a lock, on a host where only `tick` runs."""
    for name in ("holder.sh", "left.sh", "next.sh"):
        project.shell(name, "@schedule manual @lock x", UNTIL_RELEASED)
    host = start()
    _, left, behind = (host.add(name) for name in ("holder.sh", "left.sh", "next.sh"))
    host.until_marked(left, behind)
    host.mode = EngineMode(accepts=lambda job: job.id != left)
    host.release(1)
    host.until(lambda: host.has_claimed(behind))
    assert not host.has_claimed(left)


@pytest.mark.parametrize("details", [{}, {"kind": Kind.POSTED, "queue": "default"}], ids=["manual", "posted"])
@pytest.mark.parametrize(("tags", "settings"), [("@lock x", {}), ("", {"max_parallel": "1"})], ids=["lock", "host"])
def test_a_job_whose_row_is_locked_leaves_its_place_to_other_tasks(project, start, lock_row, details, tags, settings):
    project.shell("holder.sh", f"@schedule manual {tags}", UNTIL_RELEASED)
    for name in ("locked.sh", "next.sh"):
        project.shell(name, f"@schedule manual {tags}")
    host = start(**settings)
    holder = host.add("holder.sh")
    host.until(lambda: host.has_claimed(holder))
    locked, behind = host.add("locked.sh", **details), host.add("next.sh", **details)
    host.until_marked(*(() if details else (locked, behind)))
    lock_row(host, locked)
    host.release(1)
    host.until(lambda: host.has_claimed(behind))
    assert not host.has_claimed(locked)


def test_a_job_that_cannot_be_marked_lets_the_engine_rest(project, start, lock_row):
    for name in ("holder.sh", "locked.sh"):
        project.shell(name, "@schedule manual @lock x", UNTIL_RELEASED)
    host = start()
    _, locked = host.add("holder.sh"), host.add("locked.sh")
    host.until_marked(locked)
    with host.db.transaction():
        ready.mark_waiting(host.db, {"something else": [locked]})
    lock_row(host, locked)
    host.engine.wake()
    host.until(lambda: not host.engine.has_startable_jobs)


def test_a_cycle_reads_a_bounded_number_of_new_jobs_and_all_get_their_turn(project, start, monkeypatch):
    monkeypatch.setattr("runner.engine.dispatcher.survey.UNJUDGED_PER_CYCLE", 10)
    project.shell("a.sh", "@schedule manual @catchup all", UNTIL_RELEASED)
    host = start()
    host.add("a.sh", Kind.CATCHUP, 25, host="another")
    host.add("a.sh", Kind.CATCHUP, 36)
    marked = []
    count = "SELECT COUNT(*) FROM jobs WHERE waits_for <> ''"
    host.until(lambda: marked.append(host.db.value(count)) or marked[-1] == 35)
    assert sorted(set(marked) - {0}) == [4, 14, 24, 34, 35]
    host.until(lambda: not host.engine.has_startable_jobs)


def test_the_host_of_a_run_that_is_replaced_is_woken_once(project, start, monkeypatch):
    project.shell("a.sh", "@schedule manual @overlap replace")
    host, wakeups = start(), []
    with host.db.transaction():
        claims.add(host.db, [claim(run=1000, host="another")])
        slots.take(host.db, [slot(run=1000, host="another")], "another", [1])
    monkeypatch.setattr(host.state, "wake", wakeups.append)
    host.add("a.sh", Kind.AFTER)
    host.until(lambda: list(claims.stop_requests(host.db, "another")))
    for _ in range(3):
        wait_for(lambda: host.engine.step(WATCH))
    assert len(wakeups) == 1
