"""The present state of each task and host, for `list`, `show`, `hosts` and the dashboard."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from runner.engine.dispatcher.admission import exception_block, skipping_exception, task_block
from runner.model.block_reason import Block, BlockReason
from runner.model.host import Host, belongs_on
from runner.model.job import Job, Kind
from runner.model.pause import Pause
from runner.model.run import Run
from runner.model.task import Task, TaskSpec, TaskStats
from runner.operations import outdated_runs
from runner.operations.project import Project
from runner.schedule.durations import format_duration
from runner.schedule.exceptions import end_of_exceptions
from runner.schedule.timeline import exceptions_in_words, in_words, next_time
from runner.store import claims, hosts, jobs, pauses, runs, schedules, tasks

HOST_TIMEOUT_MS = 10_000
OVERDUE_AFTER_MS = 1000
_STATE_WORDS = {BlockReason.BROKEN: "broken", BlockReason.PAST_UNTIL: "expired"}


class TaskView(NamedTuple):
    task: Task
    stats: TaskStats
    block: Block | None  # Why it starts nothing by itself.
    state: str  # running, broken, paused, held, disabled, expired, excepted, waiting or idle.
    running: Sequence[Run]
    last: Run | None  # The latest that ran to an end.
    next_at: int | None
    waiting: Sequence[Job]  # Its jobs that are not running, other than posted ones.
    due_since: int | None  # When it should have started, if it is overdue.
    pauses: Sequence[Pause] = ()  # Those that hold it, its own first.
    is_exempt: bool = False  # It was resumed during a pause of its group, or of all tasks.
    outdated: Sequence[Run] = ()  # Those of `running` that are a loop's, and began before its script was changed.


def views(project: Project, found: Sequence[Task]) -> list[TaskView]:
    db, now, ids = project.state.db, project.state.now(), [task.id for task in found]
    stats_by_id = tasks.stats_by_id(db, ids)
    last = {run.task_id: run for run in runs.by_ids(db, [s.last_run for s in stats_by_id.values() if s.last_run])}
    running, waiting = defaultdict(list), defaultdict(list)
    for run in runs.running(db):
        running[run.task_id].append(run)
    for job in jobs.waiting_outside_lanes(db, ids):
        waiting[job.task].append(job)
    planned = {p.task: p.next_at for p in schedules.of_tasks(db, ids) if p.scope in ("", project.state.host)}
    is_watched, in_force = project.is_watched, pauses.in_force(db)

    outdated = outdated_runs.find(project) if running else set()

    def view(task: Task) -> TaskView:
        stats, its_jobs, planned_at = stats_by_id[task.id], waiting.get(task.id, ()), planned.get(task.id)
        block = task_block(task, stats.paused, max(now, task.spec.timing.first or 0))
        if task.is_removed:
            block = Block(BlockReason.DELETED)
        next_at = due_since = None
        if not block:
            timing, job_times = task.spec.timing, [job.run_at for job in its_jobs]
            if timing.exceptions:
                job_times = list(filter(None, (_start_after_exceptions(job, task.spec, now) for job in its_jobs)))
                planned_at = planned_at and next_time(timing, planned_at - 1)
            is_plan_current = is_watched and planned_at and planned_at > now
            coming = planned_at if is_plan_current else next_time(timing, now)
            next_at = min(filter(None, [*job_times, coming]), default=None)
            due_since = min((t for t in (*job_times, planned_at) if t and t < now - OVERDUE_AFTER_MS), default=None)
        resting = _state_at_rest(block or exception_block(task.spec, now), its_jobs, now)
        state = "running" if task.id in running else resting
        holding = in_force.holding(task.id, task.spec.group) if stats.paused else ()
        is_exempt = any(task.id in pause.exempt for pause in in_force.over(task.spec.group))
        its_runs = running.get(task.id, ()), last.get(task.id)
        old = [run for run in running.get(task.id, ()) if run.id in outdated]
        return TaskView(task, stats, block, state, *its_runs, next_at, its_jobs, due_since, holding, is_exempt, old)

    return [view(task) for task in found]


def _start_after_exceptions(job: Job, spec: TaskSpec, now: int) -> int | None:
    """None if an exception will have it skipped."""
    if skipping_exception(job, spec):
        return None
    start = max(job.run_at, now)
    return end_of_exceptions(spec.timing, start) if exception_block(spec, start) else job.run_at


def _state_at_rest(block: Block | None, waiting: Sequence[Job], now: int) -> str:
    if block:
        return _STATE_WORDS.get(block.reason, block.reason.value)
    is_overdue = any(job.run_at < now - OVERDUE_AFTER_MS and job.kind != Kind.LOOP for job in waiting)
    return "waiting" if is_overdue else "idle"


def trigger_in_words(spec: TaskSpec) -> str:
    """What starts the task."""
    if not spec.source.file:
        return "never again"
    exceptions = "" if spec.timing.schedules else exceptions_in_words(spec.timing)  # A schedule's words have them.
    return ", ".join(filter(None, [_triggers_in_words(spec), exceptions]))


def _triggers_in_words(spec: TaskSpec) -> str:
    if spec.listener:
        return "listener"
    if spec.is_loop:
        copies = f" ×{spec.workers}" if spec.workers > 1 else ""
        sleep = spec.sleep_before + spec.sleep_after
        return f"loop{copies}, " + (f"sleeping {format_duration(sleep)}" if sleep else "without sleep")
    parts = [in_words(spec.timing)] if spec.timing.schedules else []
    for words, joiner, names in (
        ("after {}", " or ", spec.after),
        ("after {}", " and ", spec.needs),
        ("after a failure of {}", " or ", spec.after_failure),
        ("after {} and all that follows", " and ", spec.finally_),
    ):
        if names:
            parts.append(words.format(joiner.join(names)))
    if spec.on_file:
        parts.append(f"each file of {' or '.join(spec.on_file)}")
    if spec.webhook:
        parts.append("webhook")
    if spec.queue is not None:
        parts.append(f"jobs from queue {spec.queue or 'default'}")
    return "; ".join(parts) or "only when run or posted"


def host_states(project: Project) -> list[tuple[Host, bool]]:
    """Each host, and whether a runner is up on it."""
    now, own = project.state.now(), project.state.host
    return [
        (host, project.is_watched if host.id == own else host.seen_at > now - HOST_TIMEOUT_MS and host.free >= 0)
        for host in hosts.every(project.state.db)
    ]


def has_runner(project: Project, spec: TaskSpec) -> bool:
    return any(alive and belongs_on(spec, host.name) for host, alive in host_states(project))


class HostLoad(NamedTuple):
    host: Host
    alive: bool
    running: int


def host_loads(project: Project) -> list[HostLoad]:
    running = Counter(claim.host for claim in claims.every(project.state.db) if claim.started_at is not None)
    return [HostLoad(host, alive, running[host.id]) for host, alive in host_states(project)]
