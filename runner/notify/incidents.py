"""Turns observations into news: one alert when a trouble begins, one when it ends, and none while it flaps."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection
from enum import StrEnum
from typing import Any

from runner.catalog.environment.masking import masked
from runner.model.settings import Settings
from runner.model.task import Task
from runner.notify import targets
from runner.notify.alert_masking import secrets_of
from runner.store import alerts
from runner.store.alerts import Alert, Incident, Target
from runner.store.backends.database import Database

RELAPSE_WINDOW_MS = 15 * 60_000  # A trouble that returns within this time is a relapse.
FLAPPING_RELAPSES = 3  # After so many relapses in a row, it is over only once it has stayed away for that time.

AlertData = dict[str, Any]


class IncidentKind(StrEnum):
    FAILED = "failed"
    OVERDUE = "overdue"
    BROKEN = "broken"
    IDLE = "idle"  # It is not meant to run at present. Nobody is told, but @expectEvery counts from its end.


_ENDINGS: dict[str, str] = {
    IncidentKind.FAILED: "recovered",
    IncidentKind.OVERDUE: "recovered",
    IncidentKind.BROKEN: "fixed",
}


def advance(incident: Incident, present: bool, now: int) -> Incident:
    is_recent = abs(now - incident.at) < RELAPSE_WINDOW_MS and incident.kind != IncidentKind.IDLE
    if present and not incident.is_open:
        return incident._replace(is_open=True, at=now, relapses=incident.relapses + 1 if is_recent else 0)
    if not incident.is_open:
        return incident
    if incident.relapses < FLAPPING_RELAPSES:
        return incident if present else incident._replace(is_open=False, at=now)
    if present:
        return incident._replace(at=now)
    return incident if is_recent else incident._replace(is_open=False, at=now, relapses=0)


class Incidents:
    """For one transaction. Nothing is written before `save`."""

    def __init__(self, db: Database, settings: Settings, now: int, tasks: Collection[int] | None = None) -> None:
        self._db, self._settings, self._now = db, settings, now
        self.known = {incident[:3]: incident for incident in alerts.incidents(db, tasks)}
        self.changed: set[tuple[Any, ...]] = set()
        self._news: dict[Target, list[Alert]] = defaultdict(list)
        self._last_told: dict[tuple[int, str], str] = {}

    def get(self, task: int, kind: IncidentKind, file: str = "") -> Incident:
        return self.known.get((task, kind, file)) or Incident(task, kind.value, file)

    def observe(self, old: Incident, present: bool, task: Task | None, facts: Callable[[], AlertData] | None) -> None:
        """Without `facts`, nobody is told."""
        new = advance(old, present, self._now)
        if new != old:
            self.known[new[:3]] = new
            self.changed.add(new[:3])
        if new.is_open == old.is_open or facts is None:
            return
        kind = new.kind if new.is_open else _ENDINGS[new.kind]
        if self._last_told.get((new.task, new.file)) == kind:
            return  # One success ends both a failure and being overdue.
        self._last_told[new.task, new.file] = kind
        spec = task.spec if task else None
        told: AlertData = {
            "task": spec.name if spec else new.file,
            "title": spec.title if spec else "",
            "group": spec.group if spec else "",
            "host": self._settings.host or os.uname().nodename,
            "at": self._now,
            "flapping": new.relapses >= FLAPPING_RELAPSES,
        } | facts()
        secrets = secrets_of(spec, self._settings)
        told |= {name: masked(told[name], secrets) for name in ("title", "reason", "stderr") if name in told}
        audience = targets.notified(spec, self._settings)
        told["audience"] = [target.id for target in audience]
        for target in audience:
            self._news[target].append(Alert(kind, new.task, told))

    def save(self) -> bool:
        """True if there is news."""
        alerts.save_incidents(self._db, [self.known[key] for key in self.changed])
        for target, news in self._news.items():
            alerts.add(self._db, target, news, self._now, targets.TERMS[target.channel].keep)
        return bool(self._news)
