"""Each worker's counters and last error."""

from collections.abc import Mapping

from runner.model.run import Worker
from runner.store.backends.database import Database

Key = tuple[int, str, int]  # Task, scope and number.

_COLUMNS = ", ".join(Worker._fields)


class Workers(dict[Key, Worker]):
    """Reads each worker once in a transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def __missing__(self, key: Key) -> Worker:
        row = self._db.one(f"SELECT {_COLUMNS} FROM workers WHERE task = ? AND scope = ? AND number = ?", key)
        self[key] = worker = Worker._make(row) if row else Worker()
        return worker


def save(db: Database, workers: Mapping[Key, Worker]) -> None:
    db.many(
        f"""INSERT INTO workers VALUES (?, ?, ?{", ?" * len(Worker._fields)}) ON CONFLICT (task, scope, number)
        DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in Worker._fields)}""",
        [(*key, *worker) for key, worker in workers.items()],
    )


def of_task(db: Database, task: int) -> dict[Key, Worker]:
    rows = db.all(f"SELECT task, scope, number, {_COLUMNS} FROM workers WHERE task = ? ORDER BY scope, number", (task,))
    return {row[:3]: Worker._make(row[3:]) for row in rows}
