"""Keys: a task's jobs with one key run one at a time, in the order of their ids.

A key is *held* by the claims of its jobs, which are all one worker's. A job may be claimed once no earlier job of its
key waits, and only by the worker that holds the key, if any does.

A post only inserts its job, and takes no lock, since it may be part of an application's long transaction. The rest is
done by claims, finishes and cancels, each of which first locks the task's row, so that none misses another's change:

- A claim *parks* the jobs at the front of a lane that must wait for their key. They move to a lane that no dispatcher
  reads, so they cost other jobs nothing. A bulk post parks all but the first job of each key at once.
- When a run ends or a job is cancelled, the first waiting job of its key goes back to its lane.

So a parked job always has a claim or an earlier waiting job of its key ahead of it, whose end will release it.

A job from `rerun` can have a key but no lane. It is never parked: `ready.waiting_for_keys` says when it must wait.
"""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from runner.store.backends.database import Database, has_id, id_list

PARKED = "key/"  # In front of a lane's name. Other lanes begin with a digit, so these sort after them all.
PARKED_PER_CLAIM = 2000
REPLACES_LATER, HAS_REPLACED = 2, 3  # Values of the column `replaces`. See store/dispatch/replacements.py.

IS_WAITING = "state IN ('ready', 'delayed')"
IN_LANES = "state = 'ready' AND lane <> ''"
LANE_ORDER = "ORDER BY priority DESC, run_at, id"


# The indexes of keys are on `id + 0`, `task + 0` and `claim || ''`, and the queries must say the same. No other index
# can then serve them. PostgreSQL would otherwise search the primary key, through all finished jobs, if keys are few.


def waiting_like(job: str) -> str:
    """The FROM and WHERE that give the waiting jobs with the task and key of the row that is named `job`."""
    return f"FROM jobs AS other WHERE other.task = {job}.task AND other.key = {job}.key AND other.{IS_WAITING}"


def holders_like(job: str) -> str:
    """Likewise for the claims that hold that key. A cancelled job's run holds it until it has stopped."""
    return f"FROM runs WHERE runs.task + 0 = {job}.task + 0 AND runs.key = {job}.key AND runs.claim || '' = 'held'"


def previous_of(job: str) -> str:
    """An expression for the last waiting job of its key before it."""
    return f"(SELECT other.id {waiting_like(job)} AND other.id + 0 < {job}.id + 0 ORDER BY other.id + 0 DESC LIMIT 1)"


def first_of(job: str) -> str:
    """An expression for the first waiting job of its key."""
    return f"(SELECT other.id {waiting_like(job)} ORDER BY other.id + 0 LIMIT 1)"


def lock_tasks_of(db: Database, jobs: Collection[int]) -> None:
    """Call it before changing jobs that may have keys, and `release` afterwards."""
    if db.shared:
        keyed = f"SELECT task FROM jobs WHERE {has_id(jobs)} AND key || '' <> ''"
        db.run(f"SELECT id FROM tasks WHERE id IN ({keyed}) ORDER BY id {db.for_update}")


def park(db: Database, lane: str) -> None:
    """Take the jobs that must wait for their key out of the front of the lane."""
    front = f"SELECT id, task, key FROM jobs WHERE {IN_LANES} AND lane = ? {LANE_ORDER} LIMIT ?"
    blocked = f"""SELECT id FROM ({front}) AS front WHERE key IS NOT NULL
        AND ({previous_of("front")} IS NOT NULL OR (SELECT 1 {holders_like("front")} LIMIT 1) = 1)"""
    locked = f"SELECT id FROM jobs WHERE {db.id_among(blocked)} {db.skip_locked}"
    db.run(f"UPDATE jobs SET lane = '{PARKED}' || lane WHERE {db.id_among(locked)}", (lane, PARKED_PER_CLAIM))


def release(db: Database, table: Literal["jobs", "runs"], ids: Collection[int]) -> None:
    """These jobs were cancelled, or these runs have ended. Put the next job of each one's key back in its lane.

    For runs, call it before their jobs are queued again.
    """
    freed = f"SELECT DISTINCT task, key FROM {table} WHERE {has_id(ids)} AND key || '' <> ''"
    firsts = f"SELECT {first_of('freed')} FROM ({freed}) AS freed"
    db.run(
        f"""UPDATE jobs SET lane = replace(lane, '{PARKED}', ''),
        replaces = CASE replaces WHEN {REPLACES_LATER} THEN 1 ELSE replaces END
        WHERE {db.id_among(firsts)} AND (lane || '' > '{PARKED}' OR replaces = {REPLACES_LATER})"""
    )


class Ahead(NamedTuple):
    """What keeps a waiting job from its key."""

    job: int
    is_running: bool


def ahead_of(db: Database, jobs: Collection[int]) -> Iterator[tuple[int, Ahead]]:
    """For each of these waiting jobs that has to wait for its key, the job that has the key or gets it next."""
    running = f"SELECT job {holders_like('jobs')} ORDER BY runs.id + 0 LIMIT 1"
    first = f"NULLIF({first_of('jobs')}, id)"
    rows = db.query(f"SELECT id, ({running}), {first} FROM jobs WHERE id IN {id_list(jobs)} AND key || '' <> ''")
    return ((id, Ahead(holder or earlier, bool(holder))) for id, holder, earlier in rows if holder or earlier)


def turns(db: Database, task: int) -> dict[str, Ahead]:
    """As `ahead_of`, for all the task's jobs at once and by key. Keys with only one job are left out."""
    firsts = db.query(
        f"""SELECT key, MIN(id + 0) FROM jobs WHERE task = ? AND key IS NOT NULL AND {IS_WAITING}
        GROUP BY key HAVING COUNT(*) > 1""",
        (task,),
    )
    holders = db.query(
        """SELECT key, job FROM runs WHERE task + 0 = ? AND key IS NOT NULL AND claim || '' = 'held'
        ORDER BY id + 0 DESC""",
        (task,),
    )
    return {key: Ahead(job, False) for key, job in firsts} | {key: Ahead(job, True) for key, job in holders}
