"""Changes the rows of the jobs that cancellations cover. See store/queue/cancellations.py.

It goes from the last job to the first. The fronts of lanes and keys then stay as they are until the end, so no parked
job is released only to be cancelled, and PostgreSQL does not have to step over dead index entries to find a front.
"""

from collections import defaultdict
from collections.abc import Collection

from runner.store import tasks
from runner.store.backends.database import Database, id_list
from runner.store.queue import jobs
from runner.store.queue.cancellations import IDS_PER_BLOCK, Cancellation

JOBS_PER_TRANSACTION = 1000  # Other tasks wait for one transaction in each cycle.


def sweep(db: Database, task_ids: Collection[int]) -> bool:
    """One transaction's worth, of the tasks that no other transaction has locked. False if that left nothing to do."""
    with db.transaction(durable=False):
        db.lock_claims(exclusive=False)  # So that no cancellation is added meanwhile.
        ours = f"task IN {id_list(list(tasks.try_lock(db, task_ids)))}"
        if (first := _first_block(db, ours)) is None:
            return False
        chosen, by_time = f"FROM cancellations WHERE {ours} AND block >= {first:d}", defaultdict[int, list[int]](list)
        for each in map(Cancellation._make, db.all(f"SELECT {', '.join(Cancellation._fields)} {chosen}")):
            by_time[each.at] += each.jobs()
        for at, ids in by_time.items():
            jobs.cancel(db, ids, at=at)
        db.run(f"DELETE {chosen}")
        db.run(f"DELETE FROM closed_queues WHERE {ours} AND first_job >= ?", (first * IDS_PER_BLOCK,))
    return True


def _first_block(db: Database, ours: str) -> int | None:
    """The lowest of the next batch."""
    sql = f"SELECT block, bits FROM cancellations WHERE {ours} ORDER BY block DESC LIMIT ?"
    block, count = None, 0
    for block, bits in db.query(sql, (JOBS_PER_TRANSACTION,)):
        if (count := count + bits.bit_count()) >= JOBS_PER_TRANSACTION:
            return int(block)
    return block
