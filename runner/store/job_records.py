"""Jobs that have no lane, and so are out of every dispatcher's sight: finished ones, and those of `run --here`."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from runner.model.job import Job
from runner.store import jobs, pipelines
from runner.store.backends.database import Database, id_list


class Record(NamedTuple):
    """A job, with its task's name and how its latest run ended."""

    job: Job
    task: str
    ended_at: int | None
    reason: str | None
    result: str | None


def record(db: Database, id: int) -> Record | None:
    """One statement, so that the parts belong together."""
    row = db.one(
        f"""SELECT {", ".join(f"jobs.{name}" for name in Job._fields)}, tasks.name, ended_at, reason, result FROM jobs
        JOIN tasks ON tasks.id = jobs.task LEFT JOIN runs ON runs.id = jobs.run WHERE jobs.id = ?""",
        (id,),
    )
    return Record(Job._make(row[: len(Job._fields)]), *row[len(Job._fields) :]) if row else None


def unfinished_among(db: Database, ids: Collection[int]) -> Iterator[int]:
    return db.values(
        f"SELECT id FROM jobs WHERE id IN {id_list(ids)} AND state || '' IN ('delayed', 'ready', 'running')"
    )


def find(db: Database, id: int) -> Job | None:
    """Finished or not."""
    return next(iter(jobs.select(db, "WHERE id = ?", (id,))), None)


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
    pipelines.look_again(db, ids)
    waiting = f"id IN {id_list(ids)} AND state || '' IN ('ready', 'delayed')"
    now = db.now()
    db.run(f"UPDATE jobs SET state = 'cancelled', lane = NULL, queued_at = ? WHERE {waiting} AND run IS NULL", (now,))
    db.run(f"UPDATE jobs SET state = 'failed', lane = NULL WHERE {waiting}")
    db.announce(ids)
