"""Puts jobs on the queue."""

import json
import math
import re
import time
from collections.abc import Sequence
from typing import NoReturn

from runner.config.values import LABEL
from runner.model.errors import NotFound, UserError, WrongUse
from runner.model.job import DEFAULT_QUEUE, Job, Kind
from runner.model.post import PostedJob, PostRequest, PostResult
from runner.model.task import Task
from runner.operations import lookup
from runner.operations.project import Project, sync_folder
from runner.schedule.durations import parse_duration
from runner.store import jobs

MAX_PAYLOAD_BYTES = 1_000_000
MAX_PAYLOAD_DEPTH = 200
MAX_NAME_LENGTH = 200
_POSTED = Kind.POSTED.value


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text[:20]} is too large a number")
    return number


_decode = json.JSONDecoder(parse_constant=_no_constant, parse_float=_finite).decode


def checked_payload(text: str, place: str = "the payload") -> str:
    """Validate the JSON. It is returned as written, not encoded again, so that no number loses a digit."""
    text = text.strip()
    try:
        if len(text) > MAX_PAYLOAD_BYTES or len(text.encode()) > MAX_PAYLOAD_BYTES:
            raise UserError(f"{place} is larger than 1 MB; store the data elsewhere, and post where it is")
        value = _decode(text)
        if text.count("[") + text.count("{") > MAX_PAYLOAD_DEPTH and _depth(value) > MAX_PAYLOAD_DEPTH:
            raise RecursionError
    except RecursionError:
        raise UserError(f"{place} is nested more than {MAX_PAYLOAD_DEPTH} deep; flatten it") from None
    except UnicodeError:
        raise UserError(f"{place} is not UTF-8; convert it") from None
    except ValueError as error:
        cause = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise UserError(f"""{place} is not valid JSON ({cause}); write it like {{"user": 7}}""") from None
    return text


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, list | dict)]:
        level = [item for box in level for item in (box.values() if isinstance(box, dict) else box)]
        depth += 1
    return depth


def target(project: Project, name: str) -> Task:
    """Look up a task. A script that was only just saved is found too, whether or not a runner is up."""
    deadline = time.monotonic() + 0.5
    watched = None
    while True:
        try:
            return lookup.task(project, name)
        except NotFound:
            if watched is False or time.monotonic() > deadline:
                raise
        if watched := project.is_watched:
            time.sleep(0.05)
        else:
            sync_folder(project)


def post(
    project: Project,
    task: Task,
    payloads: Sequence[str],
    delay: str = "",
    name: str | None = None,
    queue: str | None = None,
) -> list[PostedJob]:
    """Store a job for each checked payload: all of them, durably, or none."""
    state, task_name = project.state, task.spec.name
    new = new_jobs(task, payloads, delay, name, queue, now := state.now())
    with state.db.transaction():
        if name is not None and (first := jobs.reserve_name(state.db, task.id, name, now)) is not None:
            return [PostedJob(first, task_name, True)]
        ids = jobs.add(state.db, new)
        if name is not None:
            ids = iter([id := next(ids)])
            jobs.name_job(state.db, task.id, name, id)
    state.wake()
    return [PostedJob(id, task_name, False) for id in ids]


def new_jobs(
    task: Task, payloads: Sequence[str], delay: str, name: str | None, queue: str | None, now: int
) -> list[Job]:
    """The jobs that a post stands for, not stored yet. Every post is checked against its task's spec here."""
    spec = task.spec
    if spec.listener:
        raise UserError(f"{spec.name} is a listener, and takes no jobs; post to a task")
    if queue is not None and not re.fullmatch(LABEL, queue):
        raise WrongUse("a queue's name is up to 100 letters, digits, dots and dashes")
    if name is not None and not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise WrongUse(f"a job's name is 1 to {MAX_NAME_LENGTH} printable characters")
    if name is not None and len(payloads) != 1:
        raise WrongUse("a name stands for one job; post named jobs one at a time")
    try:
        wait = parse_duration(delay) if delay else 0
    except ValueError as error:
        raise WrongUse(f"delay: {error}") from None
    queue, run_at = queue or spec.queue or DEFAULT_QUEUE, now + wait
    state = jobs.state_at(now, run_at)
    return [Job(0, task.id, _POSTED, state, run_at, now, queue=queue, name=name, payload=text) for text in payloads]


def post_request(project: Project, request: PostRequest, task: Task | None = None) -> PostResult:
    """The request's flags are not used: the caller has chosen the project, and may have looked up the task."""
    task = task or target(project, request.task)
    payloads = [checked_payload(payload) for payload in request.payloads]
    return PostResult(task.spec.name, post(project, task, payloads, request.delay, request.name, request.queue))
