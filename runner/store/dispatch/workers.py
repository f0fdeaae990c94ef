"""Each worker's counters and last error."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from runner.model.run import Claim, Worker
from runner.model.slot import Slot
from runner.store.backends.database import Database, id_list


class WorkerKey(NamedTuple):
    task: int
    scope: str  # The host's id under `@host each`, otherwise empty.
    number: int

    @classmethod
    def of(cls, holder: Claim | Slot) -> "WorkerKey":
        return cls(holder.task, holder.scope, holder.worker)


_COLUMNS = ", ".join(Worker._fields)


def of_tasks(db: Database, tasks: Collection[int]) -> Iterator[tuple[WorkerKey, Worker]]:
    rows = db.query(f"SELECT task, scope, number, {_COLUMNS} FROM workers WHERE task IN {id_list(tasks)}")
    return ((WorkerKey(task, scope, number), Worker._make(counters)) for task, scope, number, *counters in rows)


def of_task(db: Database, task: int) -> dict[WorkerKey, Worker]:
    return dict(sorted(of_tasks(db, [task])))


def save(db: Database, workers: Mapping[WorkerKey, Worker]) -> None:
    """Only the holder of a worker's slot may change its counters."""
    db.upsert("workers", WorkerKey._fields, Worker._fields, [(*key, *worker) for key, worker in workers.items()])
