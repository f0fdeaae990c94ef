"""Each task's position in its schedules. A time gets its job in the transaction that moves the position past it.

That transaction locks the position first, so two hosts cannot both move it.
"""

from collections.abc import Collection, Iterator, Sequence

from runner.model.pause import PausedSpan
from runner.model.task import SchedulePosition
from runner.store.backends.database import Database, id_list
from runner.store.tasks import WAS_EVER_PAUSED

_OURS = "scope IN ('', ?) AND (SELECT good * belongs FROM specs WHERE specs.task = clocks.task AND host = ?) = 1"


def _select(db: Database, where: str, params: Sequence[object] = ()) -> Iterator[SchedulePosition]:
    rows = db.query(f"SELECT task, scope, timing, through, next_at FROM clocks WHERE {where}", params)
    return map(SchedulePosition._make, rows)


def due(db: Database, host: str, after: int, until: int) -> Iterator[SchedulePosition]:
    return _select(db, f"next_at > ? AND next_at <= ? AND {_OURS}", (after, until, host, host))


def take_due(db: Database, host: str, until: int) -> Iterator[SchedulePosition]:
    """Locks them. Those that another transaction has are left out."""
    return _select(db, f"next_at <= ? AND {_OURS} {db.skip_locked}", (until, host, host))


def pauses_of_due(db: Database, until: int) -> Iterator[tuple[int, PausedSpan]]:
    """Each task that is due and was ever paused, with its latest pause."""
    sql = f"""SELECT id, paused_at, pause_ends_at FROM tasks WHERE id IN (SELECT task FROM clocks WHERE next_at <= ?)
        AND {WAS_EVER_PAUSED}"""
    return ((id, PausedSpan(start, end)) for id, start, end in db.query(sql, (until,)))


def take_ahead_of(db: Database, host: str, moment: int) -> Iterator[SchedulePosition]:
    return _select(db, f"through > ? AND {_OURS} {db.for_update}", (moment, host, host))


def of_tasks(db: Database, ids: Collection[int], lock: bool = False) -> list[SchedulePosition]:
    return list(_select(db, f"task IN {id_list(ids)} {db.for_update if lock else ''}"))


def next_times(db: Database, host: str, ids: Collection[int] | None) -> dict[int, int | None]:
    """By task, as they apply on this host. With no ids, of all tasks."""
    among = "" if ids is None else f"AND task IN {id_list(ids)}"
    return dict(db.all(f"SELECT task, next_at FROM clocks WHERE scope IN ('', ?) {among}", (host,)))


def next_after(db: Database, moment: int) -> Iterator[int]:
    """The first time after that moment, if there is one."""
    return db.values("SELECT next_at FROM clocks WHERE next_at > ? ORDER BY next_at LIMIT 1", (moment,))


def save(db: Database, positions: list[SchedulePosition]) -> None:
    db.upsert("clocks", ("task", "scope"), ("timing", "through", "next_at"), positions)


def delete(db: Database, positions: Collection[SchedulePosition]) -> None:
    db.many(
        "DELETE FROM clocks WHERE task = ? AND scope = ?", [(position.task, position.scope) for position in positions]
    )
