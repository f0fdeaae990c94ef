"""Reads a job, from this process if it can, or else through the one that would store its posts."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from runner.model.errors import NotFound, UserError
from runner.model.job_snapshot import JobError, JobNotFound, JobQuery, JobSnapshot
from runner.schedule.durations import format_duration, parse_duration
from runner.sdk.durations import duration_text
from runner.sdk.router import Router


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
        found: JobSnapshot = router.send(query)
    except NotFound as error:
        raise JobNotFound(str(error)) from None
    except UserError as error:
        raise JobError(str(error)) from None
    return found


class _QueryRouter(Router):
    error, purpose = JobError, "read jobs"
    in_test = "a test tried to read the real queue; give it the `scriptrunner` fixture, or pass state="
    old_python = "outside a run, runner.job needs Python 3.11 or later; use `scriptrunner jobs show`"

    def load(self) -> Callable[[JobQuery], JobSnapshot]:
        from runner.operations.queue.job_reader import answer_from_python

        return answer_from_python

    def relays(self) -> Any:
        from runner.sdk.relay_client import ask_helper, ask_runner, ask_sandbox

        return ask_sandbox, ask_runner, ask_helper


router = _QueryRouter()
