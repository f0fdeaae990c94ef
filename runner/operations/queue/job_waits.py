"""Which key or limit a posted job waits for. It asks `admission`, as the engine does."""

from collections.abc import Mapping, Sequence

from runner.model.job import Job, JobState
from runner.model.slot import Slot
from runner.model.task import Task
from runner.operations.project import Project
from runner.operations.task_state import status, waiting
from runner.store.dispatch import slots
from runner.store.queue import cancellations, keys

WAITING = (JobState.READY, JobState.DELAYED)


def of_jobs(project: Project, found: Sequence[Job], tasks: Mapping[int, Task]) -> dict[int, str]:
    """By job, for those that wait for any. `tasks` has those that are not deleted."""
    db, texts = project.state.db, dict[int, str]()
    keyed = [job.id for job in found if job.key and job.state in WAITING]
    for id, ahead in keys.ahead_of(db, keyed) if keyed else ():
        texts[id] = of_key(ahead)
    if closed := set(cancellations.closed_queues(db)):
        behind = [job.id for job in found if (job.task, job.queue) in closed and job.state in WAITING]
        texts |= dict.fromkeys(behind, "a runner must first clear the cancelled jobs out of its queue")
    ready = [job for job in found if job.state == JobState.READY and job.is_in_lane and job.task in tasks]
    if not ready:
        return texts
    taken, by_lane = list(slots.every(db)), dict[tuple[int, str, str], str]()
    for job in ready:
        if (lane := (job.task, job.queue, job.host)) not in by_lane:
            by_lane[lane] = _of_lane(project, tasks[job.task], job, taken)
        if by_lane[lane]:
            texts.setdefault(job.id, by_lane[lane])
    return texts


def of_key(ahead: keys.Ahead) -> str:
    return f"job {ahead.job}, which has the same key, {'is running' if ahead.is_running else 'comes first'}"


def _of_lane(project: Project, task: Task, job: Job, taken: Sequence[Slot]) -> str:
    if at_rate := waiting.rate_text(project, task):  # It holds even while no runner is up, as between two `tick`s.
        return f"its task is at {at_rate}"
    needed = waiting.block_text(project, task, job, taken) if status.has_runner(project, task.spec) else ""
    return needed and f"it needs {needed}"
