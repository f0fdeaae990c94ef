"""When a task with `@expectEvery` is overdue. Alerts and the dashboard both ask here."""

from runner.model.task import Task, TaskStats
from runner.notify.incidents import IncidentKind
from runner.store import alerts
from runner.store.backends.database import Database


def overdue_at(task: Task, stats: TaskStats, now: int, resumed_at: int = 0) -> int | None:
    """The time from which the task is overdue. None if it has no `@expectEvery`, or is not meant to run at present."""
    spec, timing = task.spec, task.spec.timing
    has_expired = timing.last is not None and now > timing.last
    if not spec.expect_every or stats.paused or task.held or not spec.enabled or has_expired:
        return None
    return max(stats.succeeded_at or 0, stats.first_seen, timing.first or 0, resumed_at) + spec.expect_every


def resume_times(db: Database) -> dict[int, int]:
    """Each task's `resumed_at`: when its last pause ended. The monitor records that for tasks that have alerts."""
    return {each.task: each.at for each in alerts.incidents(db) if each.kind == IncidentKind.IDLE and not each.is_open}
