"""What becomes of a job that is due: it starts, is skipped, or waits for something."""

import time
from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import takewhile
from typing import NamedTuple

from runner.engine.dispatcher.admission import Replace, Wait, admit, is_skippable
from runner.engine.dispatcher.limits import Load, Pool
from runner.model.block_reason import Block, BlockReason
from runner.model.host import EACH_HOST, belongs_on
from runner.model.job import BY_HAND, Job, JobState
from runner.model.run import Status
from runner.model.slot import Slot
from runner.model.task import Allowance, Rate, Task
from runner.model.text import counted
from runner.operations.exclusion import watch_lock
from runner.operations.project import Project
from runner.operations.task_state import status
from runner.schedule.durations import span
from runner.schedule.rates import format_rate
from runner.store import hosts, tasks
from runner.store.dispatch import slots
from runner.store.queue import jobs, rates, ready
from runner.store.records import runs

_ENGINE_TIMEOUT_S = 2  # An engine takes a job within milliseconds, unless it is stuck.


class StartState(StrEnum):
    STARTING = "starting"
    WAITING = "waiting"
    SKIPPED = "skipped"


class Verdict(NamedTuple):
    outcome: StartState
    reason: str | None = None  # Why it was skipped, or what it waits for.


def verdicts(project: Project, requested: Sequence[tuple[Task, int]], after_run: int) -> list[Verdict]:
    """For jobs that were just stored. It waits until the engine has recorded a start or a skip."""
    db, deadline = project.state.db, time.monotonic() + _ENGINE_TIMEOUT_S
    found: dict[int, Verdict] = {}
    while undecided := [(task, id) for task, id in requested if id not in found]:
        taken = list(slots.every(db))  # Before the jobs are read, so that none seems to wait for its own run.
        for task, id in undecided:
            job = jobs.get(db, id)
            if run := runs.of_job(db, task.id, id, after_run):
                skipped = run.status == Status.SKIPPED
                found[id] = Verdict(StartState.SKIPPED, run.reason) if skipped else Verdict(StartState.STARTING)
            elif job and job.run is not None:  # It is claimed, but has not started yet.
                found[id] = Verdict(StartState.STARTING)
            elif job is None:
                found[id] = Verdict(StartState.SKIPPED, "its task was removed")
            elif text := block_text(project, task, job, taken):
                found[id] = Verdict(StartState.WAITING, text)
            elif time.monotonic() > deadline:
                found[id] = Verdict(StartState.WAITING, _likely_cause(task))
        if len(found) < len(requested):
            time.sleep(0.005)
    return [found[id] for _, id in requested]


def awaited(project: Project, task: Task, job: Job) -> str:
    """What a job that is overdue waits for, as words to follow "waits for"."""
    return block_text(project, task, job, list(slots.every(project.state.db))) or _likely_cause(task)


def _likely_cause(task: Task) -> str:
    if task.spec.source.inline_dependencies:
        return "its inline dependencies to be installed"
    return "the runner to take it; if that lasts, see the runner's log"


def block_text(project: Project, task: Task, job: Job, taken: Sequence[Slot]) -> str:
    """Empty if the engine is about to start or skip the job. It asks `admission`, as the engine does."""
    state, spec = project.state, task.spec
    eligible = {id for id, name in hosts.having(state.db, task.id) if job.host in ("", id) and belongs_on(spec, name)}
    live = [host for host, is_up in status.host_states(project) if is_up and host.id in eligible]
    if not live and not (job.kind in BY_HAND and job.host == state.host):  # `run` needs no runner here.
        where = f" on a host that matches @host {spec.host}" if spec.host not in ("", EACH_HOST) else ""
        return f"a runner, since none is up{where or ' on a host that has it'}"

    published = watch_lock.published(state.folder).max_parallel if project.is_watched else 0
    settings = project.settings._replace(max_parallel=published or project.settings.max_parallel)
    silent = {host.id: host.name for host, is_up in status.host_states(project) if not is_up and host.id != state.host}
    rates_left = {task.id: _allowance(project, task.id, spec.rate)} if spec.rate else {}
    loads = {
        id: Load(taken, id, settings, silent, allowances=rates_left)
        for id in [host.id for host in live] or [state.host]
    }
    under_way = sum(settings.max_parallel - load.room_here for load in loads.values())
    for host in live:
        if host.id != state.host:  # Its max_parallel may differ from ours.
            loads[host.id].room_here = host.free
    load = max(loads.values(), key=lambda load: load.room_here)
    load.key_ahead = ready.waiting_for_keys(state.db, [job])
    match admit(job, task, load, state.now(), earlier=_earlier_kind(project, job) if is_skippable(job) else None):
        case Replace(runs=running):
            return f"run {running[0]} to be stopped, which it replaces"
        case Wait(Block(BlockReason.MAX_PARALLEL)):
            return f"room: {counted(under_way, 'run')} under way, and max_parallel allows no more"
        case Wait(Block(BlockReason.LOCK, lock)):
            holder = load.holders[Pool(BlockReason.LOCK, lock)][0]
            name = tasks.stats_by_id(state.db, [holder.task])[holder.task].name
            return f"the lock {lock}, which run {holder.run} of {name} holds{_if_silent(holder.run, taken, silent)}"
        case Wait(Block(BlockReason.RATE)):
            return rate_text(project, task)
        case Wait(Block(BlockReason.QUEUE_LIMIT, queue)):
            return f"room in the queue {queue}, whose limit is {load.queue_limits[queue]}"
        case Wait(Block(BlockReason.KEY, ahead)):
            return f"{ahead}, which has the same key"
        case Wait(Block(BlockReason.CATCHING_UP)):
            return "earlier runs that it is catching up on"
        case Wait(Block(BlockReason.WORKERS | BlockReason.OVERLAP, run=run)):
            return f"run {run} to end{_if_silent(run, taken, silent)}"
        case Wait(block):
            return f"its turn ({block})"
    return ""


def rate_text(project: Project, task: Task) -> str:
    """Empty unless the task is at its rate."""
    if not (rate := task.spec.rate) or (left := _allowance(project, task.id, rate)).starts:
        return ""
    return f"its @rate {format_rate(rate)}, which allows a start in {span(left.next_at - project.state.now())}"


def _allowance(project: Project, task: int, rate: Rate) -> Allowance:
    return next(rates.allowance(project.state.db, task, rate, project.state.now(), 1))


def _if_silent(run: int | None, taken: Sequence[Slot], silent: Mapping[str, str]) -> str:
    name = next((silent[slot.host] for slot in taken if slot.run == run and slot.host in silent), None)
    return f" (its host {name} is down; if that is for good, use `scriptrunner hosts forget {name}`)" if name else ""


def _earlier_kind(project: Project, job: Job) -> str | None:
    """The kind of the task's oldest job that waits before this one, as the dispatcher counts them for `@overlap`."""
    before = takewhile(lambda other: other.id != job.id, jobs.outside_lanes(project.state.db, [job.task]))
    return next((other.kind for other in before if other.state == JobState.READY and is_skippable(other)), None)
