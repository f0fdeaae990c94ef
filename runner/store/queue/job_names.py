"""Jobs' names, by which a second post of the same job is known as a duplicate.

A post's receipt is kept here too, as a name that no user can give.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from runner.store.backends.database import Database, has_id
from runner.store.queue.cancellations import CANCELLED_AT
from runner.store.queue.keys import IS_WAITING

LIFETIME_MS = 7 * 86_400_000
RECEIPT_LIFETIME_MS = 3_600_000
_COLUMNS = ("task", "name", "job", "expires_at")


class Holder(NamedTuple):
    """The job that last took a name."""

    job: int
    expires_at: int
    waiting_key: str | None  # Its key, while it waits.

    def keeps_name(self, now: int, replaced_key: str | None = None) -> bool:
        """Not from a post that replaces it."""
        return self.expires_at > now and (replaced_key is None or replaced_key != self.waiting_key)


def receipt_name(receipt: str) -> str:
    return f"\n{receipt}"


def holders(db: Database, task: int, names: Collection[str]) -> dict[str, Holder]:
    """A cancelled job's name has expired."""
    # One subquery for both facts. No key is empty, so that can stand for a cancelled job.
    key = f"""SELECT CASE WHEN {CANCELLED_AT} IS NOT NULL THEN '' WHEN {IS_WAITING} THEN key END
        FROM jobs WHERE id = job"""
    rows = db.look_up(f"SELECT name, job, expires_at, ({key}) FROM job_names", task, "name", names)
    return {name: Holder(job, 0, None) if key == "" else Holder(job, expiry, key) for name, job, expiry, key in rows}


def lock(db: Database, task: int, names: Collection[str]) -> None:
    """Keep other posts from taking these names until the transaction ends. A new one gets a row that has expired."""
    if names and db.shared:
        rows = [(task, name, 0, 0) for name in sorted(names)]
        db.insert("job_names", _COLUMNS, rows, "ON CONFLICT (task, name) DO UPDATE SET job = job_names.job")


def assign(db: Database, task: int, jobs: Mapping[str, int], expires_at: int) -> None:
    if jobs:
        db.upsert(
            "job_names", _COLUMNS[:2], _COLUMNS[2:], [(task, name, job, expires_at) for name, job in jobs.items()]
        )


def free(db: Database, jobs: Collection[int]) -> None:
    """Those of these jobs that are cancelled give up their names."""
    cancelled = f"FROM jobs WHERE {has_id(jobs)} AND state || '' = 'cancelled' AND name IS NOT NULL"
    theirs = f"(task, name, job) IN (SELECT task, name, id {cancelled})"
    if db.dialect == "sqlite":  # It would search the key by task alone, and so read all of the task's names.
        theirs = f"task IN (SELECT task {cancelled}) AND name IN (SELECT name {cancelled})"
        theirs += f" AND job + 0 IN (SELECT id {cancelled})"
    db.run(f"DELETE FROM job_names WHERE {theirs}")
