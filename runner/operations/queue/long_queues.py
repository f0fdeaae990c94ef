"""Cancels whole queues at once, where going through their jobs would take long. See store/queue/cancellations.py."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from runner.model.audit import Action
from runner.operations.actions import control
from runner.operations.project import Project
from runner.operations.team import audit
from runner.store.backends.database import Database
from runner.store.queue import cancellations, jobs, queues
from runner.store.queue.cancellations import TaskQueue
from runner.store.queue.queues import Depth

MIN_JOBS = 50_000  # In all. Fewer are cancelled row by row within a second.
MIN_JOBS_PER_QUEUE = 10  # A shorter queue is not worth closing until the long ones have been cleared.


def cancel(
    project: Project, chosen: Sequence[Depth], among: Collection[int] | None, reason: str
) -> tuple[int, Sequence[Depth]]:
    """`among` limits the lanes' jobs. Returns how many it cancelled, and the lanes that it has left to the caller."""
    db, now = project.state.db, project.state.now()
    if sum(depth.jobs for depth in chosen) < MIN_JOBS or (among is not None and len(among) < MIN_JOBS):
        return 0, chosen
    found, by_task = dict[TaskQueue, list[int]](), defaultdict[int, list[int]](list)
    for (task, queue), depths in _whole_queues(db, chosen).items():
        ids = [id for id in queues.ids(db, *queues.in_every_state(depths)) if among is None or id in among]
        if len(ids) >= MIN_JOBS_PER_QUEUE:
            found[task, queue] = ids
            by_task[task] += ids
    if not found:
        return 0, chosen
    new, first_jobs = cancellations.covering(by_task, now), {queue: min(ids) for queue, ids in found.items()}
    details = {task: audit.numbered("job", ids) for task, ids in by_task.items()}
    with db.transaction():
        cancellations.add(db, new, first_jobs)
        running = set(queues.running_and_cancelled(db))
        jobs.cancel(db, running, even_running=True, at=now)
        audit.record(project, Action.CANCEL, details)
    control.stop_runs_of(project, running, reason)
    return sum(map(len, found.values())), [each for each in chosen if (each.task, each.queue) not in found]


def _whole_queues(db: Database, chosen: Sequence[Depth]) -> dict[TaskQueue, list[Depth]]:
    """Those that have jobs in none but the chosen states."""
    wanted = {(depth.task, depth.queue, depth.state) for depth in chosen}
    tasks = {depth.task for depth in chosen}
    present = queues.by_queue(queues.depths(db, min(tasks) if len(tasks) == 1 else None))
    return {queue: its for queue, its in present.items() if all((*queue, each.state) in wanted for each in its)}
