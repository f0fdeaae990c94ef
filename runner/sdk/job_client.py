"""Reads a job, from this process if it can, or else through the one that would store its posts."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import cache, partial

from runner.model.errors import NotFound, UserError
from runner.model.job_snapshot import JobError, JobNotFound, JobQuery, JobSnapshot
from runner.schedule.durations import format_duration, parse_duration
from runner.sdk.durations import duration_text
from runner.sdk.routing import route

# While a runner.testing.Sandbox is open, this answers the test's own process.
capture: Callable[[JobQuery], JobSnapshot] | None = None

_needs_helper = sys.version_info < (3, 11)


def look_up(
    id: int, flags: Mapping[str, object], wait_s: float = 0, is_full: bool = False, is_masked: bool = False
) -> JobSnapshot:
    """The job once it has finished, or as it is after `wait_s`."""
    deadline = time.monotonic() + wait_s
    while True:  # A relay answers a long wait in parts.
        found = _ask(JobQuery(id, flags, wait_s, is_full, is_masked))
        if found.is_finished or found.would_time_out or (wait_s := deadline - time.monotonic()) <= 0:
            return found


def wait_for(id: int, flags: Mapping[str, object], timeout: float | timedelta | str | None) -> JobSnapshot:
    """The finished job. Raises TimeoutError."""
    try:
        timeout_ms = None if timeout is None else parse_duration(duration_text(timeout))
    except ValueError as error:
        raise ValueError(f"timeout: {error}") from None
    found = look_up(id, flags, float("inf") if timeout_ms is None else timeout_ms / 1000)
    if not found.is_finished:
        waited = "" if timeout_ms is None else f" after {format_duration(timeout_ms)}"
        raise TimeoutError(f"job {id} of {found.task} is still {found.state}{waited}, and goes on")
    return found


def _ask(query: JobQuery) -> JobSnapshot:
    try:
        return (capture or _relay_for(query.flags) or _read)(query)
    except NotFound as error:
        raise JobNotFound(str(error)) from None
    except UserError as error:
        raise JobError(str(error)) from None


def _relay_for(flags: Mapping[str, object]) -> Callable[[JobQuery], JobSnapshot] | None:
    sandbox, is_refused, runner = route(flags)
    if is_refused:
        raise JobError("a test tried to read the real queue; give it the `scriptrunner` fixture, or pass state=")
    if not (sandbox or runner):
        return None
    from runner.sdk.relay_client import ask_runner, ask_sandbox

    return partial(ask_sandbox, sandbox) if sandbox else partial(ask_runner, runner)


@cache
def _local_reader() -> Callable[[JobQuery], JobSnapshot]:
    from runner.store.fork_guard import opening

    with opening():
        from runner.operations.queue.job_reader import answer_from_python

    return answer_from_python


def _read(query: JobQuery) -> JobSnapshot:
    global _needs_helper
    has_helper = "TASK_RUNNER_PYTHON" in os.environ
    if _needs_helper and not has_helper:
        raise JobError("outside a run, runner.job needs Python 3.11 or later; use `scriptrunner jobs show`")
    if not _needs_helper:
        try:
            return _local_reader()(query)
        except ImportError as error:  # Such as a missing database driver, which the runner's own Python has.
            if not has_helper:
                raise JobError(f"this Python cannot read jobs: {error}") from error
            _needs_helper = True

    from runner.sdk.relay_client import ask_helper

    return ask_helper(query)
