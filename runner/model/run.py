"""A run: one attempt at a job."""

from enum import StrEnum
from typing import NamedTuple

from runner.model.job import POSTED_RETRIES, Kind
from runner.model.task import Task, TaskSpec


class Status(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    STOPPED = "stopped"
    SKIPPED = "skipped"
    LOST = "lost"


FAILURES = frozenset({Status.FAILED, Status.TIMED_OUT, Status.LOST})
RESTARTED = "restarted on request"  # As a claim's `stop`. Its job is not given up, and its loop does not sleep.


class Claim(NamedTuple):
    """A run that has not ended. Its worker holds a slot under each limit."""

    run: int
    task: int
    job: int
    kind: str
    attempt: int
    host: str
    launcher: str
    scope: str
    worker: int
    queue: str
    scheduled_for: int | None
    started_at: int | None = None
    stop: str | None = None  # Why someone asked for it to be stopped.
    losses: int = 0  # Its job's.
    pipeline: int = 0  # The id of the job that started its pipeline, which may be its own job.
    key: str | None = None  # Its job's, which it holds.
    rate_slot: int | None = None  # See store/queue/rates.py.

    def has_retry_left(self, spec: TaskSpec) -> bool:
        """Whether its job gets another attempt if this one fails. A posted job's lost runs use up no retry."""
        if self.kind == Kind.POSTED:
            return self.attempt - self.losses <= (POSTED_RETRIES if spec.retries is None else spec.retries)
        return self.kind not in (Kind.MANUAL, Kind.EVENT) and self.attempt <= (spec.retries or 0)


class Run(NamedTuple):
    id: int
    task_id: int
    task: str
    job: int | None
    kind: str
    status: str
    attempt: int
    host: str
    worker: int | None
    scheduled_for: int | None
    started_at: int | None
    ended_at: int | None
    exit_code: int | None
    signal: int | None
    reason: str | None
    progress: float | None
    blocked_by: int | None
    missed: int | None  # How many times a skipped record stands for. None: too many to count.
    missed_until: int | None
    pipeline: int | None = None
    cpu_ms: int | None = None
    max_rss: int | None = None  # Bytes.
    catchup: str | None = None  # See store/records/catchups.py.
    is_stuck: bool = False  # It was reported for holding up due times.


class RunDetails(NamedTuple):
    """What a run was given, and what it gave back. The first three are its job's, and None if that is gone."""

    payload: str | None = None  # JSON, like `args` and `result`.
    args: str | None = None
    started_by: str | None = None
    result: str | None = None


class Outcome(NamedTuple):
    """How a run ended, as it is stored."""

    status: str
    started_at: int
    ended_at: int
    exit_code: int | None
    signal: int | None
    reason: str | None
    result: str | None  # JSON. Like a payload, it is masked only where it is shown.
    cpu_ms: int | None
    max_rss: int | None
    run: int


class Chunk(NamedTuple):
    offset: int
    stream: int
    data: bytes


class Worker(NamedTuple):
    """The counters of one numbered copy of a task."""

    iterations: int = 0
    errors: int = 0
    consecutive_errors: int = 0
    last_duration: int | None = None
    last_started_at: int | None = None
    last_error: str = ""
    last_error_json: str = ""


class Change(NamedTuple):
    """A run started (its status is `running`) or ended."""

    task: Task
    claim: Claim
    status: Status
    at: int
    worker: Worker  # Its counters after the change.
    duration: int = 0
    exit_code: int | None = None
    reason: str = ""
    streak: int = 0  # The task's failures since its last success, this one included.
    will_retry: bool = False


class SkippedRun(NamedTuple):
    """One time, or a stretch of times, at which a task was due and did not run."""

    task: int
    kind: str
    reason: str
    first: int
    last: int
    times: int | None = 1
    blocked_by: int | None = None
    job: int | None = None
    pipeline: int | None = None  # Set for a step.
