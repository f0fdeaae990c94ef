"""`runner.job` in a test. Nothing runs by itself here, so a wait runs the job, and never lets time pass."""

from collections.abc import Callable
from datetime import UTC, datetime

from runner.model.job import JobState
from runner.model.job_snapshot import Attempt, JobSnapshot
from runner.model.run import FAILURES, Status
from runner.operations.queue.job_snapshots import STDERR_TAIL_BYTES, moment
from runner.testing.jobs import Job, Queue, Result

_STATES = {"queued": JobState.READY.value, "completed": JobState.SUCCEEDED.value}  # The others have the same names.


def run_for_wait(queue: Queue, job: Job, wait_s: float, has_free_worker: Callable[[str], bool]) -> None:
    """Run the task's jobs up to this one, unless a real wait would time out first."""
    if job.state in ("queued", "delayed") and job.delay <= wait_s * 1000 and has_free_worker(job.task):
        queue.run_through(job)


def snapshot(job: Job, stored: JobSnapshot | None, is_full: bool) -> JobSnapshot:
    """`stored` is the job as it was posted, if it was."""
    found = stored or JobSnapshot(job.id, job.task, "", 1, job.queue, None, None, 0, None, None)
    found = found._replace(state=_STATES.get(job.state, job.state), attempt=job.attempt, would_time_out=True)
    if found.state != JobState.SUCCEEDED:
        failures = [run.error for run in job.runs if run.status in FAILURES]
        found = found._replace(error=failures[-1] if failures else job.error or None)
    if found.is_finished:
        ended_at = moment(job.runs[-1].ended_at) if job.runs else None
        found = found._replace(result=job.result, finished_at=ended_at or found.finished_at or datetime.now(UTC))
    if is_full:
        kept = [run for run in job.runs if not run.ok or run is job.runs[-1]]
        found = found._replace(payload=job.payload, attempts=list(map(_attempt, kept)))
    return found


def _attempt(run: Result) -> Attempt:
    stderr = "" if run.status == Status.SUCCEEDED else run.stderr[-STDERR_TAIL_BYTES:]
    return Attempt(run.id, run.status, "test", moment(run.started_at), moment(run.ended_at), run.error or None, stderr)
