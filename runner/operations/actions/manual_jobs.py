"""The jobs that someone asks for by hand: `run`, `rerun` and `backfill`."""

import json
import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

from runner.config.inputs import checked_inputs
from runner.engine.command.job_inputs import require_takes_arguments
from runner.model.audit import Action
from runner.model.errors import UserError, WrongUse
from runner.model.host import belongs_on, scope_of
from runner.model.job import BY_HAND, UNFINISHED, Job, JobState, Kind
from runner.model.pipeline import RERUN
from runner.model.run import Run
from runner.model.task import Task, TaskSpec
from runner.model.text import iso
from runner.operations import lookup
from runner.operations.project import Project
from runner.operations.team import audit
from runner.schedule.expressions import ASAP, MANUAL, REBOOT
from runner.schedule.timeline import times_between
from runner.schedule.wallclock import parse_recent_moment
from runner.schedule.zones import parse_zone
from runner.store import hosts
from runner.store.queue import job_records, jobs, pipelines
from runner.store.records import claims, runs

MAX_ARGS_BYTES = 100_000
MAX_BACKFILL_JOBS = 1000

_NEVER_GIVEN_INPUTS = (Kind.SCHEDULE, Kind.CATCHUP, Kind.LOOP)


class Request(NamedTuple):
    """What a new job is given."""

    started_by: str
    payload: str | None = None  # Valid JSON.
    args: Sequence[str] = ()
    scheduled_for: int | None = None


def run(project: Project, task: Task, request: Request, here: bool = False) -> int:
    """Store a job that starts the task now, even if it is paused; on this host if it may. Returns the job's id.

    With `here`, no runner takes it: the caller must start it with an engine of its own.
    """
    job = _new_job(project, task, request)
    if here and not job.host:
        raise UserError(f"{task.spec.name} does not run on this host; leave out --here")
    with project.state.db.transaction():
        (id,) = jobs.add(project.state.db, [job])
        audit.record(project, Action.RUN, {task.id: f"job {id}"})
        if here:
            job_records.hide(project.state.db, id)
    project.state.wake()
    return id


def rerun(project: Project, original: Run, started_by: str) -> tuple[Task, int]:
    """Store a job like that run's, which starts as those of `run` do. Returns its task and id.

    It takes that job's place in its pipeline. But a first job that succeeded starts a new one, with all its steps.
    It has that job's key, and so waits for the key's earlier jobs.
    """
    db, task = project.state.db, lookup.task(project, original.task)
    earlier = job_records.find(db, original.job) if original.job else None
    if earlier is None and original.kind not in _NEVER_GIVEN_INPUTS and not task.spec.listener:
        cause = "its job is no longer kept, so what it was given is unknown"
        raise UserError(f"run {original.id} cannot be repeated: {cause}; use `scriptrunner run {task.spec.name}`")
    request = Request(started_by, scheduled_for=original.scheduled_for)
    if earlier:
        request = Request(started_by, earlier.payload, json.loads(earlier.args or "[]"), earlier.scheduled_for)
    # The first job of a `run` has a host only because the command was typed there.
    is_tied_to_host = earlier and not (earlier.kind in BY_HAND and earlier.pipeline is None)
    host = scope_of(task.spec, runs.host_id(db, original.id)) or (earlier.host if earlier and is_tied_to_host else "")
    job = _new_job(project, task, request, host)._replace(key=earlier.key if earlier else None)
    if earlier is None or (
        earlier.state == JobState.SUCCEEDED and earlier.parent is None and earlier.kind != Kind.AFTER
    ):
        return task, _store(project, [job], Action.RERUN, f"of run {original.id}")[0]
    job = job._replace(parent=earlier.parent, parent_task=earlier.parent_task, pipeline=original.pipeline)
    with db.transaction():
        (id,) = jobs.add(db, [job])
        audit.record(project, Action.RERUN, {task.id: f"job {id}, of run {original.id}"})
        pipelines.look_again(db, [earlier.id], RERUN)
        pipelines.mark_replaced(db, [] if earlier.state in UNFINISHED else [earlier.id])
    project.state.wake()
    return task, id


