"""What the rest of the store needs from a database."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

Row = tuple[Any, ...]


class Database(ABC):
    """One connection, for one thread. Statements take `?` parameters; faults raise StoreUnavailable."""

    place: str  # Names the database in messages. Never holds a password.
    shared: bool  # Other hosts may be using it.
    patience = 30.0  # Seconds that a write waits for its turn.

    @abstractmethod
    def all(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        """Run any statement, and return its rows."""

    @abstractmethod
    def many(self, sql: str, rows: Sequence[Sequence[object]]) -> None: ...

    @abstractmethod
    def begin(self, durable: bool) -> None: ...

    @abstractmethod
    def rollback(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def define(self, statement: str) -> None:
        """Run a schema statement that is written for SQLite."""

    @abstractmethod
    def shrink(self) -> bool:
        """Hand some free space back to the disk. True if there is more."""

    @abstractmethod
    def sync(self) -> None:
        """Make the transactions durable that were not."""

    def load(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Insert whole rows, in bulk."""
        self.many(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def clock_offset(self) -> int:
        """The database's clock less this machine's."""
        return 0

    def one(self, sql: str, params: Sequence[object] = ()) -> Row | None:
        rows = self.all(sql, params)
        return rows[0] if rows else None

    def value(self, sql: str, params: Sequence[object] = ()) -> Any:
        rows = self.all(sql, params)
        return rows[0][0] if rows else None

    @contextmanager
    def write(self, durable: bool = True) -> Iterator[None]:
        """A transaction. One that is not durable survives any crash but a power cut."""
        self.begin(durable)
        try:
            yield
            self.all("COMMIT")
        except BaseException:
            self.rollback()
            raise

    def counter(self, name: str) -> int:
        return int(self.value("SELECT value FROM counters WHERE name = ?", (name,)))

    def set_counter(self, name: str, value: int) -> None:
        self.all("UPDATE counters SET value = ? WHERE name = ?", (value, name))

    def take_ids(self, counter: str, count: int) -> int:
        """The first of `count` consecutive ids, none of which is ever given out again."""
        first = self.counter(counter)
        self.set_counter(counter, first + count)
        return first


def id_list(ids: Collection[int]) -> str:
    """Ids as SQL text, since a statement takes only so many parameters."""
    return f"({','.join(f'{id:d}' for id in ids) or 'NULL'})"
