"""How tasks stand now: what `list`, `show` and the dashboard tell."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from runner.engine.dispatcher.admission import standstill
from runner.model.host import Host, belongs_on
from runner.model.job import Job, JobState, Kind
from runner.model.run import Run
from runner.model.task import Task, TaskSpec, TaskStats
from runner.operations.project import Project
from runner.schedule.durations import format_duration
from runner.schedule.timeline import in_words, next_time
from runner.store import hosts, jobs, runs, schedules, tasks

_ALIVE = 10_000


class TaskView(NamedTuple):
    task: Task
    stats: TaskStats
    state: str  # running, broken, paused, held, disabled, expired, waiting or idle.
    running: Sequence[Run]
    last: Run | None  # The latest that ran to an end.
    next_at: int | None
    waiting: Sequence[Job]  # Its jobs that are not running, other than posted ones.
    due_since: int | None  # When it should have started, if it is overdue.


def views(project: Project, found: Sequence[Task]) -> list[TaskView]:
    db, now, ids = project.state.db, project.state.now(), [task.id for task in found]
    stats_by_id = tasks.stats_by_id(db, ids)
    last = {run.task_id: run for run in runs.by_ids(db, [s.last_run for s in stats_by_id.values() if s.last_run])}
    running, waiting = defaultdict(list), defaultdict(list)
    for run in runs.running(db):
        running[run.task_id].append(run)
    for job in jobs.outside_lanes(db, ids):
        if job.state != JobState.RUNNING:
            waiting[job.task].append(job)
    planned = {
        clock.task: clock.next_at for clock in schedules.of_tasks(db, ids) if clock.scope in ("", project.state.host)
    }
    watched = project.is_watched
    result = []
    for task in found:
        id, stats = task.id, stats_by_id[task.id]
        obstacle = standstill(task, stats.paused, max(now, task.spec.timing.first or 0))
        clock = planned.get(id)
        times = [job.run_at for job in waiting.get(id, ())] + ([clock] if clock else [])
        overdue = [time for time in times if time < now - 1000] if not obstacle else []
        if not watched or not clock or clock <= now:
            times = [job.run_at for job in waiting.get(id, ())] + [next_time(task.spec.timing, now) or 0]
        next_at = None if obstacle else min(filter(None, times), default=None)
        blocked = any(job.run_at < now - 1000 and job.kind != Kind.LOOP for job in waiting.get(id, ()))
        state = "running" if id in running else _state(obstacle, blocked)
        result.append(
            TaskView(
                task,
                stats,
                state,
                running.get(id, ()),
                last.get(id),
                next_at,
                waiting.get(id, ()),
                min(overdue, default=None),
            )
        )
    return result


def _state(obstacle: str, blocked: bool) -> str:
    word = obstacle.partition(":")[0]
    return {"": "waiting" if blocked else "idle", "problem": "broken", "past its @until": "expired"}.get(word, word)


def trigger_in_words(spec: TaskSpec) -> str:
    """What starts the task."""
    if spec.listener:
        return "listener"
    if spec.is_loop:
        copies = f" ×{spec.workers}" if spec.workers > 1 else ""
        rest = spec.sleep_before + spec.sleep_after
        return f"loop{copies}, " + (f"resting {format_duration(rest)}" if rest else "without rest")
    parts = [in_words(spec.timing)] if spec.timing.schedules else []
    if spec.after:
        parts.append(f"after {' or '.join(spec.after)}")
    if spec.queue is not None:
        parts.append(f"jobs from queue {spec.queue or 'default'}")
    return "; ".join(parts)


def host_states(project: Project) -> list[tuple[Host, bool]]:
    """Each host, and whether a runner is up on it."""
    now, own = project.state.now(), project.state.host
    return [
        (host, project.is_watched if host.id == own else host.seen_at > now - _ALIVE and host.free >= 0)
        for host in hosts.every(project.state.db)
    ]


def has_runner(project: Project, spec: TaskSpec) -> bool:
    return any(alive and belongs_on(spec, host.name) for host, alive in host_states(project))