def backfill_times(project: Project, spec: TaskSpec, first: str, last: str | None) -> list[int]:
    """The times that the task's schedules have had from `first` until `last`, or until now if that is earlier."""
    if not set(spec.timing.schedules) - {MANUAL, REBOOT, ASAP}:
        raise UserError(f"{spec.name} has no schedule to backfill; for one time, use `run {spec.name} --as-of TIME`")
    now = project.state.now()
    start = moment(spec, "from", first, now)
    end = now if last is None else moment(spec, "until", last, now, end_of_day=True)
    if start > min(end, now):
        raise WrongUse(f"from: it is {'in the future' if start > now else 'later than until'}; give an earlier date")
    times = times_between(spec.timing, start - 1, min(end, now), MAX_BACKFILL_JOBS + 1)
    if len(times) > MAX_BACKFILL_JOBS:
        raise WrongUse(f"{spec.name} has more than {MAX_BACKFILL_JOBS:,} times there; choose a shorter span")
    return times


def backfill(project: Project, task: Task, request: Request, times: Sequence[int], dry_run: bool = False) -> list[int]:
    """Store a job for each time. They start in order as workers become free, and none is skipped. Returns their ids."""
    job = _new_job(project, task, request)._replace(kind=Kind.BACKFILL.value)
    if dry_run or not times:
        return []
    first, last = (
        iso(time, parse_zone(task.spec.timing.timezone)).replace(".000", "") for time in (times[0], times[-1])
    )
    new = [job._replace(scheduled_for=time) for time in times]
    return _store(project, new, Action.BACKFILL, f"for {first} to {last}")


def withdraw(project: Project, ids: Collection[int], reason: str) -> None:
    """The jobs will not start, and their runs are stopped. Unlike cancelled jobs, those that ran can be rerun."""
    db = project.state.db
    with db.transaction():
        job_records.withdraw(db, ids)
    with db.transaction():
        running = [(claim.task, claim.run) for claim in claims.every(db) if claim.job in ids]
        claims.ask_to_stop(db, [run for _, run in running], reason)
        audit.record_numbers(project, Action.STOP, "run", running)
    project.state.wake()


def moment(spec: TaskSpec, place: str, text: str, now: int, end_of_day: bool = False) -> int:
    """A date or time that a user gave, in the task's zone."""
    try:
        return parse_recent_moment(text, spec.timing.timezone, now, end_of_day)
    except ValueError as error:
        raise WrongUse(f"{place}: {error}") from None


def _new_job(project: Project, task: Task, request: Request, only_host: str = "") -> Job:
    spec, state = task.spec, project.state
    if task.broken:
        raise UserError(f"{spec.name} cannot start: {task.problems[0]}")
    if spec.listener:
        raise UserError(f"{spec.name} is a listener; run a task that it listens to")
    checked_inputs(spec, request.payload)
    args = _checked_args(spec, request.args)
    having = [host.id for host in hosts.having(state.db, task.id) if belongs_on(spec, host.name)]
    if not having:
        raise UserError(f"no host matches `@host {spec.host}` of {spec.name}; see `scriptrunner hosts`")
    if only_host and only_host not in having:
        raise UserError(f"the host of that run no longer has {spec.name}; see `scriptrunner hosts`")
    now, host = state.now(), only_host or (state.host if state.host in having else "")
    return jobs.new(task.id, Kind.MANUAL, now, now, host=host, **request._asdict() | {"args": args})


def _checked_args(spec: TaskSpec, args: Sequence[str]) -> str | None:
    """As they are stored."""
    if not args:
        return None
    require_takes_arguments(spec)
    try:
        data = os.fsencode(" ".join(args))
    except UnicodeError:
        raise WrongUse("an argument is not valid Unicode; correct it") from None
    if b"\0" in data or len(data) > MAX_ARGS_BYTES:
        raise WrongUse(f"the arguments have a NUL, or more than {MAX_ARGS_BYTES:,} bytes; pass a file's name instead")
    return json.dumps(list(args))


def _store(project: Project, new: Sequence[Job], action: Action, detail: str) -> list[int]:
    with project.state.db.transaction():
        ids = list(jobs.add(project.state.db, new))
        audit.record(project, action, {new[0].task: f"{audit.numbered('job', ids)}, {detail}"})
    project.state.wake()
    return ids
