"""The audit log. An entry is added in the transaction of what it records."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from runner.model.audit import Action, AuditEntry
from runner.model.task import Task
from runner.store.backends.database import Database, has_id, id_list
from runner.store.codec import decode_problems, decode_spec, encode, encode_problems, encode_spec

MAX_DETAIL_CHARS = 2000
KEPT_PER_ACTION = 1000  # For each task, so that a thousand calls of `run` push out no pause.
KEPT_FOR_MS = 400 * 86_400_000

_COLUMNS = AuditEntry._fields
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM audit"


class Baseline(NamedTuple):
    """What the log last knew of a host's tasks."""

    context: str  # A digest of the settings under which it saw them. Empty until the first change is recorded.
    pending: dict[int, Task | None]  # The tasks that were stored anew since, each as it was before. None: absent.


def add(db: Database, entries: Sequence[AuditEntry]) -> None:
    if rows := [(e.at, e.who, str(e.action), e.task, e.group_name, _cut(e.detail), e.host, e.version) for e in entries]:
        db.insert("audit", _COLUMNS[:-1], rows)


def _cut(detail: str) -> str:
    return detail if len(detail) <= MAX_DETAIL_CHARS else f"{detail[: MAX_DETAIL_CHARS - 1]}…"


def latest(
    db: Database, limit: int, before: int | None, task: int | None = None, groups: Sequence[str] = ()
) -> list[AuditEntry]:
    """Newest first. With a task, only its entries and those about these groups."""
    conditions, params = ["id < ?"], [before or 2**62, *groups]
    if task is not None:
        conditions.append(f"task IN (0, {task:d})")
        conditions.append(f"(task <> 0 OR group_name IN ({', '.join('?' * len(groups)) or 'NULL'}))")
    rows = db.all(f"{_SELECT} WHERE {' AND '.join(conditions)} ORDER BY id DESC LIMIT ?", (*params, limit))
    return list(map(AuditEntry._make, rows))


def changes(db: Database, tasks: Collection[int]) -> list[AuditEntry]:
    """The additions, changes and removals of these tasks, oldest first, without their details."""
    select, actions = _SELECT.replace("detail", "''"), [str(a) for a in (Action.ADD, Action.CHANGE, Action.REMOVE)]
    rows = db.all(f"{select} WHERE task IN {id_list(tasks)} AND action IN (?, ?, ?) ORDER BY id", actions)
    return list(map(AuditEntry._make, rows))


def surplus(db: Database, now: int, keep_for: int) -> list[int]:
    """The ids of the entries that are too old, or have too many newer ones."""
    ranked = "SELECT id, at, ROW_NUMBER() OVER (PARTITION BY task, action ORDER BY id DESC) AS place FROM audit"
    sql = f"SELECT id FROM ({ranked}) AS ranked WHERE place > ? OR at < ?"
    return list(db.values(sql, (KEPT_PER_ACTION, now - max(keep_for, KEPT_FOR_MS))))


def delete(db: Database, ids: Collection[int]) -> None:
    db.run(f"DELETE FROM audit WHERE id IN {id_list(ids)}")


def jobs_in(db: Database, states: Collection[str], ids: Collection[int]) -> dict[int, list[int]]:
    """By task, those of these jobs that are in one of the states, and so are named in an entry."""
    chosen = f"FROM jobs WHERE {has_id(ids)} AND state || '' IN ({', '.join('?' * len(states))})"
    params, by_task = list(map(str, states)), defaultdict(list)
    if len(ids) > 100:  # So many are mostly all of one task, and then need not be read.
        count, task, last_task = db.all(f"SELECT COUNT(*), MIN(task), MAX(task) {chosen}", params)[0]
        if count == len(ids) and task == last_task:
            return {task: sorted(ids)}
    for task, id in db.all(f"SELECT task, id {chosen} ORDER BY id", params) if ids else ():
        by_task[task].append(id)
    return by_task


def baseline(db: Database, host: str) -> Baseline:
    ((context, text),) = db.all("SELECT audit_context, audit_pending FROM hosts WHERE id = ?", (host,))
    pending = {
        int(id): old and Task(int(id), decode_spec(old[0]), decode_problems(old[1]), old[2])
        for id, old in json.loads(text).items()
    }
    return Baseline(context, pending)


def set_baseline(db: Database, host: str, new: Baseline) -> None:
    pending = {
        id: old and (encode_spec(old.spec), encode_problems(old.problems), old.good) for id, old in new.pending.items()
    }
    db.run("UPDATE hosts SET audit_context = ?, audit_pending = ? WHERE id = ?", (new.context, encode(pending), host))
