"""Pipelines' jobs, and the endings that have yet to be followed up. A first job has no `pipeline`: its id names it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from runner.model.job import Job
from runner.model.pipeline import Ending, Member
from runner.store.backends.database import Database, has_id, id_list

T = TypeVar("T")

_IS_MEMBER = "pipeline IS NOT NULL AND is_replaced = 0"
# The index is on `id + 0`. PostgreSQL would otherwise search the primary key once most jobs are in a few pipelines.
_ORDER = "ORDER BY task DESC, parent_task DESC, state DESC, id + 0 DESC LIMIT 1"
_ALIKE = f"""SELECT id FROM jobs AS other WHERE {_IS_MEMBER} AND pipeline = jobs.pipeline AND task = jobs.task
    AND parent_task = jobs.parent_task AND state = jobs.state AND id + 0 < jobs.id + 0 {_ORDER}"""
_UNFINISHED = ("lane = ''", "lane <> '' AND state <> 'failed'")  # Each has an index of its own.
_PIPELINES_PER_QUERY = 100
_NEW_ENDING = "INSERT INTO endings (pipeline, task, job, status, host)"


class NewEnding(NamedTuple):
    pipeline: int
    task: int
    job: int
    status: str
    host: str


class Parent(NamedTuple):
    """A job that causes others."""

    job: int
    pipeline: int
    task: int


def parent(db: Database, job: int, run: int) -> Parent | None:
    """None unless that is the job's current or last run."""
    row = db.one("SELECT id, COALESCE(pipeline, id), task FROM jobs WHERE id = ? AND run = ?", (job, run))
    return Parent._make(row) if row else None


def by_pipeline(pairs: Iterable[tuple[int, T]]) -> defaultdict[int, list[T]]:
    found = defaultdict(list)
    for pipeline, item in pairs:
        found[pipeline].append(item)
    return found


def members(db: Database, ids: Collection[int]) -> Iterator[tuple[int, Member]]:
    """Each with its pipeline. It steps through an index from one kind of job to the next, however many there are."""
    # One comparison of all three columns would do, but SQLite then walks through the rows that are equal.
    earlier = (
        "task = last.task AND parent_task = last.parent_task AND state < last.state",
        "task = last.task AND parent_task < last.parent_task",
        "task < last.task",
    )
    probe = f"(SELECT id FROM jobs WHERE {_IS_MEMBER} AND pipeline = last.pipeline AND {{}} {_ORDER})"
    previous = f"COALESCE({', '.join(map(probe.format, earlier))})"
    asked = " UNION ALL ".join(f"SELECT CAST({id:d} AS BIGINT) AS id" for id in ids)
    rows = db.query(
        f"""WITH RECURSIVE found (pipeline, job) AS (
            SELECT id, (SELECT id FROM jobs WHERE {_IS_MEMBER} AND pipeline = asked.id {_ORDER}) FROM ({asked}) AS asked
            UNION ALL SELECT found.pipeline, {previous} FROM found JOIN jobs AS last ON last.id = found.job)
        SELECT COALESCE(pipeline, id), (SELECT name FROM tasks WHERE id = task),
        (SELECT name FROM tasks WHERE id = parent_task), state, id, kind, ({_ALIKE}) IS NOT NULL,
        (SELECT result FROM runs WHERE id = run), error FROM jobs WHERE is_replaced = 0
        AND id IN (SELECT job FROM found UNION SELECT id FROM ({asked}) AS asked)"""
    )
    return ((pipeline, Member._make(member)) for pipeline, *member in rows)


def first_jobs(db: Database, ids: Collection[int]) -> Iterator[Job]:
    """Even those that have finished, or were done again."""
    return map(Job._make, db.query(f"SELECT {', '.join(Job._fields)} FROM jobs WHERE id IN {id_list(ids)}"))


