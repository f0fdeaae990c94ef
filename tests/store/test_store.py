"""One suite for both databases."""

import random
import threading
from contextlib import closing

import pytest

from runner.model.errors import StoreUnavailable, UserError
from runner.model.job import JobState, Kind
from runner.model.run import Claim, Outcome, SkippedRun
from runner.model.settings import Settings
from runner.model.task import Origin, Overlap, Problem, Source, Task, TaskSpec, Timing
from runner.store import hosts, retention, tasks
from runner.store.backends import transfer
from runner.store.migrations import schema
from runner.store.queue import job_names, jobs, pipelines, queues, ready
from runner.store.records import claims, output, runs
from runner.store.state import State

DAY = 86_400_000


@pytest.fixture(params=["sqlite", "postgres"])
def state(request, new_state):
    made = new_state(request.param)
    with made.db.write():
        hosts.describe(made.db, made.host, "one", "/tasks", "", ())
        tasks.add(made.db, ["a", "b"], 0)
    return made


@pytest.fixture
def db(state):
    return state.db


def add_runs(db, task, count, ended_at=0, status="succeeded", size=0, payload=None):
    with db.write():
        new = [jobs.new(task, Kind.SCHEDULE, 0, 0, payload=payload)] * count
        taken = ready.take(db, list(jobs.add(db, new)))
        made = [Claim(run, task, job, "schedule", 1, "h", "l", "", 1, "", None) for run, job, *_ in taken]
        ids = [claim.run for claim in made]
        claims.add(db, made)
        jobs.mark_running(db, made)
        jobs.finish(db, made, JobState.SUCCEEDED)
        claims.end(db, [Outcome(status, ended_at, ended_at, 0, *[None] * 5, id) for id in ids])
        output.append(db, [(id, 0, 1, b"x" * size) for id in ids if size])
        field = "last_success" if status == "succeeded" else "last_failure"
        results = tasks.Results()
        vars(results).update({"last_run": ids[-1], field: ids[-1]})
        tasks.add_results(db, {task: results})
    return ids


def kept(db, task):
    return [run.id for run in runs.latest(db, 10**6, [task])][::-1]


def prune(db, now, **limits):
    return len(list(retention.prune(db, Settings("", "", **limits), now)))


def test_a_spec_comes_back_as_it_was_stored(state, db):
    source = Source(Origin.CRONTAB, "/t", "/t/é%?", 3, command="echo '%s?'", variables=(("A", "b"),), stamp=(1, 2, 3))
    spec = TaskSpec("a", source, timing=Timing(("daily",), "Asia/Tokyo", 5), overlap=Overlap.ALLOW, queue="", retries=0)
    task = Task(1, spec, (Problem("f", None, "m"),), True, True, "held")
    with db.write():
        tasks.save(db, state.host, [task])
    assert tasks.of_host(db, state.host) == [task]
    assert tasks.of_host(db, state.host)[0].spec.overlap is Overlap.ALLOW


def test_the_list_of_all_tasks_follows_each_change(state, db):
    """It is remembered between calls."""
    task = Task(1, TaskSpec("a", Source(Origin.SCRIPT, "/", "/a")))
    with db.write():
        for saved in (task, task._replace(held="by cron"), task._replace(broken=True)):
            tasks.save(db, state.host, [saved])
            assert tasks.anywhere(db, state.host) == tasks.anywhere(db, state.host) == {1: saved}
        tasks.withdraw(db, state.host, [1], 0)
        assert tasks.anywhere(db, state.host) == {}
        for host in ("x", "y"):
            hosts.describe(db, host, host, "/tasks", "", ())
            tasks.save(db, host, [task._replace(held=host)])
        for seen_at, host in enumerate("xyx", 2**50):
            db.run("UPDATE hosts SET seen_at = ? WHERE id = ?", (seen_at, host))
            assert tasks.anywhere(db, state.host)[1].held == host


def test_a_task_stays_while_any_host_has_it(state, db):
    task = Task(1, TaskSpec("a", Source(Origin.SCRIPT, "/", "/a")))
    with db.write():
        hosts.describe(db, "other", "two", "/tasks", "", ())
        tasks.save(db, state.host, [task])
        tasks.save(db, "other", [task._replace(spec=task.spec._replace(title="theirs"))])
        assert tasks.anywhere(db, state.host)[1].spec.title == ""
        assert tasks.withdraw(db, state.host, [1], 0) == []
        assert tasks.anywhere(db, state.host)[1].spec.title == "theirs"
        assert tasks.withdraw(db, "other", [1], 0) == [1]


