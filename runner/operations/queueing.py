"""Looks at posted jobs, retries them and cancels them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from runner.model.errors import NotFound, Refused
from runner.model.records import Job, JobState, Kind
from runner.operations.site import Site
from runner.store import claims, jobs, queues, tasks

_ORDER = {JobState.FAILED: 0, JobState.RUNNING: 1, JobState.READY: 2, JobState.DELAYED: 3}


class JobView(NamedTuple):
    job: Job
    task: str
    waits_for: str  # Set if its task will not take it as things stand.


def lanes(
    site: Site, task: int | None = None, queue: str | None = None, state: str | None = None
) -> list[queues.Depth]:
    """Failed jobs first."""
    found = [d for d in queues.depths(site.state.db, task) if queue in (None, d.queue) and state in (None, d.state)]
    return sorted(found, key=lambda depth: _ORDER[JobState(depth.state)])


def listed(site: Site, depths: Sequence[queues.Depth], limit: int) -> list[JobView]:
    found: list[Job] = []
    for state in _ORDER:
        wanted = limit - len(found)
        fronts = [job for d in depths if d.state == state and wanted for job in queues.front(site.state.db, d, wanted)]
        found += sorted(fronts, key=lambda job: (job.run_at, job.id))[:wanted]
    return _views(site, found)


def _views(site: Site, found: Sequence[Job]) -> list[JobView]:
    ids = {job.task for job in found}
    standings, present = tasks.standings(site.state.db, ids), tasks.anywhere(site.state.db, site.state.host, ids)

    def obstacle(job: Job) -> str:
        task = present.get(job.task)
        if job.state in (JobState.FAILED, JobState.RUNNING):
            return ""
        if task is None:
            return "its task was deleted; it runs if the task returns"
        if task.broken or not task.spec.enabled:
            return "its task has a problem" if task.broken else "its task is disabled"
        return "its task is paused" if standings[job.task].paused else ""

    return [JobView(job, standings[job.task].name, obstacle(job)) for job in found]


def one(site: Site, id: int) -> JobView:
    return _views(site, [_posted(site, id)])[0]


def _posted(site: Site, id: int) -> Job:
    job = jobs.get(site.state.db, id) if 0 < id < 2**62 else None
    if job is None or job.kind != Kind.POSTED:
        raise NotFound(f"there is no job {id} on the queue; one that is done or cancelled leaves it")
    return job


def retry(site: Site, ids: Collection[int] = (), depths: Sequence[queues.Depth] = ()) -> int:
    """Failed and delayed jobs become ready now. Returns how many."""
    db = site.state.db
    with db.write():
        for job in [_posted(site, id) for id in ids]:
            if job.state not in (JobState.FAILED, JobState.DELAYED):
                raise Refused(f"job {job.id} is {job.state}; only a failed or delayed job can be retried")
        chosen = sorted({*ids, *(id for depth in depths for id in queues.ids(db, depth))})
        queues.retry(db, chosen, site.state.now())
    site.state.wake()
    return len(chosen)


def cancel(site: Site, ids: Collection[int] = (), depths: Sequence[queues.Depth] = ()) -> int:
    """The jobs leave the queue, and those that are running are stopped. Returns how many."""
    db = site.state.db
    with db.write():
        chosen = {_posted(site, id).id for id in ids} | {id for depth in depths for id in queues.ids(db, depth)}
        claims.ask_to_stop(
            db, [claim.run for claim in claims.every(db) if claim.job in chosen], "its job was cancelled"
        )
        jobs.delete(db, chosen)
    site.state.wake()
    return len(chosen)
