"""The database as a SQLite file in the state folder."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import countOf, itemgetter

from runner.model.errors import StoreUnavailable
from runner.store.backends.database import Database, Row, Rows
from runner.store.folder import wakeup

_PAGE_BYTES = 2048  # Of a new file. Half the default, since most commits change a few bytes on each of several pages.
_MAPPED_BYTES = 1 << 40  # For a scan, which otherwise makes a system call for each page. SQLite maps what it can.
# Syncing the log is quicker where it is overwritten than where it grows, so commits that sync keep it short. For the
# others, the checkpoint is the only sync, so it comes less often.
_DURABLE = ("synchronous = FULL", "wal_autocheckpoint = 300")
_NOT_DURABLE = ("synchronous = NORMAL", "wal_autocheckpoint = 2000")
# SQLite has RETURNING only from version 3.35, so `query` stands in for it on an INSERT of at most one row.
_RETURNING_ID = " RETURNING id"
_MANY_ROWS = 20
_DAMAGED = (
    "it was left as it is: stop the runner, move it aside with its -wal and -shm files, and restore a backup "
    "(sqlite3's .recover may save its content)"
)
_FIXES = {
    "FULL": "free some space on its disk",
    "IOERR": "check that its disk has free space and works",
    "BUSY": "end the program that holds it locked",
    "CORRUPT": _DAMAGED,
    "NOTADB": _DAMAGED,
    "CANTOPEN": "check its owner, the free space on its disk and the limit on open files",
    "READONLY": "check that this user may write to it and to its folder",
}


class SQLite(Database):
    dialect = "sqlite"
    shared = False

    def __init__(self, path: str) -> None:
        self.place = path
        self._waker = wakeup.Waker(os.path.dirname(path))
        self._connection: sqlite3.Connection | None = None
        self._cursor: sqlite3.Cursor  # Set with the connection.
        self._durable = True
        self._synced_changes = 0

    def _connect(self) -> sqlite3.Connection:
        if not os.path.exists(self.place):
            # Create it with mode 600, so that it is never readable by others. SQLite's other files copy that mode.
            os.close(os.open(self.place, os.O_CREAT | os.O_RDONLY, 0o600))
        connection = sqlite3.connect(
            self.place, isolation_level=None, timeout=0, cached_statements=256, check_same_thread=False
        )
        self._connection, self._cursor, self._durable = connection, connection.cursor(), True
        try:
            if not self.value("PRAGMA page_count"):
                self.all(f"PRAGMA page_size = {_PAGE_BYTES}")
                self.all("PRAGMA auto_vacuum = INCREMENTAL")
            for pragma in ("journal_mode = WAL", *_DURABLE, "journal_size_limit = 8000000"):
                self.all(f"PRAGMA {pragma}")
        except StoreUnavailable:
            self.close()
            raise
        return connection

    def query(self, sql: str, params: Sequence[object] = ()) -> Iterator[Row]:
        if not sql.endswith(_RETURNING_ID):
            return iter(self.all(sql, params))
        if not self._durable and self._connection and not self._connection.in_transaction:
            self._set_durable(True)
        self.all(sql.removesuffix(_RETURNING_ID), params)
        return iter([(self._cursor.lastrowid,)] if self._cursor.rowcount else [])

    def all(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        # SQLite's own waiting backs off to 100 ms between tries, which lets a busy writer starve the others.
        waited = 0.0
        while True:
            try:
                if not self._connection:
                    self._connect()
                return self._cursor.execute(sql, params).fetchall()
            except (sqlite3.DatabaseError, OSError) as error:
                if _code(error) != "BUSY" or waited >= self.lock_timeout_s:
                    raise self._explained(error) from None
            pause = 0.0002 if waited < 0.2 else 0.005
            time.sleep(pause)
            waited += pause

    def scan(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        self.all(f"PRAGMA mmap_size = {_MAPPED_BYTES}")
        try:
            return self.all(sql, params)
        finally:
            self.all("PRAGMA mmap_size = 0")

    def contains(self, blob: str, data: bytes) -> tuple[str, bytes]:
        return f"instr({blob}, ?) > 0", data

    def many(self, sql: str, rows: Rows) -> None:
        try:
            if rows:
                (self._connection or self._connect()).executemany(sql, rows)
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None

    def numbered(self, table: str, sql: str, params: Sequence[object] = ()) -> Iterator[Row]:
        rows, last = self.all(sql, params), self.last_id(table)
        if rows:
            self.skip_ids(table, last + len(rows))
        return iter([(id, *row) for id, row in enumerate(rows, last + 1)])

    def insert(self, table: str, columns: Sequence[str], rows: Rows, on_conflict: str = "") -> None:
        values, rows = _with_constants(len(columns), rows)
        self.many(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(values)}) {on_conflict}", rows)

    def append(self, table: str, columns: Sequence[str], rows: Rows) -> Iterator[int]:
        self.insert(table, columns, rows)
        last = self.value("SELECT last_insert_rowid()")
        return iter(range(last - len(rows) + 1, last + 1))

    def update(self, table: str, columns: Sequence[str], key: Sequence[str], rows: Rows) -> None:
        values, rows = _with_constants(len(columns) + len(key), rows)
        pairs = [f"{name} = {value}" for name, value in zip([*columns, *key], values, strict=True)]
        assignments, condition = ", ".join(pairs[: len(columns)]), " AND ".join(pairs[len(columns) :])
        self.many(f"UPDATE {table} SET {assignments} WHERE {condition}", rows)

    def last_id(self, table: str) -> int:
        return int(self.value("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)))

    def skip_ids(self, table: str, last: int) -> None:
        self.all("UPDATE sqlite_sequence SET seq = ? WHERE name = ?", (last, table))

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, sqlite3.IntegrityError | sqlite3.ProgrammingError):
            return error  # A bug in a statement, which the user cannot fix.
        fix = _FIXES.get(_code(error), _FIXES["CANTOPEN"])
        return StoreUnavailable(f"{self.place}: {getattr(error, 'strerror', None) or error}; {fix}")

    def begin(self, durable: bool, lock_project: bool) -> None:
        self._set_durable(durable)
        self.all("BEGIN IMMEDIATE")

    def begin_snapshot(self) -> None:
        self.all("BEGIN")

    def _set_durable(self, durable: bool) -> None:
        if durable != self._durable:
            for pragma in _DURABLE if durable else _NOT_DURABLE:
                self.all(f"PRAGMA {pragma}")
            self._durable = durable

    def commit(self, announcement: str) -> None:
        self.all("COMMIT")
        if announcement:
            wakeup.tell_waiters(os.path.dirname(self.place), announcement)

    def rollback(self) -> None:
        try:
            if self._connection:
                self._connection.rollback()
        except sqlite3.Error:
            self.close()

    def close(self) -> None:
        self._waker.close()
        if self._connection:
            self._connection.close()
            self._connection = None

    def has_table(self, name: str) -> bool:
        return bool(self.all("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    def run_migration(self, script: str) -> None:
        # `executescript` would commit the transaction, so SQLite is asked where each statement ends.
        statement = ""
        for line in script.splitlines(keepends=True):
            if sqlite3.complete_statement(statement):
                self.all(statement)
                statement = ""
            statement += line
        self.all(statement)

    def notify(self, sender: str) -> None:
        self._waker.ring_all(but=sender)

    def upkeep(self) -> None:
        """Flush what was not written durably. The checkpoint also shows whether the disk is full."""
        if self._connection and self._connection.total_changes != self._synced_changes:
            # A checkpoint flushes nothing while a reader holds an older snapshot, so the log is flushed here. SQLite
            # keeps its locks on its other files, so closing this one drops none.
            with suppress(FileNotFoundError), open(f"{os.path.realpath(self.place)}-wal", "rb") as log:
                os.fsync(log.fileno())
            self.all("PRAGMA wal_checkpoint(PASSIVE)")
            self._synced_changes = self._connection.total_changes

    def shrink(self) -> bool:
        free = self.value("PRAGMA freelist_count")
        with self.write(durable=False):
            # Each step of this statement frees one page, and how often the driver steps it varies by version.
            for _ in range(min(free, 500)):
                self.all("PRAGMA incremental_vacuum(1)")
        if 0 < self.value("PRAGMA freelist_count") < free:
            return True
        self.all("PRAGMA wal_checkpoint(TRUNCATE)")
        return False


def _with_constants(width: int, rows: Rows) -> tuple[list[str], Rows]:
    """An SQL value for each column, and the rows of parameters. The driver is slow to bind None and booleans."""
    if len(rows) < _MANY_ROWS:
        return ["?"] * width, rows
    values, bound = [], []
    for index, first in enumerate(rows[0]):
        if (first is None or type(first) is bool) and countOf(map(itemgetter(index), rows), first) == len(rows):
            values.append("NULL" if first is None else str(int(first)))
        else:
            values.append("?")
            bound.append(index)
    return (values, list(map(itemgetter(*bound), rows))) if 1 < len(bound) < width else (["?"] * width, rows)


def _code(error: Exception) -> str:
    """The primary result code, such as BUSY for SQLITE_BUSY_RECOVERY."""
    return f"{getattr(error, 'sqlite_errorname', '_')}".split("_")[1]
