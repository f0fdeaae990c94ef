"""Describes a job in Django's terms, as a TaskResult."""

from __future__ import annotations

import builtins
import re
from typing import Any

from runner.django.calls import Call, as_django_time
from runner.django.framework import TaskError, TaskResult, TaskResultStatus
from runner.model.job_snapshot import Attempt, JobSnapshot

# Any other state is FAILED, which is all that Django has for a job that ended without success.
_STATUSES = {
    "delayed": TaskResultStatus.READY,
    "ready": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
}
_FAILED_RUNS = ("failed", "timed_out", "lost")
_EXCEPTION = re.compile(r"([\w.<>]+)(?:: |$)")  # How a run's error starts if it was an exception.
_EXIT = re.compile(r"\((?:exit code|killed by signal) [^()]+\)$")  # How it ends if it is the last line of stderr.


def task_result(call: Call, job: JobSnapshot) -> TaskResult[Any]:
    result = call.result(job.id)
    status = _STATUSES.get(job.state, TaskResultStatus.FAILED)
    attempts = [attempt for attempt in job.attempts if attempt.status != "skipped"]
    if status == TaskResultStatus.RUNNING and not any(attempt.status == "running" for attempt in attempts):
        status = TaskResultStatus.READY  # A worker has prefetched it, and has not reported its start.
    failures = [attempt for attempt in attempts if attempt.status in _FAILED_RUNS]
    errors = [_error_of(attempt) for attempt in failures]
    if job.state == "cancelled":
        errors.append(TaskError(exception_class_path="concurrent.futures.CancelledError", traceback="cancelled"))
    elif status == TaskResultStatus.FAILED and (not failures or failures[-1] != attempts[-1]):
        errors.append(_error(job.error, ""))  # It was stopped, or its runs are no longer kept.
    starts = [as_django_time(attempt.started_at) for attempt in attempts if attempt.started_at]
    update(
        result,
        status=status,
        started_at=min(starts, default=None),
        last_attempted_at=max(starts, default=None),
        finished_at=job.finished_at and as_django_time(job.finished_at),
        errors=errors,
        worker_ids=[attempt.host for attempt in attempts],
        _return_value=job.result,
    )
    return result


def update(result: TaskResult[Any], **fields: object) -> None:
    """A TaskResult is frozen for applications. Backends change it in this way, Django's own too."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def _error_of(attempt: Attempt) -> TaskError:
    if attempt.status == "timed_out":
        return TaskError(exception_class_path="builtins.TimeoutError", traceback=attempt.error or "timed out")
    return _error(attempt.error, attempt.stderr)


def _error(line: str | None, stderr: str) -> TaskError:
    """`exception_class` must name a class, so a run that ended without an exception gets ChildProcessError."""
    line = line or "failed"
    name = found[1] if (found := _EXCEPTION.match(line)) else ""
    if isinstance(getattr(builtins, name, None), type):
        name = f"builtins.{name}"
    if "." not in name or (_EXIT.search(line) and "Traceback (most recent call last)" not in stderr):
        return TaskError(exception_class_path="builtins.ChildProcessError", traceback=f"{stderr}{line}")
    return TaskError(exception_class_path=name, traceback=stderr or line)
