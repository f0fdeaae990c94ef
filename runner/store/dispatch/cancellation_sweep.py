"""Changes the rows of the jobs that a cancellation covers. See store/queue/cancellations.py."""

from collections import defaultdict
from collections.abc import Collection

from runner.store import tasks
from runner.store.backends.database import Database, id_list
from runner.store.queue import jobs
from runner.store.queue.cancellations import CANCELLED_AT

JOBS_PER_TRANSACTION = 1000  # Other tasks wait for one transaction in each cycle.


def sweep(db: Database, task_ids: Collection[int]) -> bool:
    """One transaction's worth, of the tasks that no other transaction has locked. False if that left nothing to do."""
    with db.transaction(durable=False):
        ours = f"task IN {id_list(list(tasks.try_lock(db, task_ids)))}"
        ((first, last),) = db.all(f"SELECT MIN(first_job), MAX(last_job) FROM cancellations WHERE {ours}")
        if first is None:
            return False
        rows = db.all(
            f"""SELECT id, CASE WHEN {ours} THEN {CANCELLED_AT} END FROM jobs WHERE id BETWEEN ? AND ?
            ORDER BY id LIMIT ?""",
            (first, last, JOBS_PER_TRANSACTION),
        )
        by_time = defaultdict(list)
        for id, at in rows:
            if at is not None:
                by_time[at].append(id)
        for at, ids in by_time.items():
            jobs.cancel(db, ids, at=at)
        done = rows[-1][0] if rows else last
        db.run(f"DELETE FROM cancellations WHERE {ours} AND last_job <= ?", (done,))
        db.run(f"UPDATE cancellations SET first_job = ? WHERE {ours} AND first_job <= ?", (done + 1, done))
    return True
