"""A job: one occasion to start a task."""

from enum import StrEnum
from typing import NamedTuple

DEFAULT_QUEUE = "default"
POSTED_RETRIES = 3  # Unless the task has @retries.
MAX_PRIORITY = 1_000_000_000  # And its negative is the lowest.


class Kind(StrEnum):
    """What made a job."""

    SCHEDULE = "schedule"
    CATCHUP = "catchup"
    LOOP = "loop"
    MANUAL = "manual"
    BACKFILL = "backfill"
    AFTER = "after"
    POSTED = "posted"
    EVENT = "event"


BY_HAND = (Kind.MANUAL, Kind.BACKFILL)  # `run`, `rerun` and `backfill` make these.


class JobState(StrEnum):
    DELAYED = "delayed"
    READY = "ready"
    RUNNING = "running"
    FAILED = "failed"
    SUCCEEDED = "succeeded"
    CANCELLED = "cancelled"  # Or stopped, or dropped for an overlap or a pause.
    SKIPPED = "skipped"  # A step that could not start, because one before it did not succeed.


UNFINISHED = (JobState.DELAYED, JobState.READY, JobState.RUNNING)
LISTED_STATES = (*UNFINISHED, JobState.FAILED)  # Of the jobs on the queue.


class Job(NamedTuple):
    id: int
    task: int
    kind: str
    state: str
    run_at: int
    queued_at: int
    scheduled_for: int | None = None
    queue: str = ""  # Set for posted jobs.
    host: str = ""  # The only host that may take it, if any.
    worker: int | None = None  # Set for a loop's jobs.
    attempt: int = 1
    run: int | None = None  # Its current run, or else its latest.
    name: str | None = None
    error: str | None = None
    cursor: str | None = None
    payload: str | None = None
    must_run: bool = False  # It waits where a fresh time would be skipped, as retries and steps do.
    losses: int = 0  # How many of its runs were lost with their launcher or host.
    waits_for: str = ""  # See store/queue/ready.py.
    args: str | None = None  # A JSON list, to follow the task's @args.
    started_by: str | None = None  # Who asked for it, if anyone did.
    parent: int | None = None  # The job that caused it.
    pipeline: int | None = None  # None: it starts a pipeline, which has this job's id.
    parent_task: int = 0  # The task of the job that posted or triggered it.
    priority: int = 0  # Higher goes first within its lane.
    key: str | None = None  # A task's jobs with one key run one at a time, in order. See store/queue/keys.py.
    replaces: bool = False  # The earlier waiting jobs of its key have yet to be cancelled.

    @property
    def is_in_lane(self) -> bool:
        """Posted jobs and listeners' events wait in lanes, one for each task and queue."""
        return bool(self.queue) or self.kind == Kind.EVENT


MAX_CATCHUP_JOBS = 1000

Rank = tuple[int, int, int]


def rank(priority: int, run_at: int, id: int) -> Rank:
    """A job's place in its lane. The lowest goes first."""
    return -priority, run_at, id


class Queued(NamedTuple):
    """What decides when a ready job of a lane gets its turn."""

    rank: Rank
    id: int
    key: str | None = None
    previous: int | None = None  # The last waiting job of its key before it.
    holder: int | None = None  # A run that holds its key.
