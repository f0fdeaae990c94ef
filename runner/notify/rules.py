"""Decides which changes are worth telling someone, and stores those alerts."""

import json
from collections.abc import Sequence
from functools import partial

from runner.catalog.environment.masking import shown_command
from runner.model.run import FAILURES, Change, Status
from runner.model.settings import Settings
from runner.model.task import TaskSpec
from runner.notify.alert_masking import secrets_of
from runner.notify.incidents import AlertData, IncidentKind, Incidents
from runner.notify.ping_rules import note_pings
from runner.notify.targets import TERMS, Channel, mail_to, target
from runner.store import alerts, runs
from runner.store.alerts import Alert
from runner.store.backends.database import Database


def note_changes(db: Database, settings: Settings, changes: Sequence[Change], now: int) -> bool:
    """Call it in the transaction that records the changes. True if there is something to send."""
    specs = {change.task.id: change.task.spec for change in changes}
    stored = False
    if notifying := {id for id, spec in specs.items() if spec.notify or settings.notify}:
        stored |= _note_incidents(db, settings, changes, notifying, now)
    if any(spec.ping for spec in specs.values()):
        stored |= note_pings(db, settings, changes, now)
    if any(map(mail_to, specs.values())):
        stored |= _note_mail(db, settings, changes, now)
    return stored


def _note_incidents(db: Database, settings: Settings, changes: Sequence[Change], tasks: set[int], now: int) -> bool:
    incidents = Incidents(db, settings, now, tasks)
    troubled = {incident.task for incident in incidents.known.values() if incident.is_open}
    for change in changes:
        task = change.task
        if change.status is Status.SUCCEEDED and task.id in troubled:
            for kind in (IncidentKind.FAILED, IncidentKind.OVERDUE):
                incidents.observe(incidents.get(task.id, kind), False, task, partial(_facts, db, change))
        # A retry is there so that nobody need be woken: only the last attempt can alert.
        elif change.streak >= task.spec.alert_after and _is_final_failure(change) and task.id in tasks:
            incidents.observe(incidents.get(task.id, IncidentKind.FAILED), True, task, partial(_facts, db, change))
            troubled.add(task.id)
    return incidents.save()


def _is_final_failure(change: Change) -> bool:
    return change.status in FAILURES and not change.will_retry


def _facts(db: Database, change: Change) -> AlertData:
    facts: AlertData = {"at": change.at, "run": change.claim.run, "status": change.status, "duration": change.duration}
    if run := runs.get(db, change.claim.run):
        facts["host"] = run.host  # A lost run is recorded by another.
    if change.status in FAILURES:
        stderr = json.loads(change.worker.last_error_json or "{}").get("stderr_tail") or ""
        facts |= {"reason": change.reason, "exit_code": change.exit_code, "failures": change.streak, "stderr": stderr}
    return facts


def _note_mail(db: Database, settings: Settings, changes: Sequence[Change], now: int) -> bool:
    stored = False
    for change in changes:
        spec, claim = change.task.spec, change.claim
        if spec.source.mails_only_failures and change.status not in FAILURES:
            continue
        if change.status is not Status.RUNNING and (to := mail_to(spec)) and alerts.has_output(db, claim.run):
            # An address such as `root` means something else on each host.
            mailbox = target(Channel.MAIL, to, "" if settings.smtp else claim.host)
            mail = Alert("mail", change.task.id, mail_facts(spec, settings) | {"run": claim.run})
            alerts.add(db, mailbox, [mail], now, TERMS[Channel.MAIL].keep)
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