def test_each_lane_shows_its_earliest_ready_job(db):
    rng, now = random.Random(3), 500
    posted = [
        jobs.new(rng.choice([1, 2, 10]), Kind.POSTED, 0, rng.randrange(1000), queue=rng.choice(["a", "a:b", "B"]))
        for _ in range(300)
    ]
    with db.write():
        posted = [job._replace(id=id) for job, id in zip(posted, jobs.add(db, posted), strict=True)]
        ready.release_due(db, now)
        assert next(ready.next_delayed(db))[0] == min(job.run_at for job in posted if job.run_at > now)
    due = sorted((job for job in posted if job.run_at <= now), key=lambda job: (job.run_at, job.id), reverse=True)
    assert {(j.task, j.queue): j.id for j, *_ in ready.Finder(db).lane_heads()} == {
        (j.task, j.queue): j.id for j in due
    }
    assert sum(depth.jobs for depth in queues.depths(db, 1)) == sum(job.task == 1 for job in posted)


def test_a_name_is_taken_for_seven_days_by_one_task(db):
    with db.write():
        job_names.assign(db, 1, {"key": 9}, job_names.LIFETIME_MS)
    holder = job_names.holders(db, 1, ["key", "other"])["key"]
    assert (holder.job, holder.keeps_name(7 * DAY - 1), holder.keeps_name(7 * DAY)) == (9, True, False)
    assert job_names.holders(db, 2, ["key"]) == {}


def test_a_failed_transaction_leaves_nothing(db):
    with pytest.raises(ZeroDivisionError), db.write():
        jobs.add(db, [jobs.new(1, Kind.POSTED, 0, 0, queue="q")])
        raise ZeroDivisionError
    assert queues.depths(db) == []


def test_writers_take_turns(state):
    taken = []

    def take():
        with closing(state.reopened().db) as db:
            for _ in range(50):
                with db.write():
                    taken.append(db.take_ids("arrangements", 1))

    threads = [threading.Thread(target=take) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(taken) == list(range(1, 201))


def test_a_stretch_of_misses_is_one_record(db):
    with db.write():
        for time, reason in enumerate(["paused"] * 3 + ["inactive", "paused"]):
            runs.record_skip(db, SkippedRun(1, "schedule", reason, time, time), "h", time)
    found = [(run.reason, run.scheduled_for, run.missed_until, run.missed) for run in runs.latest(db, 9)]
    assert found == [("paused", 4, 4, 1), ("inactive", 3, 3, 1), ("paused", 0, 2, 3)]


def test_a_finished_job_is_kept_as_long_as_its_run_and_its_payload_counts_as_output(db):
    ids = add_runs(db, 1, 10, payload="1" * 1000)
    prune(db, 0, keep_output=3500)
    assert kept(db, 1) == ids[-3:] == sorted(db.values("SELECT run FROM jobs"))


def test_an_id_is_never_given_out_twice(db):
    with db.write():
        first = list(jobs.add(db, [jobs.new(1, Kind.POSTED, 0, 0, queue="q")] * 3))
        jobs.cancel(db, first)
        assert list(jobs.add(db, [jobs.new(1, Kind.POSTED, 0, 0, queue="q")])) == [first[-1] + 1]


def test_any_mixture_of_values_survives_a_bulk_insert_and_update(db):
    rng = random.Random(5)
    texts = [None, "", "NULL", "null", "é\\", '"{a,b}"', "$1 ?", "\n\U0001f600"]
    columns = ("task", "kind", "status", "attempt", "host", "reason", "exit_code", "progress")
    for count in (1, 2, 3, 600):

        def values(count=count):
            pools = [rng.sample(pool, rng.randint(1, len(pool))) for pool in (texts, [None, -1, 2**62], [None, 0.5])]
            return [tuple(map(rng.choice, pools)) for _ in range(count)]

        inserted, updated = values(), values()
        with db.transaction():
            ids = list(db.append("runs", columns, [(1, "k", "s", 1, "h", *row) for row in inserted]))
            read = f"SELECT reason, exit_code, progress FROM runs WHERE id >= {ids[0]} ORDER BY id"
            assert db.all(read) == inserted
            db.update("runs", columns[-3:], ["id"], [(*row, id) for row, id in zip(updated, ids, strict=True)])
            assert db.all(read) == updated


def test_output_is_read_from_any_offset_with_replays_merged_and_gaps_marked(db):
    with db.write():
        output.append(db, [(1, 0, 1, b"a\0"), (1, 0, 1, b"a\0\xff"), (1, 2, 1, b"\xffd"), (1, 10, 2, b"end")])
    marker = b"\n[... 6 bytes of output cut ...]\n"
    read = [b"".join(chunk.data for chunk in output.read(db, 1, offset)) for offset in (0, 1, 11, 13)]
    assert read == [b"a\0\xffd" + marker + b"end", b"\0\xffd" + marker + b"end", b"nd", b""]


def test_old_runs_go_in_batches_but_the_last_success_and_failure_stay(db):
    failures, successes = add_runs(db, 1, 700, status="failed"), add_runs(db, 1, 700)
    old, recent = add_runs(db, 2, 5), add_runs(db, 2, 5, ended_at=20 * DAY)
    assert prune(db, 31 * DAY) >= 4
    assert kept(db, 1) == [failures[-1], successes[-1]]
    assert kept(db, 2) == list(recent)
    assert runs.get(db, old[0]) is None


def test_a_busy_task_pushes_out_only_its_own_history(db):
    quiet, busy = add_runs(db, 1, 3, size=100), add_runs(db, 2, 50, size=1000)
    prune(db, 0, keep_runs=20)
    assert (kept(db, 1), kept(db, 2)) == (list(quiet), list(busy[-20:]))
    prune(db, 0, keep_output=5300)
    assert (kept(db, 1), kept(db, 2)) == (list(quiet), list(busy[-5:]))


def test_retention_gives_the_disk_space_back(tmp_path):
    db = State(str(tmp_path)).db
    with db.write():
        tasks.add(db, ["a"], 0)
    add_runs(db, 1, 40, size=500_000)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) > 20_000_000
    prune(db, 31 * DAY)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1_000_000


