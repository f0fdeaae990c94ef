"""A PostgreSQL connection that sends many statements in one round trip, and gives up on a server that is silent.

It uses psycopg's libpq layer, since psycopg's cursors have no deadline and send each statement by itself.
"""

import itertools
import select
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from runner.store.backends.database import Row

PREPARE_AFTER_USES = 3
MAX_PREPARED = 200
_MAX_COUNTED = 1000
_TYPE_OIDS = {int: 20, bool: 20, float: 701, bytes: 17}  # bigint, double precision and bytea. Others are inferred.


class Statement:
    """`rows` is set once the server has answered."""

    __slots__ = ("may_prepare", "params", "rows", "sql")

    def __init__(self, sql: str, params: Sequence[object] = (), may_prepare: bool = True) -> None:
        self.sql, self.params, self.may_prepare = sql, params, may_prepare
        self.rows: list[Row] | None = None


_Signature = tuple[str, tuple[int, ...]]


class Pipeline:
    """Its methods raise psycopg.Error. After any error but one that the server reported, it must be closed."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._connection = psycopg.connect(autocommit=True, **options)
        self._link, self._loader = self._connection.pgconn, Transformer(self._connection)
        self._link.enter_pipeline_mode()
        self.encoding = self._connection.info.parameter_status("server_encoding")
        self.backend_pid = self._link.backend_pid
        self.may_prepare = False  # Prepared statements belong to the session, which a pooler hands to other clients.
        self._uses: Counter[_Signature] = Counter()
        self._prepared: dict[_Signature, bytes] = {}
        self._names = (f"s{number}".encode() for number in itertools.count())

    @property
    def is_in_transaction(self) -> bool:
        return self._link.transaction_status != pq.TransactionStatus.IDLE

    def is_alive(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        return not self._is_ready(select.POLLIN, 0)

    def close(self) -> None:
        self._connection.close()

    def send(self, statements: Sequence[Statement], timeout_s: float) -> None:
        """One round trip. Outside BEGIN and COMMIT, the statements are one transaction. An error skips the rest."""
        expected: deque[Statement | _Signature] = deque()
        if len(self._prepared) > MAX_PREPARED and not self.is_in_transaction:
            self._prepared.clear()
            self._queue(Statement("DEALLOCATE ALL", may_prepare=False), expected)
        for statement in statements:
            self._queue(statement, expected)
        self._link.pipeline_sync()
        error = None
        for result in self._results(timeout_s):
            request = expected.popleft()
            if result.status == pq.ExecStatus.FATAL_ERROR:
                error = error or psycopg.errors.error_from_result(result)
                if result.error_field(pq.DiagnosticField.SEVERITY_NONLOCALIZED) != b"ERROR":
                    raise error  # The connection has ended, so no more results will come.
            if isinstance(request, Statement):
                request.rows = None if error else self._rows(result)
            elif error:
                del self._prepared[request]
        if error:
            raise error

    def copy(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        """Run a COPY FROM STDIN. The server stores the first rows while later ones are still being read."""
        self._link.exit_pipeline_mode()
        try:
            with self._connection.cursor().copy(sql.encode()) as stream:
                for row in rows:
                    stream.write_row(row)
        finally:
            if self._link.status == pq.ConnStatus.OK:
                self._link.enter_pipeline_mode()

    def _queue(self, statement: Statement, expected: deque[Statement | _Signature]) -> None:
        params = statement.params
        types = tuple([_TYPE_OIDS.get(type(value), 0) for value in params])
        values = [_encoded(value) for value in params]
        formats = [int(type(value) is bytes) for value in params]
        signature = statement.sql, types
        name = self._prepared.get(signature)
        if name is None and statement.may_prepare and self.may_prepare and self._is_frequent(signature):
            name = self._prepared[signature] = next(self._names)
            self._link.send_prepare(name, _with_numbered_parameters(statement.sql, len(params)), types)
            expected.append(signature)
        if name is None:
            self._link.send_query_params(_with_numbered_parameters(statement.sql, len(params)), values, types, formats)
        else:
            self._link.send_query_prepared(name, values, formats)
        expected.append(statement)

    def _is_frequent(self, signature: _Signature) -> bool:
        if len(self._uses) > _MAX_COUNTED:
            self._uses.clear()
        self._uses[signature] += 1
        return self._uses[signature] >= PREPARE_AFTER_USES

    def _results(self, timeout_s: float) -> Iterator[pq.abc.PGresult]:
        link = self._link
        while True:
            # It reads while it writes, since the server may not take more until its answers are read.
            while (is_sending := link.flush()) or link.is_busy():
                if not self._is_ready(select.POLLIN | (select.POLLOUT if is_sending else 0), timeout_s):
                    raise psycopg.OperationalError(f"no answer for {timeout_s:g} seconds")
                link.consume_input()
            if result := link.get_result():
                if result.status == pq.ExecStatus.PIPELINE_SYNC:
                    return
                yield result
            elif link.status != pq.ConnStatus.OK:
                raise psycopg.OperationalError("the connection is lost")

    def _rows(self, result: pq.abc.PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def notifications(self, timeout_s: float) -> list[str]:
        """The payloads of those that have come. If there are none, it waits this long for one."""
        found: list[str] = []
        while (notification := self._link.notifies()) or (not found and self._is_ready(select.POLLIN, timeout_s)):
            if notification:
                found.append(notification.extra.decode())
            else:
                self._link.consume_input()
        return found

    def _is_ready(self, events: int, timeout_s: float) -> bool:
        poll = select.poll()
        poll.register(self._link.socket, events)
        return bool(poll.poll(timeout_s * 1000))


def _encoded(value: object) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, str) and "\0" in value:
        raise psycopg.DataError("text cannot hold a NUL")  # libpq would silently cut it there.
    return str(int(value) if isinstance(value, bool) else value).encode()


def _with_numbered_parameters(sql: str, count: int) -> bytes:
    *parts, last = sql.split("?", count)
    return ("".join([f"{part}${number}" for number, part in enumerate(parts, 1)]) + last).encode()
