"""Decides which pings tell of a run's start and end, and stores them.

Healthchecks marks a check as down when a start stays open for its grace time, and only a result closes one. A run that
is stopped or inactive has no result, so for a task that is not failing it sends a success in its place. The task then
sends no starts until a run has a real result. So at most one such success follows each real one, and a task that no
longer does its work is still missed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runner.catalog.masking import masked
from runner.model.records import FAILURES, Change, Status
from runner.model.settings import Settings
from runner.notify.incidents import Trouble
from runner.notify.masking import secrets_of
from runner.notify.targets import TERMS, Channel, target
from runner.store import alerts, tasks
from runner.store.alerts import Alert, Incident
from runner.store.database import Database

_KINDS = {"start": "start", "log": "log", "": "result", "fail": "result"}  # Each kind has its own limit in the store.


class _Ping(NamedTuple):
    change: Change
    signal: str  # What is added to the URL. Empty for a success.
    has_run_id: bool = True  # A success without one closes any run's start.


def note_pings(db: Database, settings: Settings, changes: Sequence[Change], now: int) -> bool:
    """True if there is something to send."""
    changes = [change for change in changes if change.task.spec.ping]
    keep = TERMS[Channel.PING].keep
    newest: dict[str, list[Alert]] = defaultdict(list)
    counts: Counter[tuple[str, str]] = Counter()
    for ping in reversed(_decide(db, changes, now)):
        url, kind = ping.change.task.spec.ping, _KINDS[ping.signal]
        counts[url, kind] += 1
        if counts[url, kind] <= keep:
            run = ping.change.claim.run if ping.has_run_id else None
            facts = {"run": run, "signal": ping.signal, "text": _text(ping, settings)}
            newest[url].append(Alert(kind, ping.change.task.id, facts))
    for url, pings in newest.items():
        alerts.add(db, target(Channel.PING, url), pings[::-1], now, keep)
    return bool(newest)


def _decide(db: Database, changes: Sequence[Change], now: int) -> list[_Ping]:
    known = alerts.incidents(db, {change.task.id for change in changes})
    before = {incident.task for incident in known if incident.kind == Trouble.INTERRUPTED and incident.is_open}
    interrupted = set(before)
    pings: list[_Ping] = []
    for change in changes:
        pings += _pings(db, change, interrupted)
    flips = [Incident(task, Trouble.INTERRUPTED.value, "", task in interrupted, now) for task in before ^ interrupted]
    if flips:
        alerts.save_incidents(db, flips)
    return pings


def _pings(db: Database, change: Change, interrupted: set[int]) -> Iterator[_Ping]:
    """It keeps `interrupted` up to date."""
    task, status = change.task.id, change.status
    if status is Status.RUNNING:
        if task not in interrupted:
            yield _Ping(change, "start")
    elif status is Status.SUCCEEDED or (status in FAILURES and not change.will_retry):
        yield _Ping(change, "" if status is Status.SUCCEEDED else "fail", has_run_id=task not in interrupted)
        interrupted.discard(task)
    elif status in FAILURES:
        yield _Ping(change, "log")  # The retry's result closes the start.
    else:
        if status is Status.STOPPED:
            yield _Ping(change, "log")
        if change.claim.started_at is not None and task not in interrupted:
            interrupted.add(task)
            # The change of an inactive run does not carry the number of failures.
            if not (change.streak if status is Status.STOPPED else tasks.standings(db, [task])[task].streak):
                yield _Ping(change, "", has_run_id=False)


def _text(ping: _Ping, settings: Settings) -> str:
    change = ping.change
    if change.status in (Status.RUNNING, Status.SUCCEEDED):
        return ""
    reason = masked(change.reason, secrets_of(change.task.spec, settings))
    text = f"run {change.claim.run} {change.status.replace('_', ' ')}: {reason}"
    return text if ping.signal else f"{text} (this ping only closes its start)"
