"""Reads one job, finished or not, with its result and its attempts."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from runner.model.errors import NotFound, UserError
from runner.model.job_snapshot import Attempt, JobSnapshot
from runner.model.run import Run, RunDetails, Status
from runner.operations.project import Project
from runner.store import tasks
from runner.store.queue import job_records
from runner.store.queue.job_records import Record
from runner.store.records import output, runs

STDERR_TAIL_BYTES = 20_000
_EPOCH = datetime.fromtimestamp(0, UTC)


def record(project: Project, id: int) -> Record:
    db = project.state.db
    if found := job_records.record(db, id) if 0 < id < 2**62 else None:
        return found
    if 0 < id <= db.last_id("jobs"):
        raise NotFound(f"job {id} is no longer kept: it has left with the old history, or its post was not committed")
    raise NotFound(f"there has never been a job {id}; check the number, and that this is the project it was posted to")


def snapshot(project: Project, id: int, is_full: bool = False, is_masked: bool = False) -> JobSnapshot:
    found = record(project, id)
    job, data = found.job, RunDetails(found.job.payload, result=found.final_result)
    if is_masked:
        from runner.operations.history.run_details import masked_for

        (data,) = masked_for(project, [(found.task, data)])
    return JobSnapshot(
        id=job.id,
        task=found.task,
        state=job.state,
        attempt=job.attempt,
        queue=job.queue,
        name=job.name,
        key=job.key,
        priority=job.priority,
        run_at=moment(job.run_at),
        finished_at=moment(found.finished_at),
        result=json.loads(data.result or "null"),
        error=found.error,
        payload=json.loads(data.payload or "null") if is_full else None,
        attempts=[_attempt(project, run) for run in runs.attempts(project.state.db, id, job.run)] if is_full else (),
    )


def as_seen_by(project: Project, found: JobSnapshot, uid: int) -> JobSnapshot:
    """For a run under another @user. A job's data is for the user who runs it, and the one whose run posted it."""
    from runner.catalog.environment.accounts import account_for

    job = record(project, found.id).job
    for task in tasks.anywhere(project.state.db, project.state.host, {job.task, job.parent_task}).values():
        with suppress(UserError):
            if task.spec.user and account_for(task.spec.user).pw_uid == uid:
                return found
    return found._replace(name=None, key=None, result=None, error=None, payload=None, attempts=(), is_withheld=True)


def _attempt(project: Project, run: Run) -> Attempt:
    stderr = b"" if run.status == Status.SUCCEEDED else output.stderr_tail(project.state.db, run.id, STDERR_TAIL_BYTES)
    times = moment(run.started_at), moment(run.ended_at)
    return Attempt(run.id, run.status, run.host, *times, run.reason, stderr.decode(errors="replace"))


def moment(ms: int | None) -> datetime | None:
    return None if ms is None else _EPOCH + timedelta(milliseconds=ms)
