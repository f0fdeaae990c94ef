"""Cancels a long queue at once, without changing its jobs' rows, which takes seconds for each million.

The table `cancellations` holds the ids of the cancelled jobs, as one bit each. A range of ids would not do, since a job
inside it may have been posted by a transaction that commits later. Whoever reads jobs for a user applies those bits.

The queue is also listed in `closed_queues`. Engines start nothing from it until they have changed the jobs' rows, a
batch at a time (store/dispatch/cancellation_sweep.py).
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from runner.store.backends.database import Database, id_list

IDS_PER_BLOCK = 63  # The bits of a positive BIGINT.

# For a row of `jobs`, the time of the cancellation that covers it, or else NULL.
CANCELLED_AT = f"""(SELECT at FROM cancellations WHERE block = jobs.id / {IDS_PER_BLOCK}
    AND (bits >> CAST(jobs.id % {IDS_PER_BLOCK} AS INTEGER)) & 1 = 1 AND jobs.lane IS NOT NULL LIMIT 1)"""

TaskQueue = tuple[int, str]


class Cancellation(NamedTuple):
    """Some of a task's jobs, within one block of ids."""

    block: int
    bits: int
    task: int
    at: int

    def jobs(self) -> list[int]:
        return [self.block * IDS_PER_BLOCK + bit for bit in range(IDS_PER_BLOCK) if self.bits >> bit & 1]


def covering(jobs_by_task: Mapping[int, Collection[int]], at: int) -> list[Cancellation]:
    found = []
    for task, ids in jobs_by_task.items():
        blocks = defaultdict[int, int](int)
        for id in ids:
            blocks[id // IDS_PER_BLOCK] |= 1 << id % IDS_PER_BLOCK
        found += [Cancellation(block, bits, task, at) for block, bits in blocks.items()]
    return sorted(found)


def add(db: Database, new: list[Cancellation], first_jobs: Mapping[TaskQueue, int]) -> None:
    """Call it first in its transaction, and then cancel the running jobs. No claim can add to those any more."""
    db.lock_claims(exclusive=True)
    db.insert("cancellations", Cancellation._fields, new, "ON CONFLICT DO NOTHING")
    closed = [(*queue, first) for queue, first in first_jobs.items()]
    db.insert("closed_queues", ("task", "queue", "first_job"), closed, "ON CONFLICT DO NOTHING")
    db.announce([0, (max(new).block + 1) * IDS_PER_BLOCK])


def closed_queues(db: Database) -> Iterator[TaskQueue]:
    return db.query("SELECT task, queue FROM closed_queues")


def closed_to_claims(db: Database, tasks: Collection[int]) -> Iterator[TaskQueue]:
    """These tasks' closed queues. Call it first in a transaction: no other queue is closed until it ends."""
    if not tasks:
        return iter(())
    db.lock_claims(exclusive=False)
    return db.query(f"SELECT task, queue FROM closed_queues WHERE task IN {id_list(tasks)}")
