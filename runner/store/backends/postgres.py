"""The database as one schema on a PostgreSQL server, shared by a project's hosts."""

import hashlib
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from runner.model.errors import StoreUnavailable, UserError
from runner.store.backends.database import Database, Row

# A server that has dropped off the network is noticed in about ten seconds.
_NETWORK_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}

# Ends the session of a host that froze or vanished while it held the project's lock. That is safe, since a host acts
# on a transaction only after committing it.
_EVICT_FROZEN_WRITER = """
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND classid = 0 AND objid = ? AND datname = current_database()
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '2 seconds'"""


class Postgres(Database):
    dialect = "postgres"
    shared = True

    def __init__(self, url: str, project: str) -> None:
        try:
            self._options = {**_NETWORK_TIMEOUTS, "application_name": "scriptrunner", **conninfo_to_dict(url)}
        except psycopg.Error:
            # The driver's message would quote the URL, password and all.
            raise UserError(
                "the database URL cannot be read; write postgresql://USER:PASSWORD@HOST/NAME, with %-escapes for "
                "special characters"
            ) from None
        if "@" in str(self._options.get("host", "")) or not re.fullmatch(r"[\d,]*", str(self._options.get("port", ""))):
            raise UserError("the database URL has a stray @ or /; in a password, write them as %40 and %2F")
        digest = hashlib.sha256(project.encode()).hexdigest()
        self._schema = f"scriptrunner_{re.sub('[^a-z0-9]', '_', project.lower())[:30]}_{digest[:8]}"
        self._lock = int(digest[:7], 16)
        self._connection: psycopg.Connection[Row] | None = None
        self.place = (
            f"PostgreSQL database {self._options.get('dbname', '')} on {self._options.get('host', 'localhost')}"
        )

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Row]]:
        try:
            if self._connection is None:
                self._connection = psycopg.connect(autocommit=True, **self._options)  # type: ignore[arg-type]
                # Index scans are forced, since the jobs table grows and shrinks faster than its statistics are updated.
                self._connection.execute(
                    f"SET search_path = {self._schema}; SET lock_timeout = '1s'; SET client_encoding = 'UTF8'; "
                    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; "
                    "SET default_transaction_isolation = 'read committed'"
                )
            yield self._connection
        except (psycopg.IntegrityError, psycopg.errors.SyntaxError, psycopg.errors.LockNotAvailable):
            raise
        except psycopg.Error as error:
            self.close()
            cause = str(error).strip().splitlines()[0]
            if password := self._options.get("password"):
                cause = cause.replace(str(password), "***")
            raise StoreUnavailable(f"{self.place}: {cause}; check the server, and the `database` setting") from None

    def all(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        if self._connection and self._connection.info.transaction_status == TransactionStatus.IDLE:
            # The server may have restarted since this connection was last used. Nothing is lost by trying a new one.
            with suppress(StoreUnavailable):
                return self._rows(sql, params)
        return self._rows(sql, params)

    def _rows(self, sql: str, params: Sequence[object]) -> list[Row]:
        with self._connected() as connection:
            cursor = connection.execute(_with_psycopg_placeholders(sql), params)
            return cursor.fetchall() if cursor.description else []

    def many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        if len(rows) == 1:
            self.all(sql, rows[0])
        elif rows:
            with self._connected() as connection:
                connection.cursor().executemany(_with_psycopg_placeholders(sql), rows)

    def load(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        with self._connected() as connection, connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def begin(self, durable: bool) -> None:
        # Always durable: a server that restarts must not forget a claim whose run is under way.
        deadline = time.monotonic() + self.lock_timeout_s
        while True:
            try:
                self.all(f"BEGIN; SELECT pg_advisory_xact_lock({self._lock}); SET LOCAL lock_timeout = 0")
                return
            except psycopg.errors.LockNotAvailable:
                self.rollback()
                self.all(_EVICT_FROZEN_WRITER, (self._lock,))
                if time.monotonic() > deadline + 3:
                    raise StoreUnavailable(f"{self.place}: another host keeps the project locked") from None

    def rollback(self) -> None:
        if self._connection:
            with suppress(StoreUnavailable):
                self.all("ROLLBACK")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def has_table(self, name: str) -> bool:
        return bool(self.all("SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = ?", (self._schema, name)))

    def run_migration(self, script: str) -> None:
        # Even with IF NOT EXISTS, CREATE SCHEMA needs a privilege that the owner of a ready-made schema may lack.
        if not self.all("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self._schema,)):
            self.all(f"CREATE SCHEMA {self._schema}")
        with self._connected() as connection:
            connection.execute(script)

    def sync(self) -> None:
        """Every transaction here is already durable."""

    def clock_offset(self) -> int:
        self.all("SELECT 1")  # So that connecting is not timed.
        before = time.time()
        theirs = float(self.value("SELECT extract(epoch FROM clock_timestamp())"))
        after = time.time()
        if after - before > 1:
            raise StoreUnavailable(f"{self.place}: took over a second to tell the time; check the network")
        return round((theirs - (before + after) / 2) * 1000)

    def notify(self, sender: str) -> None:
        self.all("SELECT pg_notify(?, ?)", (self._schema, sender))

    def notifications(self) -> Iterator[str]:
        with self._connected() as connection:
            connection.execute(f"LISTEN {self._schema}")
            while True:
                yield from (notification.payload for notification in connection.notifies(timeout=1))
                yield ""


@lru_cache(maxsize=256)
def _with_psycopg_placeholders(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s")
