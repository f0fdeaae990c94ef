"""`runner.post`: stores a job, from this process if it can, or else through one that can."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Callable, NamedTuple

from runner.sdk import isolation

# While runner.testing has a queue open, this takes the posts of the test's own process...
capture: Callable[..., tuple[int, str, bool]] | None = None
# ...and this variable names the socket that takes those of the scripts that it runs.
CAPTURE_VARIABLE = "TASK_TEST_QUEUE"
# In a run under another @user, this says where its runner accepts posts.
RELAY_VARIABLE = "TASK_RELAY"

_relayed = sys.version_info < (3, 11)


class PostedJob(NamedTuple):
    id: int
    task: str  # Its full name.
    duplicate: bool  # The task had already accepted that name, and this is the first job.


class PostError(Exception):
    """The job was refused, or could not be stored. The message says why."""


def post(
    task: str,
    payload: object = None,
    *,
    delay: float | timedelta | str | None = None,
    name: str | None = None,
    queue: str | None = None,
    tasks: str | os.PathLike[str] | None = None,
    state: str | os.PathLike[str] | None = None,
    database: str | None = None,
) -> PostedJob:
    """Queue a job for a task. It is stored durably before this returns, whether or not a runner is up.

    `delay` is seconds, a timedelta or text such as "5m". A task accepts a `name` once in 7 days. `tasks`, `state` and
    `database` are the command's flags of those names; inside a run, none is needed.
    """
    for label, value in (("task", task), ("name", name), ("queue", queue)):
        if not isinstance(value, str) and (value is not None or label == "task"):
            raise PostError(f"{label} is of type {type(value).__name__}; pass a str")
    try:
        wait = duration_text(0 if delay is None else delay)
    except ValueError as error:
        raise PostError(f"delay: {error}") from None
    flags = {"tasks": _absolute(tasks), "state": _absolute(state), "database": database}
    return PostedJob(*_deliver([task, payload_text(payload), wait, name, queue, flags]))


def payload_text(payload: object) -> str:
    try:
        text = json.dumps(payload, allow_nan=False, ensure_ascii=False)
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise PostError(f"the payload is not JSON ({error}); use dicts, lists, text and finite numbers") from None
    return text


def duration_text(duration: float | timedelta | str) -> str:
    if isinstance(duration, str):
        return duration
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, (int, float)) or not 0 <= seconds < float("inf"):
        raise ValueError(f'{duration!r} is not a duration; pass seconds from 0 up, a timedelta or text such as "5m"')
    return f"{round(seconds * 1000)}ms"


def _absolute(path: str | os.PathLike[str] | None) -> str | None:
    return os.path.abspath(os.path.expanduser(path)) if path else None


def goes_through_runner(flags: Mapping[str, object]) -> bool:
    """Whether this is a run that may not open its runner's state, and names no other."""
    names_a_place = "TASK_STATE_DIR" in os.environ or any(flags.get(name) for name in ("tasks", "state", "database"))
    return bool(os.environ.get(RELAY_VARIABLE)) and not names_a_place


def _deliver(request: list[Any]) -> tuple[int, str, bool]:
    global _relayed
    if capture:
        return capture(*request)
    address = os.environ.get(CAPTURE_VARIABLE)
    task, payload, delay, name, queue, flags = request
    if not address and isolation.is_accidental(flags):
        raise PostError(isolation.REFUSAL)
    if not address and goes_through_runner(flags):
        from runner.sdk import user_relay

        ((id, task, duplicate),) = user_relay.post(task, [payload], delay, name, queue)[1]
        return id, task, duplicate
    if not address and not _relayed:
        try:
            return store(*request)
        except ImportError as error:
            if "TASK_RUNNER_PYTHON" not in os.environ:
                raise PostError(f"this Python cannot store jobs: {error}") from error
            _relayed = True

    from runner.sdk.relay import ask

    return ask(request, address)


def store(*request: Any) -> tuple[int, str, bool]:
    from runner.model.errors import UserError
    from runner.operations.enqueue import post_from_python

    try:
        return post_from_python(*request)
    except ImportError:
        raise  # A missing driver is a refusal too, but one that the runner's own Python may get past.
    except UserError as error:
        raise PostError(str(error)) from None
