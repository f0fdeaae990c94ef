"""What a program can ask about a job, and the answer. A task's own Python imports this, so it must run on 3.9."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

UNFINISHED_STATES = ("delayed", "ready", "running")


class JobError(Exception):
    """The job could not be looked up. The message says why."""

    __module__ = "runner"


class JobNotFound(JobError, LookupError):
    """There never was such a job, or it is no longer kept."""

    __module__ = "runner"


class JobQuery(NamedTuple):
    job: int
    flags: Mapping[str, object]  # Which project: the values of --tasks, --state and --database.
    wait_s: float = 0  # The answer comes when the job has finished, or after this long. It may be infinite.
    is_full: bool = False  # With the payload and the attempts.
    is_masked: bool = False  # For display.


class Attempt(NamedTuple):
    run: int
    status: str
    host: str
    started_at: datetime | None
    ended_at: datetime | None
    error: str | None
    stderr: str  # Its end, if the run did not succeed.


class JobSnapshot(NamedTuple):
    """A job at one moment."""

    id: int
    task: str
    state: str
    attempt: int
    queue: str
    name: str | None
    key: str | None
    priority: int
    run_at: datetime | None  # When its current or next attempt is due.
    finished_at: datetime | None
    result: Any = None
    error: str | None = None  # Of its latest failure, unless it has succeeded since.
    payload: Any = None
    attempts: Sequence[Attempt] = ()  # Oldest first.
    is_withheld: bool = False  # The caller is another user, who may see only its state and times.
    would_time_out: bool = False  # From a test's queue, which knows that waiting longer is of no use.

    @property
    def is_finished(self) -> bool:
        return self.state not in UNFINISHED_STATES
