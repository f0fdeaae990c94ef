"""Looks at posted jobs, retries them and cancels them."""

import time
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from runner.catalog.environment.masking import task_secrets
from runner.engine.dispatcher.admission import exception_block, task_block
from runner.model.audit import Action
from runner.model.block_reason import Block, BlockReason
from runner.model.errors import NotFound, UserError
from runner.model.job import LISTED_STATES, Job, JobState, Kind
from runner.model.run import RunDetails
from runner.model.task import Task
from runner.operations.actions import control
from runner.operations.history import run_details
from runner.operations.history.job_masking import JobMask, spec_for_masking
from runner.operations.project import Project
from runner.operations.queue import job_snapshots, job_waits, long_queues
from runner.operations.task_state import status
from runner.operations.team import audit
from runner.store import hosts, tasks
from runner.store.queue import job_records, queues
from runner.store.queue.queues import Position

_ORDER = {JobState.FAILED: 0, JobState.RUNNING: 1, JobState.READY: 2, JobState.DELAYED: 3}
_BLOCK_TEXTS = {
    BlockReason.DELETED: "its task was deleted; it runs if the task returns",
    BlockReason.BROKEN: "its task has a problem",
}
_CANCELLED = "its job was cancelled"  # The reason of a run that is stopped for that.
RETRYABLE = (JobState.FAILED, JobState.DELAYED)
OFF_THE_QUEUE = (JobState.SUCCEEDED, JobState.CANCELLED)
JOBS_PER_TRANSACTION = 10_000


class JobView(NamedTuple):
    job: Job  # With its secrets masked.
    task: str
    waits_for: str  # Set if its task is blocked, or its key or a limit holds it up.
    result: str | None = None  # JSON, masked. Like `finished_at`, it is left out of lists of the queue.
    finished_at: int | None = None


def lanes(
    project: Project, task: int | None = None, queue: str | None = None, state: str | None = None
) -> list[queues.Depth]:
    """Failed jobs first."""
    found = [d for d in queues.depths(project.state.db, task) if queue in (None, d.queue) and state in (None, d.state)]
    return sorted(found, key=lambda depth: _ORDER[JobState(depth.state)])


class PageEnd(NamedTuple):
    """Where a page of jobs ended. It holds even if its last job has left the queue since."""

    state: JobState
    position: Position

    @classmethod
    def at(cls, job: Job) -> "PageEnd":
        return cls(JobState(job.state), Position.of(job))


def listed(
    project: Project, depths: Sequence[queues.Depth], limit: int, after: PageEnd | None = None, text: str = ""
) -> list[JobView]:
    """Failed jobs first, then each state in the order of starting. For a search by users, see job_search.py."""
    found: list[Job] = []
    for state in list(_ORDER)[_ORDER[after.state] if after else 0 :]:
        wanted, start = limit - len(found), after.position if after and after.state == state else None
        front = partial(queues.front, project.state.db, after=start, text=text)
        among = [depth for depth in depths if depth.state == state and wanted]
        if len(among) > wanted:  # Only the lanes with the earliest heads can have any of the earliest jobs.
            heads = sorted((Position.of(job), depth) for depth in among for job in front(depth, 1))
            among = [depth for _, depth in heads[:wanted]]
        found += sorted([job for depth in among for job in front(depth, wanted)], key=Position.of)[:wanted]
    return views(project, found)


def views(project: Project, found: Sequence[Job]) -> list[JobView]:
    return list(map(Viewer(project, found).view, found))


class Viewer:
    """Reads what it takes to show these jobs."""

    def __init__(self, project: Project, found: Sequence[Job]) -> None:
        db, ids, self._now = project.state.db, {job.task for job in found}, project.state.now()
        self._stats, self._present = tasks.stats_by_id(db, ids), tasks.anywhere(db, project.state.host, ids)
        self._down = _hosts_that_are_down(project) if any(job.host for job in found) else {}
        self.limits = job_waits.of_jobs(project, found, self._present)  # By job.
        self.names = {id: self._stats[id].name for id in ids}  # By task, as the masks are.
        self.masks = {id: _mask(project, self.names[id], self._present.get(id)) for id in ids}

    def view(self, job: Job) -> JobView:
        waits_for = self.block(job) or self.limits.get(job.id, "")
        return JobView(self.masks[job.task].job(job), self.names[job.task], waits_for)

    def block(self, job: Job) -> str:
        """Why a waiting job's task or host will not start it when it is due. Empty if they will."""
        if job.state not in job_waits.WAITING:
            return ""
        task, starts_at = self._present.get(job.task), max(job.run_at, self._now)
        block = task_block(task, self._stats[job.task].paused, starts_at) if task else Block(BlockReason.DELETED)
        if task and not block and (excepted := exception_block(task.spec, starts_at)):
            return f"its task has @except {excepted.detail}"
        if not block and job.host in self._down:
            return f"only the host {self._down[job.host]} can run it, and no runner is up there"
        return _BLOCK_TEXTS.get(block.reason, f"its task is {block.reason}") if block else ""


