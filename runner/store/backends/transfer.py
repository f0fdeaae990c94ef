"""Copies a SQLite state into PostgreSQL."""

from runner.model.errors import UserError
from runner.store.backends.database import NUMBERED_TABLES, Database


def copy(source: Database, target: Database) -> dict[str, int]:
    """All or nothing, and the source stays as it is. Returns the number of rows for each table."""
    copied = {}
    with source.write(), target.write():
        if target.all("SELECT 1 FROM tasks LIMIT 1"):
            raise UserError(f"{target.place}: this project already has tasks there; choose another `project` name")
        tables = [name for (name,) in source.all("SELECT name FROM sqlite_master WHERE type = 'table'")]
        for table in filter(target.has_table, tables):  # Backup tools and ANALYZE add tables of their own.
            target.all(f"DELETE FROM {table}")
            # Rows are read in pages, ordered by the primary key. Its columns come first in every table.
            key = [name for (name,) in source.all("SELECT name FROM pragma_table_info(?) WHERE pk > 0", (table,))]
            order, marks = ", ".join(key), ", ".join("?" * len(key))
            page = 500 if table in ("output", "jobs") else 5000
            columns = list(source.values("SELECT name FROM pragma_table_info(?)", (table,)))
            rows = source.all(f"SELECT * FROM {table} ORDER BY {order} LIMIT {page}")
            while rows:
                target.insert(table, columns, rows)
                target.all("SELECT 1")  # Sends the page, so that no more than one is held in memory.
                rows = source.all(
                    f"SELECT * FROM {table} WHERE ({order}) > ({marks}) ORDER BY {order} LIMIT {page}",
                    rows[-1][: len(key)],
                )
            copied[table] = target.value(f"SELECT COUNT(*) FROM {table}")
        for table in NUMBERED_TABLES:
            target.skip_ids(table, source.value("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)))
    return copied