def test_a_newer_format_is_refused_and_left_alone(state, db):
    with db.write():
        db.all("UPDATE counters SET value = 99 WHERE name = 'format'")
    with pytest.raises(UserError, match="newer scriptrunner.*upgrade"):
        state.reopened()
    assert schema.stored_format(db) == 99


def test_projects_in_one_database_do_not_meet(postgres, tmp_path):
    one, two = (State(str(tmp_path / str(n)), postgres.url, name).db for n, name in enumerate(("My.shop", "my-shop")))
    with one.write(), two.write():
        tasks.add(one, ["a"], 0)
    assert (len(tasks.names(one)), tasks.names(two)) == (1, [])


def test_a_frozen_writer_is_evicted(new_state, monkeypatch):
    monkeypatch.setattr("runner.store.backends.postgres._LOCKED_IDLE_TIMEOUT_S", 1)
    frozen = new_state("postgres")
    other = frozen.reopened().db
    with pytest.raises(StoreUnavailable), frozen.db.write():
        tasks.add(frozen.db, ["from the frozen one"], 0)
        with other.write():
            tasks.add(other, ["from the other"], 0)
    assert [name for _, name, _ in tasks.names(other)] == ["from the other"]


def test_a_copy_has_every_row_and_never_overwrites(new_state):
    source, target = new_state("sqlite").db, new_state("postgres").db
    with source.write():
        tasks.add(source, ["a"], 0)
        tasks.set_paused(source, [1], True)
        jobs.add(source, [jobs.new(1, Kind.POSTED, 0, 0, queue="q", payload='{"é": 1}')] * 250)
    add_runs(source, 1, 5100, size=3)
    copied = transfer.copy(source, target)
    names = {
        name
        for (name,) in source.all("SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'sqlite_sequence'")
    }
    for table in names:
        select = f"SELECT {', '.join(source.values('SELECT name FROM pragma_table_info(?)', (table,)))} FROM {table}"
        assert sorted(target.all(select)) == sorted(source.all(select))
    assert add_runs(target, 1, 1) == add_runs(source, 1, 1)
    assert names == set(copied)
    with pytest.raises(UserError, match="already has tasks"):
        transfer.copy(source, target)


def test_a_clock_that_jumps_ahead_ages_no_history_for_a_week(db):
    ids = add_runs(db, 1, 3, ended_at=DAY)
    for day in (1, 3650, 3651, 3657):
        prune(db, day * DAY)
    assert kept(db, 1) == list(ids)
    prune(db, 3658 * DAY)
    assert kept(db, 1) == [ids[-1]]


def test_a_pipeline_is_summed_up_without_reading_each_of_its_jobs(new_state):
    db = new_state("sqlite").db
    with db.write():
        tasks.add(db, ["split", "work"], 0)
        (first,) = jobs.add(db, [jobs.new(1, Kind.MANUAL, 0, 0)])
        *others, _ = jobs.add(db, [jobs.new(2, Kind.POSTED, 0, 0, queue="q", pipeline=first, parent_task=1)] * 5000)
        jobs.cancel(db, others)
    steps = []
    db._connection.set_progress_handler(lambda: steps.append(1), 1)
    found = {(m.task, m.parent_task, m.state, m.is_one_of_several) for _, m in pipelines.members(db, [first])}
    assert found == {("split", None, "ready", 0), ("work", "split", "cancelled", 1), ("work", "split", "ready", 0)}
    assert len(steps) < 2000
