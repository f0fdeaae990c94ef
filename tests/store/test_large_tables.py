"""What the dispatcher reads from the database stays small, whatever waits."""

from functools import partial

import pytest

from runner.engine.dispatcher.lines import line_of_stalled
from runner.model.job import Kind
from runner.model.seen_file import FileVersion, SeenFile
from runner.store import seen_files, tasks
from runner.store.backends.pipeline import PREPARE_AFTER_USES
from runner.store.dispatch import keyed_front
from runner.store.queue import job_names, jobs, keys, pipelines, ready

WAITING = 2000


def rows_read(db, query, table="jobs"):
    count = f"""SELECT SUM(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index
        WHERE indrelid = '{table}'::regclass"""
    with db.transaction():
        before = db.value(count)
        assert list(query())
        return db.value(count) - before


@pytest.mark.parametrize("query", ["first_waiting", "lane_heads"])
def test_a_burst_after_a_quiet_time_is_not_read_whole(new_state, query):
    db = new_state("postgres").db
    db.joins_by_index = True  # As on an engine's connection.
    posted = [jobs.new(1, Kind.POSTED, 0, 0, queue="q")] * WAITING
    with db.transaction():
        jobs.add(db, posted * 10)
        db.run("UPDATE jobs SET state = 'succeeded', lane = NULL")
    db.all("ANALYZE jobs")
    with db.transaction():
        jobs.add(db, posted)
        ready.mark_waiting(db, {"line": list(jobs.add(db, [jobs.new(1, Kind.CATCHUP, 0, 0)] * WAITING))})
    finder = ready.Finder(db)
    with db.transaction():
        db.run("INSERT INTO specs VALUES (1, '', '', '', '', '', 1, 0, '')")
        list(getattr(finder, query)())  # The indexes learn which of their rows are dead.
    assert rows_read(db, getattr(finder, query)) < 100


def test_a_batch_ends_early_where_its_payloads_are_large(new_state, monkeypatch):
    monkeypatch.setattr(ready, "MAX_BATCH_BYTES", 2500)
    db = new_state("postgres").db
    with db.transaction():
        sizes = (3000, 0, 1000, 1000, 1000, 1000)
        ids = list(jobs.add(db, [jobs.new(1, Kind.POSTED, 0, 0, queue="q", payload="x" * n or None) for n in sizes]))
        assert [taken.id for taken in ready.take_front(db, 1, "q", 9)] == ids[:1]
        db.run("DELETE FROM jobs WHERE id = ?", ids[:1])
        assert [taken.id for taken in ready.take_front(db, 1, "q", 9)] == ids[1:5]


@pytest.mark.parametrize("planned_when", ["small", "large"])
def test_a_key_is_looked_up_without_reading_other_jobs(new_state, planned_when):
    db = new_state("postgres").db
    db.joins_by_index = True
    posted = jobs.new(1, Kind.POSTED, 0, 0, queue="q", key="ours")
    with db.transaction():
        tasks.add(db, ["a"], 0)
        ours = list(jobs.add(db, [posted] * 3))

    def claim_and_finish():
        db.run("SET LOCAL plan_cache_mode = force_generic_plan")
        assert list(keyed_front.read(db, posted, 5, {1: 5})().jobs) == ours
        keys.park(db, "1:q")
        keys.release(db, "jobs", ours[:1])
        return ours

    db.all("ANALYZE jobs")
    for _ in range(PREPARE_AFTER_USES if planned_when == "small" else 0):
        rows_read(db, claim_and_finish)
    with db.transaction():
        jobs.add(db, [posted._replace(key="busy", state="delayed")] + [posted._replace(key="busy")] * WAITING)
    if planned_when == "large":
        db.all("ANALYZE jobs")
    assert rows_read(db, claim_and_finish) < 100


def test_names_and_files_are_found_without_reading_their_tasks_others_while_statistics_lag(new_state):
    db, every = new_state("postgres").db, [f"mail-{number}" for number in range(5 * WAITING)]
    some = every[::100]
    with db.transaction():
        job_names.assign(db, 1, dict.fromkeys(every, 7), 0)
        seen_files.save(db, 1, [SeenFile(key, "host", FileVersion(0, 0, 0, "", 0), 7) for key in every])

    def find_names():
        assert list(job_names.holders(db, 1, [*some, "other"])) == some
        return some

    def mark_gone_and_find():
        seen_files.mark_gone(db, 1, "host", some, 5)
        assert [(file.key, file.gone_at) for file in seen_files.with_keys(db, 1, some)] == [(key, 5) for key in some]
        return some

    assert rows_read(db, find_names, "job_names") == len(some)
    assert rows_read(db, mark_gone_and_find, "seen_files") < 5 * len(some)


def cost(db, query):
    """The index rows that PostgreSQL reads, or SQLite's instructions in hundreds."""
    if db.shared:
        return rows_read(db, query)
    steps = []
    db._connection.set_progress_handler(lambda: steps.append(1), 100)
    assert list(query())
    return len(steps)


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_a_pipelines_members_are_found_without_reading_a_bulk_post(new_state, backend):
    db, posted = new_state(backend).db, jobs.new(1, Kind.POSTED, 0, 0, queue="q")
    db.joins_by_index = True
    with db.transaction():
        [bulk] = jobs.add(db, [posted])
        jobs.add(db, [posted] * 5 * WAITING, pipeline=bulk)
    if db.shared:
        db.all("ANALYZE jobs")
    with db.transaction():
        [small] = jobs.add(db, [posted])
        jobs.add(db, [posted], pipeline=small)
    assert cost(db, partial(pipelines.members, db, [bulk, small])) < 50


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_a_steps_waiting_triggers_are_judged_once_each_and_then_cost_nothing(new_state, backend, monkeypatch):
    monkeypatch.setattr(ready, "STALLED_PER_AUDIT", 5)
    db = new_state(backend).db
    db.joins_by_index = True
    with db.transaction():
        tasks.add(db, ["paused", "broken"], 0)
        tasks.set_paused(db, [1], True)
        ids = {id: list(jobs.add(db, [jobs.new(id, Kind.AFTER, 0, 0, must_run=True)] * WAITING)) for id in (1, 2)}
    finder = ready.Finder(db)
    assert cost(db, partial(finder.unjudged, WAITING)) < 3 * WAITING
    with db.transaction():
        ready.mark_waiting(db, {line_of_stalled(task): waiting for task, waiting in ids.items()})
    assert [found.job.id for found in finder.of_stalled_tasks()] == ids[2][:5]
    assert cost(db, finder.of_stalled_tasks) < 50
