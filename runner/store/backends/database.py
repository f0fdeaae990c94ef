"""What the rest of the store needs from a database."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

Row = tuple[Any, ...]


class Database(ABC):
    """One connection, for one thread. Statements take `?` parameters; faults raise StoreUnavailable."""

    dialect: str  # Names its folder in store/migrations.
    place: str  # Names the database in messages. Never holds a password.
    shared: bool  # Other hosts may be using it.
    lock_timeout_s = 30.0  # How long a write waits for other writers.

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
    def run_migration(self, script: str) -> None:
        """Run the statements of a .sql file, inside the current transaction."""

    def shrink(self) -> bool:
        """Hand some free space back to the disk, unless the server does so itself. True if there is more."""
        return False

    @abstractmethod
    def sync(self) -> None:
        """Flush to disk the transactions that were written with `durable=False`."""

    @abstractmethod
    def notify(self, sender: str) -> None:
        """Wake the engines that use this database. The one named `sender` ignores it."""

    def notifications(self) -> Iterator[str]:
        """Yield the sender of each `notify`, and "" every second so that the caller can stop.

        Only a shared database has any. With the others, `notify` writes to the engines' wake-up pipes.
        """
        return iter(())

    def load(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Insert whole rows, in bulk."""
        self.many(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def upsert(self, table: str, key: Sequence[str], others: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        """Insert the rows, or update those whose key exists. A row holds the key's columns, then the others."""
        columns = [*key, *others]
        insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        assignments = ", ".join(f"{name} = excluded.{name}" for name in others)
        self.many(f"{insert} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {assignments}", rows)

    def clock_offset(self) -> int:
        """How many milliseconds the database's clock is ahead of this machine's."""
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
    """The ids as a list for `IN`. They are written out, since the number of parameters is limited."""
    return f"({','.join(f'{id:d}' for id in ids) or 'NULL'})"