def _hosts_that_are_down(project: Project) -> dict[str, str]:
    """Their names by id, those that were forgotten included."""
    up = {host.id for host, is_up in status.host_states(project) if is_up}
    return {id: name for id, name in hosts.names(project.state.db) if id not in up}


def _mask(project: Project, name: str, task: Task | None) -> JobMask:
    spec = spec_for_masking(project.settings, name, task)
    return JobMask(task_secrets(spec, project.settings), spec.secrets)


def find(project: Project, id: int) -> JobView:
    """A job of any kind, finished or not."""
    return _views_with_outcomes(project, [job_snapshots.record(project, id)])[0]


def finished(project: Project, state: str, task: int | None, queue: str | None, limit: int) -> list[JobView]:
    """The latest posted jobs in one of the states that have left the queue."""
    return _views_with_outcomes(project, job_records.latest_finished(project.state.db, state, task, queue, limit))


def _views_with_outcomes(project: Project, found: Sequence[job_records.Record]) -> list[JobView]:
    plain = views(project, [record.job._replace(error=record.error) for record in found])
    data = [(record.task, RunDetails(record.job.payload, result=record.final_result)) for record in found]
    return [
        view._replace(job=view.job._replace(payload=shown.payload), result=shown.result, finished_at=record.finished_at)
        for view, shown, record in zip(plain, run_details.masked_for(project, data), found, strict=True)
    ]


def one(project: Project, id: int) -> JobView:
    """A job that is on the queue."""
    return views(project, [_posted(project, id)])[0]


def _posted(project: Project, id: int) -> Job:
    job = job_snapshots.record(project, id).job
    if job.kind != Kind.POSTED:
        raise NotFound(f"job {id} is not on the queue, since it was not posted; `scriptrunner stop` ends its run")
    if job.state not in LISTED_STATES:
        raise NotFound(f"job {id} has left the queue: its state is {job.state}")
    if job.state == JobState.FAILED and not queues.has(project.state.db, id):
        raise NotFound(f"job {id} has left the queue, since `rerun` has repeated it; rerun it again, or post a new job")
    return job


def ids_in(project: Project, depths: Sequence[queues.Depth], among: Collection[int] | None = None) -> list[int]:
    db, groups = project.state.db, queues.by_queue(depths).values()
    return [id for group in groups for id in queues.ids(db, *group) if among is None or id in among]


def _batches(chosen: Collection[int]) -> Iterator[list[int]]:
    """A transaction's worth at a time, so that the engine can write in between."""
    ids = sorted(chosen)  # Neighbours share pages.
    for first in range(0, len(ids), JOBS_PER_TRANSACTION):
        time.sleep(0.002 if first else 0)  # A waiting writer tries ten times in that while.
        yield ids[first : first + JOBS_PER_TRANSACTION]


def retry(
    project: Project,
    ids: Collection[int] = (),
    depths: Sequence[queues.Depth] = (),
    among: Collection[int] | None = None,
) -> int:
    """Failed and delayed jobs become ready now. `among` limits those of the lanes. Returns how many."""
    db = project.state.db
    with db.transaction():
        for job in [_posted(project, id) for id in ids]:
            if job.state not in RETRYABLE:
                raise UserError(f"job {job.id} is {job.state}; only a failed or delayed job can be retried")
        chosen, now = set(ids), project.state.now()
        _retry(project, sorted(chosen), now)
    for batch in _batches(ids_in(project, depths, among)):
        with db.transaction():
            _retry(project, batch, now)
        chosen.update(batch)
    project.state.wake()
    return len(chosen)


def _retry(project: Project, ids: list[int], now: int) -> None:
    audit.record_jobs(project, Action.RETRY, ids, RETRYABLE)
    queues.retry(project.state.db, ids, now)


def cancel(
    project: Project,
    ids: Collection[int] = (),
    depths: Sequence[queues.Depth] = (),
    among: Collection[int] | None = None,
) -> int:
    """The jobs leave the queue, and those that are running are stopped. Returns how many."""
    at_once, others = (0, depths) if ids else long_queues.cancel(project, depths, among, _CANCELLED)
    chosen = {_posted(project, id).id for id in ids}.union(ids_in(project, others, among))
    for batch in _batches(chosen):
        control.cancel_jobs(project, set(batch), _CANCELLED)
    project.state.wake()
    return at_once + len(chosen)
