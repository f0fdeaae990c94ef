"""What becomes of a job that is due: it starts, is skipped, or waits for something."""

import time
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from runner.engine.dispatcher import admission
from runner.engine.dispatcher.limits import Load
from runner.model.host import EACH_HOST, belongs_on, scope_of
from runner.model.job import Job, JobState, Kind
from runner.model.run import Claim, Status
from runner.model.task import Task
from runner.model.text import counted
from runner.operations import status
from runner.operations.exclusion import watch_lock
from runner.operations.project import Project
from runner.store import hosts, jobs, runs, slots, tasks

_ENGINE_TIMEOUT_S = 2  # An engine takes a job within milliseconds, unless it is stuck.


class Outcome(StrEnum):
    STARTING = "starting"
    WAITING = "waiting"
    SKIPPED = "skipped"


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str | None = None  # Why it was skipped, or what it waits for.


def verdicts(project: Project, requested: Sequence[tuple[Task, int]], after_run: int) -> list[Verdict]:
    """For jobs that were just stored. A start or a skip is the engine's own word, never a forecast."""
    db, deadline = project.state.db, time.monotonic() + _ENGINE_TIMEOUT_S
    found: dict[int, Verdict] = {}
    while undecided := [(task, id) for task, id in requested if id not in found]:
        held = slots.every(db)  # Before the jobs are read, so that none seems to wait for its own run.
        for task, id in undecided:
            job = jobs.get(db, id)
            if run := runs.of_job(db, task.id, id, after_run):
                skipped = run.status == Status.SKIPPED
                found[id] = Verdict(Outcome.SKIPPED, run.reason) if skipped else Verdict(Outcome.STARTING)
            elif job and job.run is not None:  # It is claimed, and its run has no record until it has started.
                found[id] = Verdict(Outcome.STARTING)
            elif job is None:
                found[id] = Verdict(Outcome.SKIPPED, "its task was removed")
            elif obstacle := _obstacle(project, task, job, held):
                found[id] = Verdict(Outcome.WAITING, obstacle)
            elif time.monotonic() > deadline:
                found[id] = Verdict(Outcome.WAITING, _unseen_obstacle(task))
        if len(found) < len(requested):
            time.sleep(0.005)
    return [found[id] for _, id in requested]


def awaited(project: Project, task: Task, job: Job) -> str:
    """What a job that is overdue waits for, as words to follow "waits for"."""
    return _obstacle(project, task, job, slots.every(project.state.db)) or _unseen_obstacle(task)


def _unseen_obstacle(task: Task) -> str:
    if task.spec.source.inline_dependencies:
        return "its inline dependencies to be installed"
    return "the runner to take it; if that lasts, see the runner's log"


def _obstacle(project: Project, task: Task, job: Job, held: Sequence[Claim]) -> str:
    """Nothing if the engine is about to start or skip the job."""
    db, spec = project.state.db, task.spec
    eligible = {id for id, name in hosts.having(db, task.id) if job.host in ("", id) and belongs_on(spec, name)}
    live = [host for host, is_up in status.host_states(project) if is_up and host.id in eligible]
    if not live and not (job.kind == Kind.MANUAL and job.host == project.state.host):  # `run` needs no runner here.
        where = f" on a host that matches @host {spec.host}" if spec.host not in ("", EACH_HOST) else ""
        return f"a runner, since none is up{where or ' on a host that has it'}"

    load = Load(held, project.state.host)
    busy = load.workers(task.id, scope_of(spec, job.host or project.state.host))
    decision = admission.decide_start(job, spec, busy, _job_ahead(project, job))
    if isinstance(decision, admission.Skip):
        return ""
    if isinstance(decision, admission.Replace):
        return f"run {decision.runs[0]} to be stopped, which it replaces"
    if decision is None:
        rivals = [claim for claim in busy.values() if job.worker in (None, claim.worker)]
        return f"run {rivals[0].run} to end" if rivals else "earlier runs that it is catching up on"
    if holder := load.locks.get(spec.lock):
        name = tasks.stats_by_id(db, [holder.task])[holder.task].name
        return f"the lock {spec.lock}, which run {holder.run} of {name} holds"
    limit = watch_lock.published(project.state.folder).max_parallel if project.is_watched else 0
    is_full_here = load.here >= (limit or project.settings.max_parallel)
    if all(is_full_here if host.id == project.state.host else host.free == 0 for host in live) and (
        live or is_full_here
    ):
        under_way = sum(Load(held, host.id).here for host in live) or load.here
        return f"room: {counted(under_way, 'run')} under way, and max_parallel allows no more"
    return ""


def _job_ahead(project: Project, job: Job) -> Job | None:
    """The task's earliest job that waits before this one, as the engine counts them for `@overlap`."""
    for other in jobs.outside_lanes(project.state.db, [job.task]):
        if other.id == job.id:
            break
        if other.state == JobState.READY and (admission.is_occasion(other) or other.kind == Kind.CATCHUP):
            return other
    return None
