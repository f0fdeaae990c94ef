"""`runner.job`, and what `runner.post` returns. Every post imports this, so it imports the rest on first use."""

from __future__ import annotations

from runner.model import post
from runner.sdk.routing import project_flags

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    from collections.abc import Mapping
    from datetime import timedelta
    from typing import Any, TypeVar

    from runner.model.job_snapshot import JobSnapshot

    Handle = TypeVar("Handle", bound="_Handle")


class _Handle:
    """Each attribute is read from the queue when it is asked for, until the job has succeeded or was cancelled."""

    id: int
    task: str
    _flags: Mapping[str, object] = {}
    _final: JobSnapshot | None = None

    @property
    def state(self) -> str:
        """One of delayed, ready, running, succeeded, failed and cancelled. A pipeline's step can also be skipped."""
        return self._read().state

    @property
    def attempt(self) -> int:
        """The number of its current or next attempt, or of its last once it has finished. It counts from 1."""
        return self._read().attempt

    @property
    def result(self) -> Any:
        """What its last run returned or reported. None until it has finished."""
        return _unless_withheld(self._read()).result

    @property
    def error(self) -> str | None:
        """Its latest failure, in one line. None once it has succeeded."""
        return _unless_withheld(self._read()).error

    def wait(self: Handle, timeout: float | timedelta | str | None = None) -> Handle:
        """Wait until the job has finished, however it ends, and return it.

        `timeout` is seconds, a timedelta or text such as "5m". After it, this raises TimeoutError and the job goes on.
        """
        from runner.sdk.job_client import wait_for

        self._remember(self._final or wait_for(self.id, self._flags, timeout))
        return self

    def snapshot(self) -> JobSnapshot:
        """All about the job at this moment, with its payload and its attempts."""
        from runner.sdk.job_client import look_up

        return _unless_withheld(look_up(self.id, self._flags, is_full=True))

    def _read(self) -> JobSnapshot:
        from runner.sdk.job_client import look_up

        return self._final or self._remember(look_up(self.id, self._flags))

    def _remember(self, found: JobSnapshot) -> JobSnapshot:
        if found.state in ("succeeded", "cancelled"):  # A failed job can still be retried by hand.
            self._final = found
        return found


def _unless_withheld(found: JobSnapshot) -> JobSnapshot:
    from runner.model.job_snapshot import JobError

    if found.is_withheld:
        raise JobError(
            f"job {found.id} neither runs as this run's @user nor was posted by that user's runs, so only its state "
            "and attempt can be read here"
        )
    return found


class Job(_Handle):
    """A job on a project's queue. `runner.job` gives one."""

    def __init__(self, found: JobSnapshot, flags: Mapping[str, object]) -> None:
        self.id, self.task, self._flags = found.id, found.task, flags
        self._remember(found)

    def __repr__(self) -> str:
        return f"<Job {self.id} of {self.task}>"


class PostedJob(post.PostedJob, _Handle):
    """A job that was just posted: its `id`, its `task`, whether it is a `duplicate`, and all that a `Job` has."""


def job(
    id: int | str,
    *,
    tasks: str | os.PathLike[str] | None = None,
    state: str | os.PathLike[str] | None = None,
    database: str | None = None,
) -> Job:
    """The job with this number, finished or not. Raises JobNotFound. The keywords are those of `runner.post`."""
    from runner.model.job_snapshot import JobNotFound
    from runner.sdk.job_client import look_up

    if type(id) is not int and not isinstance(id, str):
        raise TypeError(f"a job's id is an int, or its digits as text; this is of type {type(id).__name__}")
    if isinstance(id, str) and not (id.isascii() and id.isdecimal() and len(id) < 20):
        raise JobNotFound(f"there is no job {id[:40]!r}; a job's id is a number")
    flags = project_flags(tasks, state, database)
    return Job(look_up(int(id), flags), flags)


def handles(posted: list[post.PostedJob], flags: Mapping[str, object]) -> list[PostedJob]:
    made = []
    for job in posted:
        made.append(handle := tuple.__new__(PostedJob, job))
        handle._flags = flags
    return made
