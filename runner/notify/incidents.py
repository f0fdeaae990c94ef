"""Tracks incidents: one alert when an incident opens, one when it closes, and none while it flaps."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import StrEnum

from runner.catalog.environment.masking import masked
from runner.model.settings import Settings
from runner.model.task import Task
from runner.notify import targets
from runner.notify.channels.alert_masking import secrets_of
from runner.notify.channels.table import Topic
from runner.store import alerts
from runner.store.alerts import Alert, AlertData, Incident, Target
from runner.store.backends.database import Database

RELAPSE_WINDOW_MS = 15 * 60_000  # An incident that reopens within this time is a relapse.
FLAPPING_RELAPSES = 3  # After this many in a row, it closes only once it has been absent for the whole window.


class IncidentKind(StrEnum):
    FAILED = "failed"
    OVERDUE = "overdue"
    BROKEN = "broken"
    IDLE = "idle"  # The task is held, disabled or expired. It gives no alert; @expectEvery counts from its end.


def advance(incident: Incident, is_present: bool, now: int) -> Incident:
    is_recent = abs(now - incident.at) < RELAPSE_WINDOW_MS and incident.kind != IncidentKind.IDLE
    if is_present and not incident.is_open:
        return incident._replace(is_open=True, at=now, relapses=incident.relapses + 1 if is_recent else 0)
    if not incident.is_open:
        return incident
    if incident.relapses < FLAPPING_RELAPSES:
        return incident if is_present else incident._replace(is_open=False, at=now)
    if is_present:
        return incident._replace(at=now)
    return incident if is_recent else incident._replace(is_open=False, at=now, relapses=0)


class Incidents:
    """For one transaction. Nothing is written before `save`, which needs the tasks' rows to be locked."""

    def __init__(self, db: Database, settings: Settings, now: int, known: Iterable[Incident]) -> None:
        self._db, self._settings, self._now = db, settings, now
        self.known = {incident.key: incident for incident in known}
        self.changed: set[tuple[int, str, str]] = set()
        self._alerts: dict[Target, list[Alert]] = defaultdict(list)
        self._last_kind: dict[tuple[int, str], str] = {}

    def get(self, task: int, kind: IncidentKind, file: str = "") -> Incident:
        return self.known.get((task, kind, file)) or Incident(task, kind.value, file)

    def update(self, old: Incident, is_present: bool) -> Incident:
        """Record whether the incident's cause is present, without an alert."""
        if (new := advance(old, is_present, self._now)) != old:
            self.known[new.key] = new
            self.changed.add(new.key)
        return new

    def observe(self, kind: IncidentKind, about: Task | str, is_present: bool, facts: Callable[[], AlertData]) -> None:
        """Update the incident of a task or a file. If that opens or closes it, make an alert with these facts."""
        old = self.get(0, kind, about) if isinstance(about, str) else self.get(about.id, kind)
        if (new := self.update(old, is_present)).is_open == old.is_open:
            return
        alert_kind = new.kind if new.is_open else "fixed" if kind is IncidentKind.BROKEN else "recovered"
        if self._last_kind.get((new.task, new.file)) == alert_kind:
            return  # One success ends both a failure and being overdue.
        self._last_kind[new.task, new.file] = alert_kind
        self.announce(alert_kind, about, {"flapping": new.relapses >= FLAPPING_RELAPSES} | facts())

    def announce(self, kind: str, about: Task | str, facts: AlertData, also_for: Task | None = None) -> None:
        """Make an alert about a task or a file. It also goes to the addresses of `also_for`."""
        id, spec = (0, None) if isinstance(about, str) else (about.id, about.spec)
        data: AlertData = {
            "task": spec.name if spec else about,
            "title": spec.title if spec else "",
            "group": spec.group if spec else "",
            "host": self._settings.host_name,
            "at": self._now,
        } | facts
        secrets = secrets_of(spec, self._settings)
        data |= {name: masked(data[name], secrets) for name in ("title", "reason", "stderr") if name in data}
        audience = targets.find(Topic.INCIDENTS, spec, self._settings)
        if also_for:
            audience = list(dict.fromkeys(audience + targets.find(Topic.INCIDENTS, also_for.spec, self._settings)))
        data["audience"] = [target.id for target in audience]
        for target in audience:
            self._alerts[target].append(Alert(kind, id, data))

    def save(self) -> bool:
        """True if any alert was stored."""
        alerts.save_incidents(self._db, [self.known[key] for key in self.changed])
        for target, made in self._alerts.items():
            targets.enqueue(self._db, target, made, self._now)
        return bool(self._alerts)
