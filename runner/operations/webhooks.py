"""`@webhook`: finds the task that a secret opens, and makes a job of a delivery."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl

from runner.catalog.environment.variables import run_environment, runner_environment
from runner.model.errors import UserError, WrongUse
from runner.model.job import JobState
from runner.model.post import Post, PostedJob, PostOptions
from runner.model.settings import Settings
from runner.model.task import Task, TaskSpec
from runner.operations import documents
from runner.operations.documents import Document
from runner.operations.posting import enqueue
from runner.operations.project import Project
from runner.operations.team import caller
from runner.store import tasks
from runner.store.queue import job_records
from runner.store.records import runs

# Each stays the same when a delivery is sent again. The first is GitHub's, and the others are GitLab's and common.
_DELIVERY_HEADERS = ("x-github-delivery", "webhook-id", "idempotency-key")


def secret_of(spec: TaskSpec, settings: Settings) -> str:
    """The value of its @webhook variable, as a run would get it. Empty if there is none, or it cannot be read."""
    with suppress(UserError):
        if spec.webhook:
            return run_environment(spec, settings, runner_environment()).get(spec.webhook, "").strip()
    return ""


def opened_by(project: Project, name: str, is_proof_of: Callable[[bytes], bool]) -> Task | None:
    """The task of that name, with or without its extension, if the request proves that it knows the task's secret."""
    db = project.state.db
    ids = {task.id for task in tasks.names(db) if name in (task.name, os.path.splitext(task.name)[0])}
    opened = [
        task
        for task in tasks.anywhere(db, project.state.host, ids).values()
        if task.good and (secret := secret_of(task.spec, project.settings)) and is_proof_of(os.fsencode(secret))
    ]
    if len(opened) > 1:
        raise WrongUse(f"{name} could be {' or '.join(sorted(task.spec.name for task in opened))}; give the full name")
    return opened[0] if opened else None


def deliver(project: Project, task: Task, body: bytes, headers: Mapping[str, str]) -> PostedJob:
    try:
        payload = enqueue.checked_payload(
            _as_json(body.decode("utf-8-sig"), headers.get("content-type", "")), "the body"
        )
    except UnicodeError:
        raise WrongUse("the body is not UTF-8; convert it") from None
    except UserError as error:
        raise WrongUse(str(error)) from None
    return enqueue.post(project, task, [Post(payload, PostOptions(name=_delivery_name(body, headers)))], caller.API)[0]


def _as_json(body: str, content_type: str) -> str:
    """JSON stays as it is, a form becomes an object, and other text becomes a string."""
    media_type = content_type.partition(";")[0].strip().lower()
    if not body.strip():
        return "null"
    if media_type.endswith("json") or body.lstrip()[0] in "{[":  # `curl -d` calls anything a form.
        return body
    if media_type.startswith("multipart/"):
        raise WrongUse("a multipart body is not read; send JSON, or fields with `curl -d NAME=VALUE`")
    if media_type == "application/x-www-form-urlencoded" and "=" in body:
        fields = dict(parse_qsl(body.strip(), keep_blank_values=True, errors="strict"))
        # GitHub's forms hold the JSON in one field.
        return fields["payload"] if fields.keys() == {"payload"} else json.dumps(fields, ensure_ascii=False)
    return json.dumps(body, ensure_ascii=False)


def _delivery_name(body: bytes, headers: Mapping[str, str]) -> str | None:
    """The job's name, which makes a second delivery a duplicate."""
    if id := next(filter(None, map(headers.get, _DELIVERY_HEADERS)), None):
        is_plain = len(id) <= 100 and id.isprintable()
        return f"delivery {id if is_plain else hashlib.sha256(id.encode()).hexdigest()}"
    # GitLab before 17.4 has only this id, which an event shares with the events that it causes.
    if event := headers.get("x-gitlab-event-uuid"):
        return f"delivery {hashlib.sha256(event.encode() + body).hexdigest()}"
    return None


def outcome(project: Project, job: int) -> Document:
    """The job's state, and how its latest run went."""
    found = job_records.find(project.state.db, job)
    run = runs.get(project.state.db, found.run) if found and found.run else None
    shown = documents.runs(project, [run])[0] if run else {}
    keys = {"run": "id", "exit_code": "exit_code", "result": "result", "error": "reason"}
    status = found.state if found else JobState.CANCELLED.value
    return {"status": status} | {key: shown.get(source) for key, source in keys.items()}
