"""Decides which changes of runs are reported, and stores those alerts. There is one rule for each topic."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from runner.catalog.environment.masking import masked, shown_command
from runner.model.run import FAILURES, Change, Claim, Status
from runner.model.settings import Settings
from runner.model.task import Task, TaskSpec
from runner.notify import targets
from runner.notify.channels.alert_masking import secrets_of
from runner.notify.channels.table import CHANNELS, Topic
from runner.notify.incidents import IncidentKind, Incidents
from runner.store import alerts, hosts
from runner.store.alerts import Alert, AlertData, Target
from runner.store.backends.database import Database
from runner.store.records import output

_PING_KINDS = {"start": "start", "log": "log", "": "result", "fail": "result"}  # `max_waiting` applies to each kind.


class Notifier:
    """For the transaction that records runs of these tasks. Making it only queues its queries."""

    def __init__(self, db: Database, settings: Settings, tasks: Mapping[int, Task], ending: Sequence[Claim]) -> None:
        self._db, self._settings = db, settings
        self._tasks = {
            topic: {id for id, task in tasks.items() if targets.exist(topic, task.spec, settings)} for topic in Topic
        }
        watched = self._tasks[Topic.INCIDENTS]
        self._incidents = alerts.incidents(db, watched) if watched else iter(())
        self._hosts = hosts.names(db) if watched else iter(())
        self._with_output = output.written_by(db, [c.run for c in ending if c.task in self._tasks[Topic.OUTPUT]])

    def note(self, changes: Sequence[Change], locked: Collection[int], wrote: Collection[int], now: int) -> bool:
        """True if there is something to send.

        Only the incidents of `locked` tasks are changed. `wrote` has the runs whose output this transaction stores.
        """

        def about(ids: Collection[int]) -> list[Change]:
            return [change for change in changes if change.task.id in ids] if ids else []

        db, settings = self._db, self._settings
        stored = self._note_incidents(about(self._tasks[Topic.INCIDENTS].intersection(locked)), now)
        stored |= _note_pings(db, settings, about(self._tasks[Topic.RUNS]), now)
        with_output = {*self._with_output, *wrote}
        mailed = [change for change in about(self._tasks[Topic.OUTPUT]) if change.claim.run in with_output]
        return _note_output(db, settings, mailed, now) or stored

    def _note_incidents(self, changes: Sequence[Change], now: int) -> bool:
        incidents, host_names = Incidents(self._db, self._settings, now, self._incidents), dict(self._hosts)
        with_incident = {incident.task for incident in incidents.known.values() if incident.is_open}
        for change in changes:
            task, facts = change.task, partial(_facts, change, host_names)
            if change.status is Status.SUCCEEDED and task.id in with_incident:
                for kind in (IncidentKind.FAILED, IncidentKind.OVERDUE):
                    incidents.observe(kind, task, False, facts)
            # Only a job's last attempt can alert, since a retry may still succeed.
            elif change.streak >= task.spec.alert_after and _is_final_failure(change):
                incidents.observe(IncidentKind.FAILED, task, True, facts)
                with_incident.add(task.id)
        return incidents.save()


def _is_final_failure(change: Change) -> bool:
    return change.status in FAILURES and not change.will_retry


def _facts(change: Change, host_names: Mapping[str, str]) -> AlertData:
    facts: AlertData = {"at": change.at, "run": change.claim.run, "status": change.status, "duration": change.duration}
    # Not always this host: a lost run is recorded by another one.
    facts["host"] = host_names.get(change.claim.host, change.claim.host)
    if change.status in FAILURES:
        stderr = json.loads(change.worker.last_error_json or "{}").get("stderr_tail") or ""
        facts |= {"reason": change.reason, "exit_code": change.exit_code, "failures": change.streak, "stderr": stderr}
    return facts


def _note_pings(db: Database, settings: Settings, changes: Sequence[Change], now: int) -> bool:
    """Builds only the newest pings, since the store would drop the others at once."""
    specs = {change.task.id: change.task.spec for change in changes}
    targets_of = {id: targets.find(Topic.RUNS, spec, settings) for id, spec in specs.items()}
    newest: dict[Target, list[Alert]] = defaultdict(list)
    counts: Counter[tuple[str, str]] = Counter()
    for change in reversed(changes):
        for target in () if change.status is Status.SKIPPED else targets_of[change.task.id]:
            kind = _PING_KINDS[signal := _ping_signal(change)]
            counts[target.id, kind] += 1
            if counts[target.id, kind] <= CHANNELS[target.channel].max_waiting:
                facts = {"run": change.claim.run, "signal": signal, "text": _ping_text(change, settings)}
                newest[target].append(Alert(kind, change.task.id, facts))
    for target, pings in sorted(newest.items()):  # In one order on all hosts, since this locks the target.
        targets.enqueue(db, target, pings[::-1], now)
    return bool(newest)


def _ping_signal(change: Change) -> str:
    """What is appended to the URL. A run without a result is only logged: a success ping would hide undone work."""
    if _is_final_failure(change):
        return "fail"
    return {Status.RUNNING: "start", Status.SUCCEEDED: ""}.get(change.status, "log")


def _ping_text(change: Change, settings: Settings) -> str:
    if change.status in (Status.RUNNING, Status.SUCCEEDED):
        return ""
    reason = masked(change.reason, secrets_of(change.task.spec, settings))
    return f"run {change.claim.run} {change.status.replace('_', ' ')}: {reason}"


def _note_output(db: Database, settings: Settings, changes: Sequence[Change], now: int) -> bool:
    stored = False
    for change in changes:
        spec, claim = change.task.spec, change.claim
        if spec.source.mails_only_failures and change.status not in FAILURES:
            continue
        if change.status is not Status.RUNNING:
            mail = Alert("mail", change.task.id, mail_facts(spec, settings) | {"run": claim.run})
            for target in targets.find(Topic.OUTPUT, spec, settings, claim.host):
                targets.enqueue(db, target, [mail], now)
            stored = True
    return stored


def mail_facts(spec: TaskSpec, settings: Settings) -> AlertData:
    variables = dict(spec.source.variables)
    return {
        "command": shown_command(spec, secrets_of(spec, settings)),
        "user": spec.user,
        "from": variables.get("MAILFROM", "").strip(),
        "content_type": variables.get("CONTENT_TYPE", "").strip(),
    }
