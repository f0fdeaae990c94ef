"""Puts jobs on the queue."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from itertools import chain

from runner.config.inputs import checked_inputs, payload_with
from runner.config.values import LABEL
from runner.model.errors import NotFound, UserError, WrongUse
from runner.model.job import DEFAULT_QUEUE, Job, Kind
from runner.model.json_text import MAX_JSON_BYTES, InvalidJson, checked_json
from runner.model.post import PostedJob, PostRequest, PostResult
from runner.model.task import Task
from runner.operations import lookup
from runner.operations.project import RUN_STATE, Project, sync_folder
from runner.schedule.durations import parse_duration
from runner.store import jobs, pipelines
from runner.store.pipelines import Parent

MAX_NAME_LENGTH = 200
_POSTED = Kind.POSTED.value


def checked_payload(text: str, place: str = "the payload") -> str:
    """Validate the JSON. It is returned as written, not encoded again, so that no number loses a digit."""
    text = text.strip()
    if len(text) > MAX_JSON_BYTES or len(text.encode(errors="replace")) > MAX_JSON_BYTES:
        raise UserError(f"{place} is larger than 1 MB; store the data elsewhere, and post where it is")
    try:
        return checked_json(text)
    except InvalidJson as error:
        raise UserError(f"{place} {error.cause}; {error.fix}") from None


def with_inputs(task: Task, payload: str | None, inputs: Mapping[str, str]) -> str | None:
    """The checked payload, with the NAME=VALUE words of a command line as further keys."""
    payload = payload if payload is None else checked_payload(payload)
    if inputs and not task.good:
        raise UserError(f"the inputs of {task.spec.name} are unknown: {task.problems[0]}")
    return checked_payload(payload_with(task.spec, payload, inputs)) if inputs else payload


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
    started_by: str | None = None,
    parent: Parent | None = None,
) -> list[PostedJob]:
    """Store a job for each checked payload: all of them, durably, or none. They are all in one pipeline."""
    state, task_name = project.state, task.spec.name
    new = new_jobs(task, payloads, delay, name, queue, now := state.now(), started_by, parent)
    with state.db.transaction():
        if name is not None and (first := jobs.reserve_name(state.db, task.id, name, now)) is not None:
            return [PostedJob(first, task_name, True)]
        ids = jobs.add(state.db, new if parent else new[:1])
        if name is not None or (len(new) > 1 and not parent):
            first = next(ids)
            ids = chain([first], jobs.add(state.db, [job._replace(pipeline=first) for job in new[1:]]))
            if name is not None:
                jobs.name_job(state.db, task.id, name, first)
    state.wake()
    return [PostedJob(id, task_name, False) for id in ids]


def new_jobs(
    task: Task,
    payloads: Sequence[str],
    delay: str,
    name: str | None,
    queue: str | None,
    now: int,
    started_by: str | None,
    parent: Parent | None,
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
    for number, payload in enumerate(payloads if spec.inputs and task.good else (), 1):
        try:
            checked_inputs(spec, payload)
        except WrongUse as error:
            raise WrongUse(f"payload {number}: {error}. Nothing was posted." if len(payloads) > 1 else error) from None
    queue, run_at = queue or spec.queue or DEFAULT_QUEUE, now + wait
    state = jobs.state_at(now, run_at)
    job = Job(0, task.id, _POSTED, state, run_at, now, queue=queue, name=name, started_by=started_by)
    if parent:
        job = job._replace(parent=parent.job, pipeline=parent.pipeline, parent_task=parent.task)
    return [job._replace(payload=text) for text in payloads]


def parent_of(project: Project, request: PostRequest) -> Parent | None:
    """The job whose run is posting, if it is one of this state's."""
    ids = [int(text) for text in request.from_run if isinstance(text, str) and text.isdecimal() and len(text) < 18]
    folder = project.state.folder
    if len(ids) != 2 or os.path.realpath(os.environ.get(RUN_STATE, folder)) != os.path.realpath(folder):
        return None
    return pipelines.parent(project.state.db, *ids)


def post_request(
    project: Project, request: PostRequest, started_by: str | None = None, task: Task | None = None
) -> PostResult:
    """The request's flags are not used: the caller has chosen the project, and may have looked up the task."""
    task = task or target(project, request.task)
    options = request.delay, request.name, request.queue, started_by, parent_of(project, request)
    return PostResult(task.spec.name, post(project, task, payloads_of(request, task), *options))


def payloads_of(request: PostRequest, task: Task) -> list[str]:
    """Checked, and as they will be stored."""
    return [with_inputs(task, payload, request.inputs) or "null" for payload in request.payloads]
