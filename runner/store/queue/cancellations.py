"""Cancels a long queue at once, without changing its jobs' rows, which takes seconds for each million.

A *cancellation* is one row. It says that a task's jobs on one queue, within a range of ids, are cancelled. Whoever
reads jobs for a user applies it. Engines start nothing from that queue, and change the rows a batch at a time
(store/dispatch/cancellation_sweep.py). Each batch shortens the range, until the row can go.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from runner.store.backends.database import Database, id_list

# For a row of `jobs`, the time of the cancellation that covers it, or else NULL.
CANCELLED_AT = """(SELECT MIN(at) FROM cancellations WHERE cancellations.task = jobs.task
    AND cancellations.queue = jobs.queue AND jobs.id BETWEEN first_job AND last_job AND jobs.lane IS NOT NULL)"""

TaskQueue = tuple[int, str]


class Cancellation(NamedTuple):
    task: int
    queue: str
    at: int
    last_job: int
    first_job: int = 0  # The rows of earlier jobs have been changed.


def add(db: Database, new: Sequence[Cancellation]) -> None:
    """Call it first in its transaction, and then cancel the running jobs. No claim can add to those any more."""
    db.lock_claims(exclusive=True)
    db.insert("cancellations", Cancellation._fields, new, "ON CONFLICT DO NOTHING")
    db.announce([0, *(each.last_job for each in new)])


def last_jobs(db: Database) -> Iterator[tuple[TaskQueue, int]]:
    """The queues that have a cancellation, each with the last id that is covered."""
    rows = db.query("SELECT task, queue, MAX(last_job) FROM cancellations GROUP BY task, queue")
    return (((task, queue), last) for task, queue, last in rows)


def closed_to_claims(db: Database, tasks: Collection[int]) -> Iterator[TaskQueue]:
    """These tasks' queues that have a cancellation. Call it first in a transaction: no other is added until it ends."""
    if not tasks:
        return iter(())
    db.lock_claims(exclusive=False)
    return db.query(f"SELECT task, queue FROM cancellations WHERE task IN {id_list(tasks)}")
