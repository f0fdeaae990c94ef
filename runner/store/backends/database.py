"""What the rest of the store needs from a database."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any

Row = tuple[Any, ...]
Rows = Sequence[Sequence[object]]

# The database gives out their ids, and each only once.
NUMBERED_TABLES = ("jobs", "runs", "alerts", "endings", "audit", "pauses")
_TEXTS_PER_QUERY = 500


class Database(ABC):
    """One connection, for one thread at a time. Statements take `?` parameters; faults raise StoreUnavailable."""

    dialect: str  # Names its folder in store/migrations.
    place: str  # Names the database in messages. Never holds a password.
    shared: bool  # Other hosts may be using it.
    can_notify = True  # `notify` reaches the engines. If not, they have to poll.
    lock_timeout_s = 30.0  # How long a statement waits for another transaction. Then it raises Locked.
    latency_ms = 0  # Of the quickest recent round trip.
    timeout_s = 35.0  # How long a server may stay silent.
    # For a connection whose joins each match few rows. Otherwise a server may hash a whole table, and keep that plan.
    joins_by_index = False

    # Endings for a SELECT that keep other transactions from changing its rows. The second leaves out those in use.
    for_update = skip_locked = ""

    _is_in_transaction = False
    _announced: tuple[int, ...] = ()  # The lowest and the highest of the jobs that this transaction has announced.

    @abstractmethod
    def query(self, sql: str, params: Sequence[object] = ()) -> Iterator[Row]:
        """A statement's rows. It may not be sent until they are read, or the transaction ends."""

    @abstractmethod
    def scan(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        """As `all`, outside a transaction, for a query that reads much of a large table."""

    @abstractmethod
    def contains(self, blob: str, data: bytes) -> tuple[str, bytes]:
        """A condition that the SQL expression `blob` has these bytes in it, and the condition's parameter."""

    @abstractmethod
    def numbered(self, table: str, sql: str, params: Sequence[object] = ()) -> Iterator[Row]:
        """As `query`, with a new id for `table` in front of each row. The ids rise from row to row."""

    @abstractmethod
    def many(self, sql: str, rows: Rows) -> None:
        """Run a statement once for each row of parameters."""

    @abstractmethod
    def insert(self, table: str, columns: Sequence[str], rows: Rows, on_conflict: str = "") -> None: ...

    def load(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """As `insert`, for very many rows. Call it inside a transaction."""
        self.insert(table, columns, list(rows))

    @abstractmethod
    def append(self, table: str, columns: Sequence[str], rows: Rows) -> Iterator[int]:
        """Insert rows into a numbered table, and give their ids."""

    @abstractmethod
    def update(self, table: str, columns: Sequence[str], key: Sequence[str], rows: Rows) -> None:
        """Each row holds the new values for `columns`, then the values for `key` that choose the row to change."""

    def lock_numbers(self, numbers: Sequence[int]) -> None:  # noqa: B027
        """Wait for other transactions that have locked one of these numbers, if writers can run side by side."""

    def lock_claims(self, exclusive: bool) -> None:  # noqa: B027
        """Claims share this lock. A transaction that takes it exclusively runs beside none of them."""

    @abstractmethod
    def last_id(self, table: str) -> int:
        """The highest that was ever given out for a numbered table."""

    @abstractmethod
    def skip_ids(self, table: str, last: int) -> None:
        """Make the table's next id the one after `last`."""

    @abstractmethod
    def begin(self, durable: bool, lock_project: bool) -> None: ...

    @abstractmethod
    def begin_snapshot(self) -> None: ...

    @abstractmethod
    def commit(self, announcement: str) -> None:
        """After the commit, an announcement that is not empty goes to those who listen for them."""

    @abstractmethod
    def rollback(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def run_migration(self, script: str) -> None:
        """Run the statements of a .sql file, inside the current transaction."""

    def shrink(self) -> bool:
        """Hand some free space back to the disk, unless the server does so itself. True if there is more."""
        return False

    @abstractmethod
    def upkeep(self) -> None:
        """Engines call it once a second, outside a transaction."""

    @abstractmethod
    def notify(self, sender: str) -> None:
        """Wake the engines that use this database. The one named `sender` ignores it."""

    def notifications(self) -> Iterator[str]:
        """Yield the sender of each `notify`, and "" every second so that the caller can stop.

        Only a shared database has any. With the others, `notify` writes to the engines' wake-up pipes.
        """
        return iter(())

    def announce(self, jobs: Collection[int]) -> None:
        """Once this transaction has committed, wake those who wait for these jobs. See store/job_feed.py."""
        if jobs:
            ends = (*self._announced, min(jobs), max(jobs))
            self._announced = min(ends), max(ends)

    def listen_for_announcements(self) -> None:  # noqa: B027
        """Only for a shared database. The connection can then be used for nothing but `announcements`."""

    def announcements(self, timeout_s: float) -> list[str]:
        """Those that have come. If there are none, it waits this long for one."""
        return []

    def clock_offset(self) -> int:
        """How many milliseconds the database's clock is ahead of this machine's."""
        return 0

    def now(self) -> int:
        """The time by the database's clock, so that hosts agree on it."""
        return time.time_ns() // 1_000_000 + self.clock_offset()

    def up_since(self) -> int:
        """When the server was last started."""
        return 0

    def run(self, sql: str, params: Sequence[object] = ()) -> None:
        """A statement whose result is not needed. Call it inside a transaction."""
        self.query(sql, params)

    def all(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        return list(self.query(sql, params))

    def one(self, sql: str, params: Sequence[object] = ()) -> Row | None:
        return next(self.query(sql, params), None)

    def value(self, sql: str, params: Sequence[object] = ()) -> Any:
        return next(self.query(sql, params), (None,))[0]

    def values(self, sql: str, params: Sequence[object] = ()) -> Iterator[Any]:
        """As `query`, for a single column."""
        return (value for (value,) in self.query(sql, params))

    def id_among(self, ids: str) -> str:
        """A condition that finds rows by their `id`, given a query for those."""
        return f"id IN ({ids})"

    def for_each(self, outer: str, job_ids: str) -> str:
        """A query for the ids that `job_ids` gives for each row of the table `outer`, to which it refers."""
        return f"SELECT each_job.id FROM {outer} CROSS JOIN jobs AS each_job WHERE each_job.id IN ({job_ids})"

    def look_up(self, select: str, task: int, column: str, texts: Collection[str]) -> Iterator[Row]:
        """A task's rows that have one of these texts in `column`, given `SELECT … FROM` a table with such a key."""
        every = list(texts)
        batches = (every[first : first + _TEXTS_PER_QUERY] for first in range(0, len(every), _TEXTS_PER_QUERY))
        return chain(*[self.query(self._lookup_sql(select, column, len(some)), (*some, task)) for some in batches])

    def _lookup_sql(self, select: str, column: str, count: int) -> str:
        """Its parameters are that many texts, and then the task."""
        return f"{select} WHERE {column} IN ({', '.join('?' * count)}) AND task = ?"

    def upsert(self, table: str, key: Sequence[str], others: Sequence[str], rows: Rows) -> None:
        """Insert the rows, or update those whose key exists. A row holds the key's columns, then the others."""
        assignments = ", ".join(f"{name} = excluded.{name}" for name in others)
        self.insert(table, [*key, *others], rows, f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {assignments}")

    def transaction(self, durable: bool = True, lock_project: bool = False) -> AbstractContextManager[None]:
        """One that is not durable survives any crash but a power cut."""
        return self._transaction(lambda: self.begin(durable, lock_project))

    def snapshot(self) -> AbstractContextManager[None]:
        """For reading only: all its queries see the same moment. Inside a transaction, it adds nothing."""
        return nullcontext() if self._is_in_transaction else self._transaction(self.begin_snapshot)

    @contextmanager
    def _transaction(self, begin: Callable[[], None]) -> Iterator[None]:
        try:
            self._announced, self._is_in_transaction = (), True
            begin()
            yield
            self.commit(" ".join(map(str, self._announced)))
        except BaseException:
            self.rollback()
            raise
        finally:
            self._is_in_transaction = False

    def write(self, durable: bool = True) -> AbstractContextManager[None]:
        """A transaction under the project's lock, so that no other `write` runs beside it."""
        return self.transaction(durable, lock_project=True)

    def counter(self, name: str) -> int:
        return int(self.value("SELECT value FROM counters WHERE name = ?", (name,)))

    def set_counter(self, name: str, value: int) -> None:
        self.run("UPDATE counters SET value = ? WHERE name = ?", (value, name))

    def take_ids(self, counter: str, count: int) -> int:
        """The first of `count` consecutive numbers, none of which is ever given out again. Call it inside `write`."""
        first = self.counter(counter)
        self.set_counter(counter, first + count)
        return first


def id_list(ids: Collection[int]) -> str:
    """The ids as a list for `IN`. They are written out, since the number of parameters is limited."""
    return f"({','.join(map(int.__repr__, ids)) or 'NULL'})"


def has_id(ids: Collection[int]) -> str:
    """A condition on `id`. Many ids with no gap become a range, which takes a quarter of the time of a list."""
    if len(ids) > 100 and (last := max(ids)) - (first := min(ids)) + 1 == len(ids) == len(set(ids)):
        return f"id BETWEEN {first:d} AND {last:d}"
    return f"id IN {id_list(ids)}"
