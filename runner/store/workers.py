"""Each worker's counters and last error."""

from collections.abc import Mapping
from typing import NamedTuple

from runner.model.run import Claim, Worker
from runner.store.backends.database import Database


class WorkerKey(NamedTuple):
    task: int
    scope: str  # The host's id under `@host each`, otherwise empty.
    number: int

    @classmethod
    def of(cls, claim: Claim) -> "WorkerKey":
        return cls(claim.task, claim.scope, claim.worker)


_COLUMNS = ", ".join(Worker._fields)


class Workers(dict[WorkerKey, Worker]):
    """Reads each worker once in a transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def __missing__(self, key: WorkerKey) -> Worker:
        row = self._db.one(f"SELECT {_COLUMNS} FROM workers WHERE task = ? AND scope = ? AND number = ?", key)
        self[key] = worker = Worker._make(row) if row else Worker()
        return worker


def save(db: Database, workers: Mapping[WorkerKey, Worker]) -> None:
    db.upsert("workers", WorkerKey._fields, Worker._fields, [(*key, *worker) for key, worker in workers.items()])


def of_task(db: Database, task: int) -> dict[WorkerKey, Worker]:
    rows = db.all(f"SELECT scope, number, {_COLUMNS} FROM workers WHERE task = ? ORDER BY scope, number", (task,))
    return {WorkerKey(task, scope, number): Worker._make(counters) for scope, number, *counters in rows}
