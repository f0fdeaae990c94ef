"""Tasks, runs, jobs and hosts as the JSON that the commands and the HTTP API give."""

import json
from typing import Any

from runner.catalog.environment.masking import shown_command
from runner.model.host import Host
from runner.model.run import Run, Worker
from runner.model.task import Problem, TaskSpec
from runner.model.text import iso
from runner.operations.jobs import JobView
from runner.operations.status import TaskView, trigger_in_words

Document = dict[str, Any]


def _time(moment: int | None) -> str | None:
    return None if moment is None else iso(moment)


def problem(found: Problem) -> Document:
    return {"file": found.file, "line": found.line, "message": found.message}


def spec(found: TaskSpec) -> Document:
    source = found.source
    return {
        "name": found.name,
        "title": found.title,
        "description": found.description,
        "group": found.group,
        "schedules": list(found.timing.schedules),
        "timezone": found.timing.timezone,
        "when": trigger_in_words(found),
        "loop": found.is_loop,
        "listener": found.listener,
        "enabled": found.enabled,
        "file": source.file,
        "line": source.line,
        "command": shown_command(found) or source.call or None,
        "user": found.user or None,
    }


def task(view: TaskView) -> Document:
    return spec(view.task.spec) | {
        "state": view.state,
        "paused": view.stats.paused,
        "held": view.task.held or None,
        "running": [running.id for running in view.running],
        "progress": next((running.progress for running in view.running if running.progress is not None), None),
        "last_run": view.last and run(view.last),
        "last_success_at": _time(view.stats.succeeded_at),
        "consecutive_failures": view.stats.streak,
        "next_at": _time(view.next_at),
        "problems": [problem(found) for found in view.task.problems],
    }


def run(found: Run) -> Document:
    document = {
        "id": found.id,
        "task": found.task,
        "status": found.status,
        "exit_code": found.exit_code,
        "attempt": found.attempt,
        "host": found.host,
        "scheduled_for": _time(found.scheduled_for),
        "started_at": _time(found.started_at),
        "ended_at": _time(found.ended_at),
        "reason": found.reason,
        "trigger": found.kind,
        "job": found.job,
        "worker": found.worker,
        "signal": found.signal,
        "progress": found.progress,
    }
    if found.missed_until is not None:
        document |= {"missed": found.missed, "missed_until": _time(found.missed_until), "blocked_by": found.blocked_by}
    return document


def job(view: JobView) -> Document:
    found = view.job
    return {
        "id": found.id,
        "task": view.task,
        "queue": found.queue,
        "state": found.state,
        "waits_for": view.waits_for or None,
        "name": found.name,
        "attempt": found.attempt,
        "run_at": _time(found.run_at),
        "run": found.run,
        "error": found.error,
        "cursor": found.cursor,
        "payload": json.loads(found.payload or "null"),
    }


def worker(id: str, found: Worker) -> Document:
    return {
        "id": id,
        "iterations": found.iterations,
        "errors": found.errors,
        "consecutive_errors": found.consecutive_errors,
        "last_error": found.last_error,
    }


def host(found: Host, alive: bool, running: int) -> Document:
    return {
        "id": found.id,
        "name": found.name,
        "alive": alive,
        "seen_at": _time(found.seen_at or None),
        "running": running,
    }
