"""Pauses. Change them only under the project's lock, so that no task arrives unseen, and then call `sum_up`."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence

from runner.model.pause import Pause, Pauses, Scope, end_of
from runner.store import tasks
from runner.store.backends.database import Database, id_list

_COLUMNS = ("scope", "task", "group_name", "who", "reason", "at", "ends_at", "exempt")


def in_force(db: Database) -> Pauses:
    rows = db.all(f"SELECT id, {', '.join(_COLUMNS)} FROM pauses ORDER BY id")
    every = (
        Pause(Scope(scope), task, group, who, reason, at, until, frozenset(json.loads(exempt)), id)
        for id, scope, task, group, who, reason, at, until, exempt in rows
    )
    return Pauses(every, db.now())


def add(db: Database, pauses: Sequence[Pause]) -> None:
    if pauses:
        rows = [(p.scope.value, p.task, p.group, p.who, p.reason, p.at, p.until, "[]") for p in pauses]
        db.insert("pauses", _COLUMNS, rows)


def delete(db: Database, pauses: Collection[Pause]) -> None:
    """Those that have ended by themselves go too."""
    db.run(f"DELETE FROM pauses WHERE id IN {id_list([pause.id for pause in pauses])} OR ends_at <= ?", (db.now(),))


def exempt(db: Database, pause: Pause, ids: Collection[int]) -> None:
    db.run("UPDATE pauses SET exempt = ? WHERE id = ?", (json.dumps(sorted(pause.exempt.union(ids))), pause.id))


def sum_up(db: Database, host: str, ids: Collection[int]) -> None:
    """Store with each of these tasks whether any pause holds it, and until when."""
    if not ids:
        return
    pauses, were_paused = in_force(db), tasks.paused_among(db, ids)
    if not pauses.wide:
        ids = [id for id in ids if id in were_paused or pauses.of_task(id)]  # For the others, nothing changes.
    spans = tasks.paused_spans(db, ids)
    present = tasks.anywhere(db, host, ids) if any(pause.group for pause in pauses.wide) else {}
    changes: defaultdict[tuple[bool, int | None], list[int]] = defaultdict(list)
    for id in ids:
        holding = pauses.holding(id, present[id].spec.group if id in present else "")
        if bool(holding) != (id in were_paused) or (holding and id in spans and end_of(holding) != spans[id].end):
            changes[bool(holding), end_of(holding)].append(id)
    for (paused, until), changed in changes.items():
        tasks.set_paused(db, changed, paused, until)


def pause_new(db: Database, ids: Collection[int]) -> None:
    """For `start_paused`."""
    now = db.now()
    add(db, [Pause(Scope.NEW, id, at=now) for id in ids])


def apply_start_paused(db: Database, host: str, paused: bool) -> None:
    """A runner's `start_paused` decides for new tasks, not that of a command that happened to see them first."""
    if new := list(db.values("SELECT id FROM tasks WHERE is_new = 1 AND id IN (SELECT task FROM specs)")):
        db.run(f"DELETE FROM pauses WHERE scope = ? AND task IN {id_list(new)}", (Scope.NEW.value,))
        pause_new(db, new if paused else ())
        mark_decided(db, new)
        sum_up(db, host, new)


def mark_decided(db: Database, ids: Collection[int]) -> None:
    """`start_paused` no longer applies to these tasks."""
    db.run(f"UPDATE tasks SET is_new = 0 WHERE is_new = 1 AND id IN {id_list(ids)}")
