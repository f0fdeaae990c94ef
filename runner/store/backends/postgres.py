"""The database as one schema on a PostgreSQL server, shared by a project's hosts.

Nothing is set for a session, since a pooler may hand that to another client. Each transaction brings its own settings.
"""

import hashlib
import itertools
import json
import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import psycopg
from psycopg.conninfo import conninfo_to_dict

from runner.model.errors import Locked, StoreUnavailable, UserError
from runner.store.backends.database import Database, Row, Rows
from runner.store.backends.pipeline import Pipeline, Statement

_NETWORK_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}
_ENCODINGS = ("UTF8", "SQL_ASCII")  # Those that can hold any text.
_ROWS_PER_STATEMENT = 500  # With payloads of 1 MB, a parameter then stays below the server's limit of 1 GB.
_MIGRATION_TIMEOUT_S = 3600
_LISTENER_CHECK_S = 3

# The server ends a transaction whose host has been silent this long. That is safe, since a host acts on a transaction
# only after committing it. One under the project's lock gets longer, to go through thousands of tasks.
_IDLE_TIMEOUT_S, _LOCKED_IDLE_TIMEOUT_S = 5, 15
_SNAPSHOT_IDLE_TIMEOUT_S = 60  # It holds up no writer.

# Opens each transaction. Index scans are forced, since the jobs table changes faster than its statistics. Commits are
# always flushed: a server that restarts must forget neither a post nor a claim whose run is under way.
_PREAMBLE = """SELECT extract(epoch FROM clock_timestamp())::float8,
    extract(epoch FROM pg_postmaster_start_time())::float8, pg_backend_pid(), concat(
    set_config('search_path', ?, true), set_config('lock_timeout', ?, true), set_config('statement_timeout', ?, true),
    set_config('idle_in_transaction_session_timeout', ?, true), set_config('jit', 'off', true),
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_hashjoin', ?, true), set_config('enable_mergejoin', ?, true),
    CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END) = ''"""

# The planner does not count the cost of unpacking large values, so it is told that parallel workers always pay.
_SCAN_SETTINGS = """SELECT set_config('enable_seqscan', 'on', true), set_config('parallel_setup_cost', '0', true),
    set_config('min_parallel_table_scan_size', '0', true), set_config('min_parallel_index_scan_size', '0', true)"""

