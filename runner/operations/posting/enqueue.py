"""Puts jobs on the queue."""

import os
import time
from collections.abc import Mapping, Sequence

from runner.config.inputs import checked_inputs, payload_with
from runner.model.errors import NotFound, UserError, WrongUse
from runner.model.job import DEFAULT_QUEUE, Job, Kind
from runner.model.json_text import MAX_JSON_BYTES, InvalidJson, checked_json, is_surely_within_limits
from runner.model.post import NO_OPTIONS, RUN_STATE, Post, PostedJob, PostOptions, PostRequest, PostResult
from runner.model.task import Task
from runner.operations import lookup
from runner.operations.posting import post_options, post_storage
from runner.operations.project import Project, sync_folder
from runner.store.queue import jobs, pipelines
from runner.store.queue.pipelines import Parent

_POSTED = Kind.POSTED.value
_PAYLOAD = Job._fields.index("payload")  # `_replace` takes three times as long as slicing.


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
    posts: Sequence[Post],
    started_by: str | None = None,
    parent: Parent | None = None,
    receipt: str | None = None,
) -> list[PostedJob]:
    """Store a job for each post, whose payload has been checked: all of them, durably, or none."""
    state = project.state
    new = new_jobs(task, posts, now := state.now(), started_by, parent)
    posted = post_storage.store(state.db, task, new, now, receipt)
    if any(job.replaces for job in new):
        post_storage.cancel_replaced(state.db, task.id)
    state.wake()
    return posted


def new_jobs(task: Task, posts: Sequence[Post], now: int, started_by: str | None, parent: Parent | None) -> list[Job]:
    """The jobs that the posts stand for, not stored yet. Every post is checked against its task's spec here."""
    spec = task.spec
    if spec.listener:
        raise UserError(f"{spec.name} is a listener, and takes no jobs; post to a task")
    new: list[Job] = []
    names, last_options = set(), None
    try:
        for payload, options in posts:
            if options is last_options:  # The jobs of a bulk post often share theirs.
                job = Job._make((*new[-1][:_PAYLOAD], payload, *new[-1][_PAYLOAD + 1 :]))
            else:
                job, last_options = _job_for(task, payload, options, now, started_by, parent), options
            if spec.inputs and task.good:
                checked_inputs(spec, payload)
            if job.name in names:
                raise WrongUse("a name stands for one job; give each job its own, or post named jobs one at a time")
            if job.name:
                names.add(job.name)
            new.append(job)
    except WrongUse as error:
        raise _about_payload(error, len(new), posts) from None
    return new


def _job_for(
    task: Task, payload: str, options: PostOptions, now: int, started_by: str | None, parent: Parent | None
) -> Job:
    run_at = now
    if options is not NO_OPTIONS:
        post_options.check(options)
        run_at = post_options.due_time(options, task.spec, now)
    job = Job(
        0,
        task.id,
        _POSTED,
        jobs.state_at(now, run_at),
        run_at,
        now,
        queue=options.queue or task.spec.queue or DEFAULT_QUEUE,
        name=options.name,
        payload=payload,
        started_by=started_by,
        priority=task.spec.priority if options.priority is None else options.priority,
        key=options.key,
        replaces=options.replace,
    )
    return job._replace(parent=parent.job, pipeline=parent.pipeline, parent_task=parent.task) if parent else job


def parent_of(project: Project, request: PostRequest) -> Parent | None:
    """The job whose run is posting, if it is one of this state's."""
    ids = [int(text) for text in request.from_run if isinstance(text, str) and text.isdecimal() and len(text) < 18]
    folder = project.state.folder
    if len(ids) != 2 or os.path.realpath(os.environ.get(RUN_STATE, folder)) != os.path.realpath(folder):
        return None
    return pipelines.parent(project.state.db, *ids)


def post_request(
    project: Project,
    request: PostRequest,
    started_by: str | None = None,
    task: Task | None = None,
    is_encoded: bool = False,
) -> PostResult:
    """The request's flags are not used: the caller has chosen the project, and may have looked up the task."""
    task = task or target(project, request.task)
    posts, parent = checked_posts(request, task, is_encoded), parent_of(project, request)
    if request.is_pending:
        now = project.state.now()
        return post_storage.prepare(project.state.db, task, new_jobs(task, posts, now, started_by, parent), now)
    return PostResult(task.spec.name, post(project, task, posts, started_by, parent, request.receipt))


def checked_posts(request: PostRequest, task: Task, is_encoded: bool) -> list[Post]:
    """With their payloads checked, and as they will be stored. `is_encoded` says that `runner.post` wrote the JSON."""
    posts: list[Post] = []
    try:
        for each in request.posts:
            if not (is_encoded and is_surely_within_limits(each.payload)):
                each = Post(with_inputs(task, each.payload, request.inputs) or "null", each.options)
            posts.append(each)
    except UserError as error:
        raise _about_payload(error, len(posts), request.posts) from None
    return posts


def _about_payload(error: UserError, index: int, posts: Sequence[Post]) -> UserError:
    return type(error)(f"payload {index + 1}: {error}. Nothing was posted.") if len(posts) > 1 else error
