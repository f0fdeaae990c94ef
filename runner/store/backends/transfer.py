"""Copies a SQLite state into PostgreSQL."""

import time
from collections.abc import Iterator
from itertools import chain

from runner.model.errors import UserError
from runner.store.backends.database import NUMBERED_TABLES, Database, Row

_STATEMENT_S = 3  # Rows are added to one statement for this long, which keeps it within the server's timeout.


def copy(source: Database, target: Database) -> dict[str, int]:
    """All or nothing, and the source stays as it is. Returns the number of rows for each table."""
    copied = {}
    with source.write(), target.write():
        if target.all("SELECT 1 FROM tasks LIMIT 1"):
            raise UserError(f"{target.place}: this project already has tasks there; choose another `project` name")
        tables = [name for (name,) in source.all("SELECT name FROM sqlite_master WHERE type = 'table'")]
        for table in filter(target.has_table, tables):  # Backup tools and ANALYZE add tables of their own.
            target.all(f"DELETE FROM {table}")
            columns = list(source.values("SELECT name FROM pragma_table_info(?)", (table,)))
            pages = _pages(source, table)
            for first in pages:
                target.load(table, columns, chain(first, chain.from_iterable(_for_a_while(pages))))
            copied[table] = target.value(f"SELECT COUNT(*) FROM {table}")
        for table in NUMBERED_TABLES:
            target.skip_ids(table, source.value("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)))
    return copied


def _pages(source: Database, table: str) -> Iterator[list[Row]]:
    """In the order of the primary key, whose columns come first in every table."""
    key = list(source.values("SELECT name FROM pragma_table_info(?) WHERE pk > 0", (table,)))
    order, marks = ", ".join(key), ", ".join("?" * len(key))
    ending = f"ORDER BY {order} LIMIT {500 if table in ('output', 'jobs') else 5000}"
    rows = source.all(f"SELECT * FROM {table} {ending}")
    while rows:
        yield rows
        rows = source.all(f"SELECT * FROM {table} WHERE ({order}) > ({marks}) {ending}", rows[-1][: len(key)])


def _for_a_while(pages: Iterator[list[Row]]) -> Iterator[list[Row]]:
    until = time.monotonic() + _STATEMENT_S
    while time.monotonic() < until and (page := next(pages, None)):
        yield page