# The server's own timeout misses a host that went silent in the middle of sending.
_END_STALLED_TRANSACTIONS = f"""SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL)
    WHERE application_name = 'scriptrunner' AND pg_get_userbyid(usesysid) = current_user AND backend_xid IS NOT NULL
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '{_LOCKED_IDLE_TIMEOUT_S} s'"""

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Postgres(Database):
    dialect = "postgres"
    shared = True
    for_update, skip_locked = "FOR UPDATE", "FOR UPDATE SKIP LOCKED"

    def __init__(self, url: str, project: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's message would quote the URL, password and all.
            raise UserError(
                "the database URL cannot be read; write postgresql://USER:PASSWORD@HOST/NAME, with %-escapes for "
                "special characters"
            ) from None
        self._options = {**_NETWORK_TIMEOUTS, "application_name": "scriptrunner", **given, "client_encoding": "UTF8"}
        if "@" in str(given.get("host", "")) or not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            raise UserError("the database URL has a stray @ or /; in a password, write them as %40 and %2F")
        digest = hashlib.sha256(project.encode()).hexdigest()
        self._schema = f"scriptrunner_{re.sub('[^a-z0-9]', '_', project.lower())[:30]}_{digest[:8]}"
        self._lock = int(digest[:7], 16)
        self._jobs_channel, self._listeners_lock = f"{self._schema}_jobs", -1 - self._lock
        self.place = f"PostgreSQL database {given.get('dbname', '')} on {given.get('host', 'localhost')}"
        self.round_trips, self.latency_ms = 0, 1000
        self._pipeline: Pipeline | None = None
        self._unsent: list[Statement] = []
        self._is_open = False  # The server has been sent a BEGIN, and no COMMIT yet.
        self._idle_timeout_s = 0  # Set from `begin` until the transaction ends.
        self._isolation = ""
        self._epoch = time.time() - time.monotonic()  # The server's time when the monotonic clock read zero.
        self._up_since = 0

    def query(self, sql: str, params: Sequence[object] = ()) -> Iterator[Row]:
        return self._queue(Statement(sql, params))

    def _queue(self, statement: Statement) -> Iterator[Row]:
        self._unsent.append(statement)
        return self._rows_of(statement)

    def _rows_of(self, statement: Statement) -> Iterator[Row]:
        if statement.rows is None:
            self._send()
        assert statement.rows is not None, "its transaction has failed"
        yield from statement.rows

    def _send(self) -> None:
        statements, self._unsent, preamble = self._unsent, [], None
        with self._explaining_errors():
            if not self._is_open:
                self._connect()
                timeouts = (self.lock_timeout_s, self.timeout_s, self._idle_timeout_s)
                joins = ["off" if self.joins_by_index else "on"] * 2
                preamble = Statement(_PREAMBLE, (self._schema, *(f"{s * 1000:.0f}" for s in timeouts), *joins))
                begin = [Statement(f"BEGIN ISOLATION LEVEL {self._isolation}")] if self._idle_timeout_s else []
                statements, self._is_open = [*begin, preamble, *statements], bool(begin)
            if not self._pipeline:
                raise psycopg.OperationalError("the connection is lost")
            sent_at = time.monotonic()
            self.round_trips += 1
            self._pipeline.send(statements, self.timeout_s)
        if preamble and preamble.rows:
            now, up_since, pid, _ = preamble.rows[0]
            self._set_clock(now, sent_at)
            self._up_since = int(up_since * 1000)
            # A pooler makes up the process id that it gives its clients.
            self.can_notify = self._pipeline.may_prepare = pid == self._pipeline.backend_pid

    def _connect(self) -> None:
        if self._pipeline and self._pipeline.is_alive():
            return
        self.close()
        self._pipeline = Pipeline(self._options)
        if (encoding := self._pipeline.encoding) not in _ENCODINGS:
            self.close()
            raise UserError(
                f"{self.place}: its encoding is {encoding}, which cannot hold all that scripts print; use a database "
                "made with `createdb --encoding UTF8 --template template0`, and move any data with pg_dump"
            )

    def _set_clock(self, server_time: float, sent_at: float) -> None:
        """The server read its clock between our sending and receiving. The estimate is never ahead of its time."""
        earliest, latest = server_time - time.monotonic(), server_time - sent_at
        self.latency_ms = min(self.latency_ms + 1, round((latest - earliest) * 1000))
        if self.round_trips == 1 or not earliest <= self._epoch <= latest:
            self._epoch = earliest

    def clock_offset(self) -> int:
        return round((self._epoch + time.monotonic() - time.time()) * 1000)

    def up_since(self) -> int:
        return self._up_since

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected) as error:
            table = re.search(r'relation "(\w+)"', error.diag.context or "")
            raise Locked(self.place, table[1] if table else "") from None
        except (psycopg.IntegrityError, psycopg.errors.SyntaxError):
            raise
        except psycopg.Error as error:
            self.close()
            cause = str(error).strip().splitlines()[0]
            if password := self._options.get("password"):
                cause = cause.replace(str(password), "***")
            raise StoreUnavailable(f"{self.place}: {cause}; check the server, and the `database` setting") from None
        except BaseException:  # Such as Ctrl-C. Answers may still be on their way.
            self.close()
            raise

    def scan(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        self.run(_SCAN_SETTINGS)
        return list(self._queue(Statement(sql, params, may_prepare=False)))

    def contains(self, blob: str, data: bytes) -> tuple[str, bytes]:
        return f"{blob} LIKE ?", b"%" + re.sub(rb"[%_\\]", rb"\\\g<0>", data) + b"%"  # Quicker than `position`.

    def numbered(self, table: str, sql: str, params: Sequence[object] = ()) -> Iterator[Row]:
        return self.query(f"SELECT nextval('{table}_ids'), * FROM ({sql}) AS chosen", params)

    def many(self, sql: str, rows: Rows) -> None:
        self._unsent += [Statement(sql, row) for row in rows]

    def insert(self, table: str, columns: Sequence[str], rows: Rows, on_conflict: str = "") -> None:
        self._insert(table, columns, rows, on_conflict)

    def load(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self._send()
        assert self._pipeline
        assert self._is_open
        with self._explaining_errors():
            self._pipeline.copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN", rows)

    def append(self, table: str, columns: Sequence[str], rows: Rows) -> Iterator[int]:
        return (id for (id,) in itertools.chain(*self._insert(table, columns, rows, "RETURNING id")))

    def _insert(self, table: str, columns: Sequence[str], rows: Rows, ending: str) -> list[Iterator[Row]]:
        start = f"INSERT INTO {table} ({', '.join(columns)})"
        if len(rows) == 1:
            return [self.query(f"{start} VALUES ({', '.join('?' * len(columns))}) {ending}", rows[0])]
        return [
            self._queue(Statement(f"{start} SELECT {', '.join(values)} FROM {source} {ending}", params, False))
            for values, source, params in _as_arrays(rows)
        ]

    def update(self, table: str, columns: Sequence[str], key: Sequence[str], rows: Rows) -> None:
        # Told that all rows have one task, the planner may trust old statistics and read all of that task's rows.
        for values, source, params in _as_arrays(rows, always_from=len(columns)):
            pairs = [f"{name} = {value}" for name, value in zip([*columns, *key], values, strict=True)]
            assignments, condition = ", ".join(pairs[: len(columns)]), " AND ".join(pairs[len(columns) :])
            self._queue(Statement(f"UPDATE {table} SET {assignments} FROM {source} WHERE {condition}", params, False))

    # These three leave the planner no join. A plan that it made for a small table may read all of a large one.

    def id_among(self, ids: str) -> str:
        return f"id = ANY(ARRAY({ids}))"

    def for_each(self, outer: str, job_ids: str) -> str:
        return f"SELECT unnest(ARRAY({job_ids})) FROM {outer}"

    def _lookup_sql(self, select: str, column: str, count: int) -> str:
        each = f"{select} WHERE task = ? AND {column} = column1 OFFSET 0"  # OFFSET keeps it a query of its own.
        return f"SELECT found.* FROM (VALUES {', '.join(['(?)'] * count)}) AS given, LATERAL ({each}) AS found"

    def lock_numbers(self, numbers: Sequence[int]) -> None:
        keys = sorted({number % 2**31 for number in numbers})
        self.many(f"SELECT pg_advisory_xact_lock({self._lock}, CAST(? AS integer))", [(key,) for key in keys])

    def lock_claims(self, exclusive: bool) -> None:
        self.run(f"SELECT pg_advisory_xact_lock{'' if exclusive else '_shared'}({self._lock}, -1)")

    def last_id(self, table: str) -> int:
        return int(self.value(f"SELECT last_value - CAST(NOT is_called AS integer) FROM {table}_ids"))

    def skip_ids(self, table: str, last: int) -> None:
        self.run(f"SELECT setval('{table}_ids', ?, false)", (last + 1,))

    def begin(self, durable: bool, lock_project: bool) -> None:
        self._begin("READ COMMITTED", _LOCKED_IDLE_TIMEOUT_S if lock_project else _IDLE_TIMEOUT_S)
        if lock_project:
            self.all(f"SELECT pg_advisory_xact_lock({self._lock})")

    def begin_snapshot(self) -> None:
        self._begin("REPEATABLE READ READ ONLY", _SNAPSHOT_IDLE_TIMEOUT_S)

    def _begin(self, isolation: str, idle_timeout_s: int) -> None:
        if self._unsent:
            self._send()
        self._isolation, self._idle_timeout_s = isolation, idle_timeout_s

    def commit(self, announcement: str) -> None:
        if self._unsent or self._is_open:
            self.run("COMMIT")
            if announcement:  # In the same round trip. The lock is free unless someone listens.
                sql = f"SELECT pg_notify(?, ?) WHERE NOT pg_try_advisory_xact_lock({self._listeners_lock})"
                self.run(sql, (self._jobs_channel, announcement))
            self._send()
        self._is_open, self._idle_timeout_s = False, 0

    def rollback(self) -> None:
        self._unsent = []
        try:
            if self._pipeline and self._is_open:
                with suppress(StoreUnavailable):
                    self.all("ROLLBACK")
        finally:
            self._is_open, self._idle_timeout_s = False, 0

    def close(self) -> None:
        if self._pipeline:
            self._pipeline.close()
            self._pipeline = None

    def has_table(self, name: str) -> bool:
        return bool(self.all("SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = ?", (self._schema, name)))

    def run_migration(self, script: str) -> None:
        # Even with IF NOT EXISTS, CREATE SCHEMA needs a privilege that the owner of a ready-made schema may lack.
        if not self.all("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self._schema,)):
            self.run(f"CREATE SCHEMA {self._schema}")
        usual, self.timeout_s = self.timeout_s, _MIGRATION_TIMEOUT_S
        try:
            self.run("SET LOCAL statement_timeout = 0")
            self.all(f"DO $script$ BEGIN {script.strip().removesuffix(';')}; END $script$")
        finally:
            self.timeout_s = usual

    def upkeep(self) -> None:
        self.all(_END_STALLED_TRANSACTIONS)

    def notify(self, sender: str) -> None:
        if self.can_notify:
            self.all("SELECT pg_notify(?, ?)", (self._schema, sender))

    def listen_for_announcements(self) -> None:
        self.run(f"LISTEN {self._jobs_channel}")
        self.run(f"SELECT pg_advisory_lock_shared({self._listeners_lock})")
        self._send()

    def announcements(self, timeout_s: float) -> list[str]:
        assert self._pipeline
        with self._explaining_errors():
            return self._pipeline.notifications(timeout_s)

    def notifications(self) -> Iterator[str]:
        self.all(f"LISTEN {self._schema}")
        yield "reconnected"  # Some may have been missed.
        while pipeline := self._pipeline:
            check_at = time.monotonic() + _LISTENER_CHECK_S
            with self._explaining_errors():
                while time.monotonic() < check_at:
                    yield from pipeline.notifications(timeout_s=1) or [""]
                pipeline.send([Statement("SELECT 1")], self.timeout_s)  # It raises if the connection went silent.


def _as_arrays(rows: Rows, always_from: float = math.inf) -> Iterator[tuple[list[str], str, list[object]]]:
    """Rows as one parameter for each column: each column's expression, what to select them FROM, and the parameters.

    A column that is the same in each row is sent as one value, unless its index is `always_from` or higher.
    """
    for first in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[first : first + _ROWS_PER_STATEMENT]
        values, arrays, params = [], [f"generate_series(1, {len(some)})"], list[object]()
        for index, column in enumerate(zip(*some, strict=True)):
            sample = column[0]
            may_be_one = index < always_from or len(column) == 1 or sample is None
            if may_be_one and column.count(sample) == len(column):
                params += [] if sample is None else [sample]
                values.append("NULL" if sample is None else f"${len(params)}")
                continue
            sample = next(value for value in column if value is not None)
            name = f"column{len(arrays)}"
            if isinstance(sample, int | float):
                numbers = list(map(int, column)) if isinstance(sample, bool) else column
                params.append(f"{{{_to_json(numbers)[1:-1]}}}")
                arrays.append(f"unnest(${len(params)}::{'bigint' if isinstance(sample, int) else 'float8'}[])")
            else:
                params.append(_to_json([data.hex() for data in column] if isinstance(sample, bytes) else column))
                arrays.append(f"json_array_elements_text(${len(params)}::json)")
            values.append(f"decode({name}, 'hex')" if isinstance(sample, bytes) else name)
        names = ", ".join(f"column{number}" for number in range(len(arrays)))
        yield values, f"ROWS FROM ({', '.join(arrays)}) AS given ({names})", params
