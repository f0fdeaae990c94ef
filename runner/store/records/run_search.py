"""Finds runs by their time and status, newest or costliest first.

An index would slow the recording of every run, so a search reads the table, and takes care to do little for each row.
"""

from collections.abc import Collection
from typing import NamedTuple

from runner.model.run import Run
from runner.store.backends.database import Database, Row, id_list
from runner.store.records import runs

# What each sort goes by. A run for which that is NULL is left out.
SORT_KEYS = {"memory": "max_rss", "cpu": "cpu_ms", "duration": "COALESCE(ended_at, {now:d}) - started_at"}

_RECENT_IDS = 20_000
_MIN_SAMPLE = 2000


class RunFilter(NamedTuple):
    """A period takes in each run that was under way at some moment of it, and each time in it that was skipped."""

    tasks: Collection[int] | None = None  # None: all, even those that were deleted.
    statuses: Collection[str] = ()
    since: int | None = None
    until: int | None = None
    before: int | None = None  # Only the runs that are listed after this one, for the next page.
    pipeline: int | None = None

    @property
    def is_plain(self) -> bool:
        """It chooses by task at most."""
        return not self.statuses and self.since is None and self.until is None and self.pipeline is None

    def conditions(self) -> tuple[list[str], list[object]]:
        """With their parameters. `before` depends on the order, so it is not among them."""
        given = {
            "COALESCE(started_at, scheduled_for, ended_at) <= ?": self.until,
            "(COALESCE(missed_until, ended_at) >= ? OR ended_at IS NULL)": self.since,
            "COALESCE(pipeline, job) = ?": self.pipeline,
        }
        conditions = [condition for condition, value in given.items() if value is not None]
        if self.statuses:
            conditions.append(f"status IN ({', '.join('?' * len(self.statuses))})")
        if self.tasks is not None:  # For several tasks, the table is quicker to read than their index.
            conditions.append(f"{'task' if len(self.tasks) == 1 else 'task + 0'} IN {id_list(self.tasks)}")
        return conditions, [*(value for value in given.values() if value is not None), *map(str, self.statuses)]


def find(db: Database, chosen: RunFilter, limit: int, sort: str | None, now: int) -> list[Run]:
    """Listeners' runs are left out unless they are asked for by task. Of equal runs, the newest comes first."""
    if not sort and chosen.is_plain:
        return runs.latest(db, limit, chosen.tasks, before=chosen.before)
    search = _Search(db, chosen, SORT_KEYS[sort].format(now=now) if sort else "", limit)
    ids = [id for _, id in search.best()]
    by_id = {run.id: run for run in runs.by_ids(db, ids)}
    return [by_id[id] for id in ids if id in by_id]


class _Search:
    """Its rows are a sort key and an id."""

    def __init__(self, db: Database, chosen: RunFilter, key: str, limit: int) -> None:
        self._db, self._key, self._limit = db, key, limit
        self._first, self._last = db.value("SELECT MIN(id) FROM runs") or 0, runs.last_id(db)
        self._conditions, self._params = chosen.conditions()
        self._conditions += [runs.IS_SHOWN, *(["kind <> 'event'"] if chosen.tasks is None else [])]
        if key:
            self._conditions.append(f"{key} IS NOT NULL")
        if chosen.before and key:
            mark = f"(SELECT {key} FROM runs WHERE id = {chosen.before:d})"
            self._conditions.append(f"({key}, id) < ({mark}, {chosen.before:d})")
        elif chosen.before:
            self._conditions.append(f"id < {chosen.before:d}")
            self._last = min(self._last, chosen.before)

    def best(self) -> list[Row]:
        if self._last - self._first < _RECENT_IDS:
            return self._db.all(self._sql(), self._params)
        if not self._key:
            recent = self._db.all(self._sql(f"id > {self._last - _RECENT_IDS:d}"), self._params)
            if len(recent) == self._limit:
                return recent
        return self._db.scan(self._sql(*self._cutoff()), self._params)

    def _cutoff(self) -> list[str]:
        """Sorting a row costs more than reading it. Rows that rank below the best of a sample need no sorting."""
        step = (self._last - self._first) // max(_MIN_SAMPLE, 10 * self._limit)
        if step < 10:
            return []
        sample = self._db.all(self._sql(f"id IN {id_list(range(self._last, self._first, -step))}"), self._params)
        if len(sample) < self._limit:
            return []
        value, id = sample[-1]
        return [f"{self._key} >= {value:d} + CAST(id < {id:d} AS INTEGER)" if self._key else f"id >= {id:d}"]

    def _sql(self, *first: str) -> str:
        # `id + 0` keeps PostgreSQL from going through the whole table by its index, which takes three times as long.
        order = f"{self._key} DESC, id DESC" if self._key else "id + 0 DESC"
        where = " AND ".join([*first, *self._conditions])
        return f"SELECT {self._key or 'id'}, id FROM runs WHERE {where} ORDER BY {order} LIMIT {self._limit:d}"
