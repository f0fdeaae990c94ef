"""Copies a SQLite state into PostgreSQL."""

from runner.model.errors import UserError
from runner.store.backends.database import Database
from runner.store.migrations.schema import TABLES


def copy(source: Database, target: Database) -> dict[str, int]:
    """All or nothing, and the source stays as it is. Returns the number of rows for each table."""
    copied = {}
    with source.write(), target.write():
        if target.all("SELECT 1 FROM tasks LIMIT 1"):
            raise UserError(f"{target.place}: this project already has tasks there; choose another `project` name")
        for table in TABLES:
            target.all(f"DELETE FROM {table}")
            # Pages follow the primary key, which is each table's first columns.
            columns = source.all(f"PRAGMA table_info({table})")
            key = [column[1] for column in columns if column[5]]
            order, marks = ", ".join(key), ", ".join("?" * len(key))
            page = 500 if table in ("output", "jobs") else 5000
            rows = source.all(f"SELECT * FROM {table} ORDER BY {order} LIMIT {page}")
            while rows:
                target.load(table, rows)
                rows = source.all(
                    f"SELECT * FROM {table} WHERE ({order}) > ({marks}) ORDER BY {order} LIMIT {page}",
                    rows[-1][: len(key)],
                )
            copied[table] = target.value(f"SELECT COUNT(*) FROM {table}")
    return copied
