"""Stores the jobs of one post, leaving out those whose name is taken."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from runner.model.errors import StoreUnavailable, UserError
from runner.model.job import Job
from runner.model.post import PostedJob, PostResult
from runner.model.task import Task
from runner.store.backends.database import Database
from runner.store.dispatch import replacements
from runner.store.queue import job_names, jobs, pending_posts
from runner.store.queue.job_names import Holder


def store(db: Database, task: Task, new: Sequence[Job], now: int, receipt: str | None = None) -> list[PostedJob]:
    """All of them, durably, or none. A lone job's post may have a `receipt`: repeating it gives the same job."""
    receipts = [job_names.receipt_name(receipt)] if receipt else []
    names = [job.name for job in new if job.name] + receipts
    with db.transaction():
        job_names.lock(db, task.id, names)
        holders = job_names.holders(db, task.id, names)
        if receipts and (earlier := holders.get(receipts[0])) and earlier.job:
            return [PostedJob(earlier.job, task.spec.name, False)]
        duplicates = _duplicates(new, holders, now)
        ids = _add_as_one_pipeline(db, _to_store(new, duplicates))
        if names:  # Otherwise the ids are read later, which on PostgreSQL saves a round trip.
            posted = _posted(task, new, duplicates, ids)
            taken = {
                job.name: made.id for job, made in zip(new, posted, strict=True) if job.name and not made.duplicate
            }
            job_names.assign(db, task.id, taken, now + job_names.LIFETIME_MS)
            if receipts and not duplicates:
                job_names.assign(db, task.id, {receipts[0]: posted[0].id}, now + job_names.RECEIPT_LIFETIME_MS)
            return posted
    return _posted(task, new, duplicates, ids)


def prepare(db: Database, task: Task, new: Sequence[Job], now: int) -> PostResult:
    """Stores nothing. The result has the statements with which the caller's own transaction stores the jobs."""
    if not db.shared:
        raise UserError(
            f"the queue is in SQLite ({db.place}), which cannot join the connection's transaction, so nothing was "
            "posted; leave `connection` out and post after the commit, as with Django's transaction.on_commit, or name "
            "the application's database in the `database` setting"
        )
    holders = job_names.holders(db, task.id, [job.name for job in new if job.name])
    duplicates = _duplicates(new, holders, now)
    fresh = _to_store(new, duplicates)
    reservation = pending_posts.reserve(db, len(fresh))
    numbered = [job._replace(id=id) for job, id in zip(fresh, reservation.ids, strict=True)]
    numbered[1:] = [job._replace(pipeline=job.pipeline or numbered[0].id) for job in numbered[1:]]
    pending = pending_posts.statements(db, reservation, numbered, {name: held.job for name, held in holders.items()})
    return PostResult(task.spec.name, _posted(task, new, duplicates, iter(reservation.ids)), pending)


def _duplicates(new: Sequence[Job], holders: Mapping[str, Holder], now: int) -> dict[str | None, int]:
    """The names that are taken, each with its job."""
    return {
        job.name: holder.job
        for job in new
        if job.name and (holder := holders.get(job.name)) and holder.keeps_name(now, job.key if job.replaces else None)
    }


def _to_store(new: Sequence[Job], duplicates: Mapping[str | None, int]) -> list[Job]:
    """Only the first job that replaces a key does so, or it would be cancelled by the others of its own post."""
    fresh, replaced = [job for job in new if job.name not in duplicates], set()
    for index, job in enumerate(fresh):
        if job.replaces and job.key in replaced:
            fresh[index] = job._replace(replaces=False)
        elif job.replaces:
            replaced.add(job.key)
    return fresh


def cancel_replaced(db: Database, task: int) -> None:
    """After a post that replaces jobs, so that they are gone when it returns. If this fails, an engine does it."""
    with suppress(StoreUnavailable):
        while (pending := list(replacements.pending(db, task))) and replacements.carry_out(db, pending, wait=True):
            pass


def _add_as_one_pipeline(db: Database, new: Sequence[Job]) -> Iterator[int]:
    if len(new) < 2 or new[0].pipeline:
        return jobs.add(db, new)
    first = next(jobs.add(db, new[:1]))
    return chain([first], jobs.add(db, new[1:], pipeline=first))


def _posted(
    task: Task, new: Sequence[Job], duplicates: Mapping[str | None, int], ids: Iterator[int]
) -> list[PostedJob]:
    name = task.spec.name
    return [PostedJob(duplicates.get(job.name) or next(ids), name, job.name in duplicates) for job in new]
