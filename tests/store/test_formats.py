"""State as each release stored it still opens, whole. The dumps beside this file are never edited."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from runner.store import schedules, tasks
from runner.store.dispatch import workers
from runner.store.migrations import schema
from runner.store.queue import job_names, jobs, ready
from runner.store.records import output, runs
from runner.store.state import SQLITE_FILE, State


@pytest.mark.parametrize("number", range(1, schema.LATEST_FORMAT + 1))
def test_stored_state_opens_whole(tmp_path, number):
    with closing(sqlite3.connect(tmp_path / SQLITE_FILE)) as old:
        old.executescript(Path(__file__).with_name(f"format-{number}.sql").read_text())
    db = State(str(tmp_path)).db

    backup, mail = (task.spec for task in tasks.of_host(db, "0a1b2c3d"))
    assert (backup.timing.schedules, backup.timeout, mail.queue, mail.workers) == (("0 3 * * *",), 3_600_000, "mail", 2)
    # What was left out as a default must still mean the same.
    assert (backup.overlap, backup.catchup, backup.retries, backup.stop_wait) == ("skip", "once", None, 10_000)
    assert [stats.paused for stats in tasks.stats_by_id(db).values()] == [False, True]
    assert [(run.status, run.exit_code) for run in runs.latest(db, 9)] == [("failed", 2), ("succeeded", 0)]
    assert output.read(db, 1)[0].data == b"copied\n"
    assert [worker[:3] for worker in workers.of_task(db, 1).values()] == [(1, 1, 1)]
    assert schedules.of_tasks(db, [1])[0].next_at % 86_400_000 == 3 * 3_600_000
    ((job, *_),) = ready.Finder(db).lane_heads()
    assert jobs.get(db, job.id).payload == '{"user": 7}'
    with db.transaction():
        assert (holder := job_names.holders(db, 2, ["welcome"])["welcome"]).job == job.id
        assert holder.keeps_name(job.queued_at)
