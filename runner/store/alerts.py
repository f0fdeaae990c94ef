"""Alerts that wait to be sent, the targets that they wait for, and the incidents that they report."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from runner.store.backends.database import Database, id_list

AlertData = dict[str, Any]  # Stored as JSON.


class Target(NamedTuple):
    """Where alerts go. One process at a time leases it, so that its alerts are sent in order, and once."""

    id: str
    channel: str
    address: str
    host: str = ""  # The only host that may send to it, if any.
    first_at: int | None = None  # When its oldest waiting alert was stored. None: nothing waits.
    last_at: int | None = None
    failures: int = 0  # In a row.
    retry_at: int = 0
    spent_until: int = 0  # For the rate limit: the time at which a full burst is allowed again.
    holder: str = ""  # Who has the lease.
    held_until: int = 0


class Alert(NamedTuple):
    """One item that waits for one target: a change in an incident, a ping or a mail."""

    kind: str
    task: int  # 0: it is about no task.
    facts: AlertData
    id: int = 0
    created_at: int = 0
    refusals: int = 0  # How often sending it has failed.


class Incident(NamedTuple):
    """The latest incident of one kind for a task, or for a file if `task` is 0."""

    task: int
    kind: str
    file: str = ""
    is_open: bool = False
    at: int = 0  # When it was last seen, or if it is over, when it ended.
    relapses: int = 0

    @property
    def key(self) -> tuple[int, str, str]:
        return self.task, self.kind, self.file


_TARGETS = f"SELECT {', '.join(Target._fields)} FROM alert_targets"


def add(db: Database, target: Target, alerts: Sequence[Alert], now: int, keep: int) -> None:
    """Of each kind, only the newest `keep` stay."""
    db.run(
        f"""INSERT INTO alert_targets VALUES ({", ".join("?" * len(target))}) ON CONFLICT (id) DO UPDATE
        SET first_at = COALESCE(alert_targets.first_at, excluded.first_at), last_at = excluded.last_at""",
        target._replace(first_at=now, last_at=now),
    )
    rows = [(target.id, alert.kind, alert.task, now, json.dumps(alert.facts)) for alert in alerts]
    db.insert("alerts", ("target", "kind", "task", "created_at", "facts"), rows)
    db.many(
        """DELETE FROM alerts WHERE target = ? AND kind = ? AND id <=
        (SELECT id FROM alerts WHERE target = ? AND kind = ? ORDER BY id DESC LIMIT 1 OFFSET ?)""",
        [(target.id, kind, target.id, kind, keep) for kind in {alert.kind for alert in alerts}],
    )


def waiting_for(db: Database, target: str, limit: int) -> list[Alert]:
    """Oldest first."""
    rows = db.all(
        f"SELECT {', '.join(Alert._fields)} FROM alerts WHERE target = ? ORDER BY id LIMIT ?", (target, limit)
    )
    return [Alert(kind, task, json.loads(facts), id, at, refusals) for kind, task, facts, id, at, refusals in rows]


def delete(db: Database, ids: Collection[int]) -> None:
    db.all(f"DELETE FROM alerts WHERE id IN {id_list(ids)}")


def count_refusal(db: Database, ids: Collection[int]) -> None:
    db.all(f"UPDATE alerts SET refusals = refusals + 1 WHERE id IN {id_list(ids)}")


def expire(db: Database, target: str, before: int) -> int:
    """Returns how many were deleted."""
    ids = [id for (id,) in db.all("SELECT id FROM alerts WHERE target = ? AND created_at < ?", (target, before))]
    delete(db, ids)
    return len(ids)


def targets_with_work(db: Database, host: str) -> list[Target]:
    rows = db.all(f"{_TARGETS} WHERE first_at IS NOT NULL AND host IN ('', ?) ORDER BY failures, first_at", (host,))
    return list(map(Target._make, rows))


def leased_by(db: Database, holder: str) -> list[Target]:
    return list(map(Target._make, db.all(f"{_TARGETS} WHERE holder = ?", (holder,))))


def lease(db: Database, targets: Collection[Target], holder: str, until: int) -> None:
    db.many(
        "UPDATE alert_targets SET holder = ?, held_until = ? WHERE id = ?",
        [(holder, until, target.id) for target in targets],
    )


def release(db: Database, target: Target) -> None:
    """End the lease and save the retry and rate state, unless someone else has the lease by now."""
    # This waits for a transaction that is adding alerts, so that the next statement sees them.
    db.run(f"SELECT 1 FROM alert_targets WHERE id = ? {db.for_update}", (target.id,))
    db.run(
        """UPDATE alert_targets SET holder = '', held_until = 0, failures = ?, retry_at = ?, spent_until = ?,
        first_at = (SELECT MIN(created_at) FROM alerts WHERE target = ?) WHERE id = ? AND holder = ?""",
        (target.failures, target.retry_at, target.spent_until, target.id, target.id, target.holder),
    )


def forget_idle_targets(db: Database, now: int) -> None:
    db.all("DELETE FROM alert_targets WHERE first_at IS NULL AND spent_until <= ?", (now,))


def incidents(db: Database, tasks: Collection[int] | None = None) -> Iterator[Incident]:
    where = "" if tasks is None else f"WHERE task IN {id_list(tasks)}"
    rows = db.query(f"SELECT {', '.join(Incident._fields)} FROM incidents {where}")
    return (Incident(task, kind, file, bool(is_open), at, relapses) for task, kind, file, is_open, at, relapses in rows)


def save_incidents(db: Database, changed: Collection[Incident]) -> None:
    rows = [(*incident.key, int(incident.is_open), incident.at, incident.relapses) for incident in changed]
    db.upsert("incidents", ("task", "kind", "file"), ("is_open", "at", "relapses"), rows)
