"""Each task's position in its schedules. A time gets its job in the transaction that moves the position past it."""

from collections.abc import Collection, Sequence

from runner.model.task import SchedulePosition
from runner.store.backends.database import Database, id_list

_OURS = "scope IN ('', ?) AND EXISTS (SELECT 1 FROM specs WHERE specs.task = clocks.task AND host = ?)"


def _select(db: Database, where: str, params: Sequence[object] = ()) -> list[SchedulePosition]:
    rows = db.all(f"SELECT task, scope, timing, through, next_at FROM clocks WHERE {where}", params)
    return list(map(SchedulePosition._make, rows))


def due(db: Database, host: str, after: int, until: int) -> list[SchedulePosition]:
    return _select(db, f"next_at > ? AND next_at <= ? AND {_OURS}", (after, until, host, host))


def ahead_of(db: Database, host: str, moment: int) -> list[SchedulePosition]:
    return _select(db, f"through > ? AND {_OURS}", (moment, host, host))


def of_tasks(db: Database, ids: Collection[int]) -> list[SchedulePosition]:
    return _select(db, f"task IN {id_list(ids)}")


def next_after(db: Database, moment: int) -> int | None:
    found: int | None = db.value("SELECT MIN(next_at) FROM clocks WHERE next_at > ?", (moment,))
    return found


def save(db: Database, positions: list[SchedulePosition]) -> None:
    db.upsert("clocks", ("task", "scope"), ("timing", "through", "next_at"), positions)


def delete(db: Database, positions: Collection[SchedulePosition]) -> None:
    db.many(
        "DELETE FROM clocks WHERE task = ? AND scope = ?", [(position.task, position.scope) for position in positions]
    )
