"""Cancels the waiting jobs that a post with `replace` has made obsolete.

The post only sets its job's `replaces` flag, so that it locks no other row. Until the flag is cleared, no claim takes
an earlier job of that key. It stays while such a job is prefetched, so that the job is cancelled when it comes back.

A job that is running goes on, but gets no further run. So the flag then becomes REPLACES_LATER, which costs nothing
while the run lasts, and which `keys.release` turns back when it ends.

In the end it becomes HAS_REPLACED. A post in an application's transaction may commit after a later one. If that later
job still waits, it then replaces this one too, as it would have if they had committed in order.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from runner.model.job import Queued
from runner.store import tasks
from runner.store.backends.database import Database, id_list
from runner.store.queue import jobs, keys

JOBS_PER_TRANSACTION = 2000


class Replacement(NamedTuple):
    """A job whose flag is set."""

    task: int
    key: str
    job: int
    newest: int  # The last waiting job of its key that was posted with `replace`, or else itself. Earlier ones go.


def pending(db: Database, task: int | None = None) -> Iterator[Replacement]:
    of_task = "" if task is None else f"AND task = {task:d}"
    later = f"""SELECT other.id {keys.waiting_like("jobs")} AND other.id + 0 > jobs.id + 0 AND other.replaces + 0 > 0
        ORDER BY other.id + 0 DESC LIMIT 1"""
    sql = f"""SELECT task, key, id, COALESCE(({later}), id) FROM jobs WHERE replaces = 1 {of_task}
        ORDER BY task, key, id LIMIT ?"""
    return map(Replacement._make, db.query(sql, (JOBS_PER_TRANSACTION,)))


def carry_out(db: Database, replacements: Collection[Replacement], wait: bool) -> bool:
    """One transaction's worth. True if it cancelled a job, so that there may be more.

    Without `wait`, it leaves out the tasks that another transaction has locked.
    """
    with db.transaction(durable=False):
        ids = {each.task for each in replacements}
        locked = {id for id, _ in tasks.lock(db, ids)} if wait else set(tasks.try_lock(db, ids))
        ours = [each for each in replacements if each.task in locked]
        newest = {(each.task, each.key): each for each in sorted(ours)}
        limit = JOBS_PER_TRANSACTION // (len(newest) or 1)
        earlier = f"""SELECT id FROM jobs WHERE task = ? AND key = ? AND {keys.IS_WAITING} AND id + 0 < ?
            ORDER BY id + 0 LIMIT ?"""
        queries = [db.values(earlier, (each.task, each.key, each.newest, limit)) for each in newest.values()]
        obsolete = list(chain(*queries))
        jobs.cancel(db, obsolete)
        claimed = f"SELECT 1 {keys.holders_like('jobs')} AND runs.job < jobs.id"
        db.run(
            f"""UPDATE jobs SET replaces = CASE WHEN ({claimed} LIMIT 1) = 1 THEN {keys.REPLACES_LATER}
            ELSE {keys.HAS_REPLACED} END
            WHERE id IN {id_list([each.job for each in ours])} AND {keys.previous_of("jobs")} IS NULL
            AND ({claimed} AND runs.started_at IS NULL LIMIT 1) IS NULL"""
        )
    return bool(obsolete)


def without_obsolete(queued: list[Queued], of_task: Sequence[Replacement]) -> list[Queued]:
    """Leaves out the jobs that are about to be cancelled. `of_task` is what `pending` gave for their task."""
    if len(of_task) == JOBS_PER_TRANSACTION:  # Any key may be among those that were not read.
        return [job for job in queued if job.key is None]
    newest: dict[str | None, int] = {each.key: each.newest for each in of_task}
    return [job for job in queued if job.id >= newest.get(job.key, 0)] if newest else queued
