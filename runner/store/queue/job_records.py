"""Jobs that have no lane, and so are out of every dispatcher's sight: finished ones, and those of `run --here`."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from runner.model.job import UNFINISHED, Job, JobState
from runner.store.backends.database import Database, id_list
from runner.store.queue import jobs, keys, pipelines
from runner.store.queue.cancellations import CANCELLED_AT

_JOB_COLUMNS = ", ".join(f"jobs.{name}" for name in Job._fields)


class Record(NamedTuple):
    """A job, with its task's name and how its latest run ended."""

    job: Job
    task: str
    ended_at: int | None
    reason: str | None
    result: str | None

    @property
    def final_result(self) -> str | None:
        return None if self.job.state in UNFINISHED else self.result

    @property
    def error(self) -> str | None:
        return None if self.job.state == JobState.SUCCEEDED else self.job.error or self.reason

    @property
    def finished_at(self) -> int | None:
        """A job that is cancelled or skipped has that time in `queued_at`."""
        return None if self.job.state in UNFINISHED else self.ended_at or self.job.queued_at


def _records(db: Database, rest: str, params: Sequence[object]) -> list[Record]:
    """One statement, so that the parts belong together."""
    rows = db.all(
        f"""SELECT {_JOB_COLUMNS}, {CANCELLED_AT}, tasks.name, ended_at, reason, result FROM jobs
        JOIN tasks ON tasks.id = jobs.task LEFT JOIN runs ON runs.id = jobs.run AND {CANCELLED_AT} IS NULL {rest}""",
        params,
    )
    return [Record(jobs.as_cancelled(Job._make(row[:-5]), row[-5]), *row[-4:]) for row in rows]


def record(db: Database, id: int) -> Record | None:
    return next(iter(_records(db, "WHERE jobs.id = ?", (id,))), None)


def latest_finished(db: Database, state: str, task: int | None, queue: str | None, limit: int) -> list[Record]:
    """Posted jobs that have left the queue, the last posted first."""
    wanted = {"kind": "posted", "task": task, "queue": queue}
    given = {column: value for column, value in wanted.items() if value is not None}
    is_covered = f"OR {CANCELLED_AT} IS NOT NULL" if state == JobState.CANCELLED else ""
    chosen = f"""SELECT id FROM jobs WHERE {" = ? AND ".join(given)} = ? AND (lane IS NULL AND state = ? {is_covered})
        ORDER BY id DESC LIMIT ?"""
    return _records(db, f"WHERE jobs.id IN ({chosen}) ORDER BY jobs.id DESC", (*given.values(), state, limit))


def unfinished_among(db: Database, ids: Collection[int]) -> Iterator[int]:
    return db.values(
        f"""SELECT id FROM jobs WHERE id IN {id_list(ids)} AND state || '' IN ('delayed', 'ready', 'running')
        AND {CANCELLED_AT} IS NULL"""
    )


def find(db: Database, id: int) -> Job | None:
    """Finished or not."""
    row = db.one(f"SELECT {_JOB_COLUMNS}, {CANCELLED_AT} FROM jobs WHERE id = ?", (id,))
    return jobs.as_cancelled(Job._make(row[:-1]), row[-1]) if row else None


def hide(db: Database, id: int) -> None:
    """Only an engine that asks for the job by its id will start it. If that engine dies first, it never runs."""
    db.run("UPDATE jobs SET lane = NULL WHERE id = ?", (id,))


def finish_skipped(db: Database, task: int, id: int) -> None:
    """Call it once the skip is recorded. The job is kept as long as that record, which can then be rerun."""
    record = "SELECT MAX(id) FROM runs WHERE task = ? AND job = ?"
    db.run(f"UPDATE jobs SET state = 'failed', lane = NULL, run = ({record}) WHERE id = ?", (task, id, id))
    db.announce([id])


def unfinished_backfills(db: Database) -> list[tuple[int, int]]:
    """The id and the task of each of their jobs."""
    return db.all("SELECT id, task FROM jobs WHERE lane = '' AND kind = 'backfill'")


def withdraw(db: Database, ids: Collection[int]) -> None:
    """Those that are waiting will not start. One that has run before is kept as long as its last run."""
    keys.lock_tasks_of(db, ids)
    pipelines.look_again(db, ids)
    waiting = f"id IN {id_list(ids)} AND state || '' IN ('ready', 'delayed')"
    now = db.now()
    db.run(f"UPDATE jobs SET state = 'cancelled', lane = NULL, queued_at = ? WHERE {waiting} AND run IS NULL", (now,))
    db.run(f"UPDATE jobs SET state = 'failed', lane = NULL WHERE {waiting}")
    keys.release(db, "jobs", ids)
    db.announce(ids)
