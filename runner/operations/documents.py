"""Tasks, runs, jobs and hosts as the JSON that the commands and the HTTP API give."""

import json
from collections.abc import Sequence
from typing import Any

from runner.catalog.environment.masking import masked, shown_command, shown_input, task_secrets
from runner.model.input import Input
from runner.model.pause import Pause
from runner.model.run import Run, Worker
from runner.model.task import Problem, TaskSpec
from runner.model.text import iso
from runner.operations.history import run_details
from runner.operations.project import Project
from runner.operations.queue.jobs import JobView
from runner.operations.task_state.status import HostLoad, TaskView, trigger_in_words

Document = dict[str, Any]

_FREE_TEXT_TAGS = ("args", "input", "env", "interpreter")  # Their values may contain secrets.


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
        "inputs": [_input(shown_input(declared, found)) for declared in found.inputs],
    }


def _input(declared: Input) -> Document:
    return declared._asdict() | {"choices": list(declared.choices), "required": declared.is_required}


def pause(found: Pause) -> Document:
    return {
        "scope": found.scope,
        "group": found.group or None,
        "who": found.who or None,
        "reason": found.reason or None,
        "at": _time(found.at or None),
        "until": _time(found.until),
    }


def task(view: TaskView) -> Document:
    return spec(view.task.spec) | {
        "state": view.state,
        "paused": view.stats.paused,
        "pauses": [pause(holding) for holding in view.pauses],
        "outdated": bool(view.outdated),
        "removed": view.task.is_removed,
        "held": view.task.held or None,
        "running": [running.id for running in view.running],
        "progress": next((running.progress for running in view.running if running.progress is not None), None),
        "last_run": view.last and _run(view.last),
        "last_success_at": _time(view.stats.succeeded_at),
        "consecutive_failures": view.stats.streak,
        "next_at": _time(view.next_at),
        "problems": [problem(found) for found in view.task.problems],
    }


def task_details(project: Project, view: TaskView) -> Document:
    """The task's document, with its settings (secrets masked), its workers and why it did or did not run."""
    from runner.catalog.describe import describe
    from runner.engine.command.run_env import worker_id
    from runner.operations import why
    from runner.operations.task_state import warm_start
    from runner.store.dispatch import workers

    found = view.task
    secrets = task_secrets(found.spec, project.settings)
    settings: dict[str, dict[str, str]] = {"settings": {}, "defaults": {}}
    for key, tags in settings.items() if found.good and not found.is_removed else ():
        for tag, value in describe(found.spec, only_defaults=key == "defaults"):
            value = masked(value, secrets) if tag in _FREE_TEXT_TAGS else value
            tags[tag] = f"{tags[tag]}\n{value}" if tag in tags else value
    counters = [worker(worker_id(*key), w) for key, w in workers.of_task(project.state.db, found.id).items()]
    document = task(view)
    document["command"] = shown_command(found.spec, secrets) or document["command"]
    document["warm_start"] = warm_start.summary(project, found) if found.good else None
    return document | settings | {"workers": counters, "why": why.why(project, found)}


def runs(project: Project, found: Sequence[Run]) -> list[Document]:
    """With what each was given and what it gave back, masked."""
    return [
        _run(run)
        | details._asdict()
        | {
            "payload": json.loads(details.payload or "null"),
            "args": json.loads(details.args or "[]"),
            "result": json.loads(details.result or "null"),
        }
        for run, details in zip(found, run_details.shown(project, found), strict=True)
    ]


def _run(found: Run) -> Document:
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
        "pipeline": found.pipeline,
        "worker": found.worker,
        "signal": found.signal,
        "progress": found.progress,
        "catchup": bool(found.catchup and found.started_at),
        "stuck": bool(found.is_stuck),
        "cpu_ms": found.cpu_ms,
        "max_rss": found.max_rss,
    }
    if found.missed_until is not None:
        document |= {"missed": found.missed, "missed_until": _time(found.missed_until), "blocked_by": found.blocked_by}
    return document


def hit(run: Run, offset: int, stream: int, line: str) -> Document:
    """A line of output that a search has found."""
    where = {"run": run.id, "task": run.task, "status": run.status, "started_at": _time(run.started_at)}
    return where | {"stream": "stdout" if stream == 1 else "stderr", "offset": offset, "line": line}


def job(view: JobView) -> Document:
    found = view.job
    return {
        "id": found.id,
        "task": view.task,
        "queue": found.queue,
        "state": found.state,
        "waits_for": view.waits_for or None,
        "name": found.name,
        "key": found.key,
        "priority": found.priority,
        "attempt": found.attempt,
        "run_at": _time(found.run_at),
        "run": found.run,
        "error": found.error,
        "finished_at": _time(view.finished_at),
        "result": json.loads(view.result or "null"),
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


def host(load: HostLoad) -> Document:
    found, seen_at = load.host, _time(load.host.seen_at or None)
    return {"id": found.id, "name": found.name, "alive": load.alive, "seen_at": seen_at, "running": load.running}
