"""What the store keeps: tasks, their jobs, the jobs' runs, and the workers and hosts that perform them."""

from enum import StrEnum
from typing import NamedTuple

from runner.model.task import Problem, TaskSpec

DEFAULT_QUEUE = "default"


class Kind(StrEnum):
    """What made a job."""

    CLOCK = "schedule"
    CATCHUP = "catchup"
    LOOP = "loop"
    MANUAL = "manual"
    AFTER = "after"
    POSTED = "posted"
    EVENT = "event"


class JobState(StrEnum):
    DELAYED = "delayed"
    READY = "ready"
    RUNNING = "running"
    FAILED = "failed"


class Status(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    STOPPED = "stopped"
    SKIPPED = "skipped"
    LOST = "lost"


FAILURES = frozenset({Status.FAILED, Status.TIMED_OUT, Status.LOST})


class Task(NamedTuple):
    """A task as one host has it."""

    id: int
    spec: TaskSpec
    problems: tuple[Problem, ...] = ()
    good: bool = True  # The spec holds valid settings: the current ones, or the last good ones.
    broken: bool = False  # Its problems keep it from running at all.
    held: str = ""


class Standing(NamedTuple):
    """What all hosts share about a task. The `last_*` fields name runs."""

    id: int
    name: str
    first_seen: int
    paused: bool
    last_run: int | None
    last_success: int | None
    last_failure: int | None
    succeeded_at: int | None
    streak: int  # Failures since the last success.
    successes: int
    failures: int


class Clock(NamedTuple):
    """A task's position in its schedules: every time up to `through` has been dealt with."""

    task: int
    scope: str  # The host's id under `@host each`, otherwise empty.
    timing: str
    through: int
    next_at: int | None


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


class Claim(NamedTuple):
    """A run that has not ended. It holds a worker, and with it the task's lock and a place in its queue."""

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
    lock: str
    scheduled_for: int | None
    started_at: int | None = None
    stop: str | None = None  # Why someone asked for it to be stopped.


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


class Chunk(NamedTuple):
    offset: int
    stream: int
    data: bytes


class Worker(NamedTuple):
    iterations: int = 0
    errors: int = 0
    consecutive_errors: int = 0
    last_duration: int | None = None
    last_started_at: int | None = None
    last_error: str = ""
    last_error_json: str = ""


class Host(NamedTuple):
    id: str
    name: str
    folder: str
    stamp: str  # Of the task folder, when its tasks were last stored.
    boot: str
    seen_at: int
    free: int  # How many more runs it would take. -1 once its runner has left.
    expired_at: int | None  # When another host first found its lease expired.
    problems: tuple[Problem, ...]


class Change(NamedTuple):
    """A run started (its status is `running`) or ended."""

    task: Task
    claim: Claim
    status: Status
    at: int
    worker: Worker  # As it stands after the change.
    duration: int = 0
    exit_code: int | None = None
    reason: str = ""
    streak: int = 0  # The task's failures since its last success, this one included.
    will_retry: bool = False