def jobs_still_needed(db: Database) -> set[int]:
    """The jobs that unfinished pipelines' steps will be decided from. Of many that are alike, two are enough."""
    begun = "SELECT COALESCE(pipeline, id) FROM jobs WHERE {} AND COALESCE(pipeline, run) > 0"
    ids = list(db.values(" UNION ".join([*map(begun.format, _UNFINISHED), "SELECT pipeline FROM endings"])))
    needed = set(ids)
    for start in range(0, len(ids), _PIPELINES_PER_QUERY):
        found = [member for _, member in members(db, ids[start : start + _PIPELINES_PER_QUERY])]
        needed.update(member.job for member in found)
        if several := [member.job for member in found if member.is_one_of_several]:
            needed.update(db.values(f"SELECT ({_ALIKE}) FROM jobs WHERE id IN {id_list(several)}"))
    return needed


def count_unfinished(db: Database, step: int) -> int:
    """Its jobs other than posted ones."""
    return int(db.value("SELECT COUNT(*) FROM jobs WHERE lane = '' AND task = ?", (step,)))


def add_endings(db: Database, new: Sequence[NewEnding]) -> None:
    db.insert("endings", NewEnding._fields, new)


def look_again(db: Database, jobs: Collection[int], status: str = "") -> None:
    """Have these jobs' pipelines looked at, if they have other jobs than the first."""
    if jobs:
        theirs = f"SELECT DISTINCT COALESCE(pipeline, id) AS first, task AS owner FROM jobs WHERE {has_id(jobs)}"
        db.run(
            f"""{_NEW_ENDING} SELECT first, owner, 0, ?, '' FROM ({theirs}) AS theirs
            WHERE (SELECT 1 FROM jobs WHERE {_IS_MEMBER} AND pipeline = theirs.first {_ORDER}) IS NOT NULL""",
            (status,),
        )


def between(jobs: Collection[int]) -> str:
    """A query for the pipelines that have other jobs than the first, from the lowest of these ids to the highest."""
    return f"SELECT pipeline FROM jobs WHERE {_IS_MEMBER} AND pipeline BETWEEN {min(jobs):d} AND {max(jobs):d}"


def look_at_unfinished(db: Database) -> None:
    """The steps have changed, so one may no longer have to wait."""
    for waiting in _UNFINISHED:
        db.run(f"{_NEW_ENDING} SELECT DISTINCT pipeline, 0, 0, '', '' FROM jobs WHERE {waiting} AND pipeline + 0 > 0")


def with_endings(db: Database, limit: int) -> list[int]:
    """The pipeline of each of the oldest endings."""
    return list(db.values("SELECT pipeline FROM endings ORDER BY id LIMIT ?", (limit,)))


def endings(db: Database, ids: Collection[int]) -> Iterator[tuple[int, Ending]]:
    """Each with its id, oldest first."""
    rows = db.query(
        f"""SELECT id, pipeline, COALESCE((SELECT name FROM tasks WHERE id = task), ''), job, status, host FROM endings
        WHERE pipeline IN {id_list(ids)} ORDER BY id + 0"""
    )
    return ((id, Ending._make(ending)) for id, *ending in rows)


def delete_endings(db: Database, ids: Collection[int]) -> None:
    db.run(f"DELETE FROM endings WHERE id IN {id_list(ids)}")


def mark_replaced(db: Database, jobs: Collection[int]) -> None:
    """They no longer count in their pipelines. One that had failed leaves the queue."""
    if jobs:
        lane = "CASE WHEN state = 'failed' THEN NULL ELSE lane END"
        db.run(f"UPDATE jobs SET is_replaced = 1, lane = {lane} WHERE id IN {id_list(jobs)}")


def drop_waiting_triggers(db: Database, steps_and_tasks: Collection[tuple[int, int]]) -> None:
    """Delete each step's jobs that the task triggered, and that have not started."""
    waiting = f"""SELECT id FROM jobs WHERE lane = '' AND task = ? AND parent_task = ? AND state || '' = 'ready'
        AND kind = 'after' AND run IS NULL {db.skip_locked}"""
    db.many(f"DELETE FROM jobs WHERE id IN ({waiting})", list(steps_and_tasks))
