"""Decides which ping tells of a run's start or end, and stores it."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from runner.catalog.environment.masking import masked
from runner.model.run import FAILURES, Change, Status
from runner.model.settings import Settings
from runner.notify.alert_masking import secrets_of
from runner.notify.targets import TERMS, Channel, target
from runner.store import alerts
from runner.store.alerts import Alert
from runner.store.backends.database import Database

_KINDS = {"start": "start", "log": "log", "": "result", "fail": "result"}  # Each kind has its own limit in the store.


def note_pings(db: Database, settings: Settings, changes: Sequence[Change], now: int) -> bool:
    """True if there is something to send."""
    keep = TERMS[Channel.PING].keep
    newest: dict[str, list[Alert]] = defaultdict(list)
    counts: Counter[tuple[str, str]] = Counter()
    for change in reversed(changes):
        if (url := change.task.spec.ping) and change.status is not Status.SKIPPED:
            kind = _KINDS[signal := _signal(change)]
            counts[url, kind] += 1
            if counts[url, kind] <= keep:
                facts = {"run": change.claim.run, "signal": signal, "text": _text(change, settings)}
                newest[url].append(Alert(kind, change.task.id, facts))
    for url, pings in newest.items():
        alerts.add(db, target(Channel.PING, url), pings[::-1], now, keep)
    return bool(newest)


def _signal(change: Change) -> str:
    """What is added to the URL. A run without a result is only logged: a success ping would hide undone work."""
    if change.status in FAILURES and not change.will_retry:
        return "fail"
    return {Status.RUNNING: "start", Status.SUCCEEDED: ""}.get(change.status, "log")


def _text(change: Change, settings: Settings) -> str:
    if change.status in (Status.RUNNING, Status.SUCCEEDED):
        return ""
    reason = masked(change.reason, secrets_of(change.task.spec, settings))
    return f"run {change.claim.run} {change.status.replace('_', ' ')}: {reason}"
