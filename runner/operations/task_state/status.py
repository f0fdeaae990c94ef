"""The present state of each task and host, for `list`, `show`, `hosts` and the dashboard."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runner.engine.dispatcher.admission import exception_block, skipping_exception, task_block
from runner.model.block_reason import Block, BlockReason
from runner.model.host import Host, belongs_on
from runner.model.job import Job, Kind
from runner.model.pause import Pause
from runner.model.run import Run
from runner.model.task import Task, TaskSpec, TaskStats
from runner.operations.project import Project
from runner.operations.task_state import outdated_runs
from runner.schedule.durations import format_duration
from runner.schedule.exceptions import end_of_exceptions
from runner.schedule.timeline import exceptions_in_words, in_words, next_time
from runner.store import hosts, schedules, tasks
from runner.store.queue import jobs
from runner.store.records import claims, runs
from runner.store.team import pauses

HOST_TIMEOUT_MS = 10_000
OVERDUE_AFTER_MS = 1000
_MAX_LOOKUPS = 3000  # For more tasks than this, reading all rows is quicker than finding each.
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


def views(project: Project, found: Sequence[Task], has_last: bool = True) -> list[TaskView]:
    """Without `has_last` their last runs are not read, and `last_runs` gives them for the few that are shown."""
    db, now, ids = project.state.db, project.state.now(), [task.id for task in found]
    among = ids if len(ids) <= _MAX_LOOKUPS else None
    with db.snapshot():
        stats_by_id = tasks.stats_by_id(db, among)
        last = last_runs(project, map(stats_by_id.__getitem__, ids)) if has_last else {}
        running, waiting = defaultdict(list), defaultdict(list)
        for run in runs.running(db):
            running[run.task_id].append(run)
        for job in jobs.waiting_outside_lanes(db, ids):
            waiting[job.task].append(job)
    planned = schedules.next_times(db, project.state.host, among)
    is_watched, in_force = project.is_watched, pauses.in_force(db)
    exempt = {id for pause in in_force.wide for id in pause.exempt}
    outdated = outdated_runs.find(project) if running else set()

    def view(task: Task) -> TaskView:
        id, spec = task.id, task.spec
        stats, its_jobs, its_runs = stats_by_id[id], waiting.get(id, ()), running.get(id, ())
        block = task_block(task, stats.paused, max(now, spec.timing.first or 0))
        if task.is_removed:
            block = Block(BlockReason.DELETED)
        next_at, due_since = (None, None) if block else _next_and_due(spec, planned.get(id), its_jobs, now, is_watched)
        state = "running" if its_runs else _state_at_rest(block or exception_block(spec, now), its_jobs, now)
        holding = in_force.holding(id, spec.group) if stats.paused else ()
        is_exempt = id in exempt and any(id in pause.exempt for pause in in_force.over(spec.group))
        old = its_runs and [run for run in its_runs if run.id in outdated]
        return TaskView(
            task, stats, block, state, its_runs, last.get(id), next_at, its_jobs, due_since, holding, is_exempt, old
        )

    return [view(task) for task in found]


def last_runs(project: Project, stats: Iterable[TaskStats]) -> dict[int, Run]:
    """By task."""
    ids = [each.last_run for each in stats if each.last_run]
    return {run.task_id: run for run in runs.by_ids(project.state.db, ids)}


def _next_and_due(
    spec: TaskSpec, planned_at: int | None, waiting: Sequence[Job], now: int, is_watched: bool
) -> tuple[int | None, int | None]:
    """When a task starts next, and when it should have started if it is overdue."""
    timing = spec.timing
    if timing.exceptions:
        planned_at = planned_at and next_time(timing, planned_at - 1)
    next_at = planned_at if is_watched and planned_at and planned_at > now else next_time(timing, now)
    earliest = planned_at
    for job in waiting:
        if start := _start_after_exceptions(job, spec, now) if timing.exceptions else job.run_at:
            next_at, earliest = min(next_at or start, start), min(earliest or start, start)
    return next_at, earliest if earliest and earliest < now - OVERDUE_AFTER_MS else None


def _start_after_exceptions(job: Job, spec: TaskSpec, now: int) -> int | None:
    """None if an exception will have it skipped."""
    if skipping_exception(job, spec):
        return None
    start = max(job.run_at, now)
    return end_of_exceptions(spec.timing, start) if exception_block(spec, start) else job.run_at


def _state_at_rest(block: Block | None, waiting: Sequence[Job], now: int) -> str:
    if block:
        return _STATE_WORDS.get(block.reason, block.reason.value)
    is_overdue = waiting and any(job.run_at < now - OVERDUE_AFTER_MS and job.kind != Kind.LOOP for job in waiting)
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
