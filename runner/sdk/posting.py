"""`runner.post`: stores a job, from this process if it can, or else through one that can."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import cache, partial

from runner.model.environment import Variables
from runner.model.errors import UserError
from runner.model.post import RUN_VARIABLES, PostedJob, PostError, PostRequest, PostResult
from runner.sdk import IN_TEST_VARIABLE

# While a runner.testing.Sandbox is open, this takes the posts of the test's own process.
capture: Callable[[PostRequest], PostResult] | None = None
# In a run that a Sandbox started, this variable names the socket that takes the run's posts.
CAPTURE_VARIABLE = "TASK_TEST_QUEUE"

_RELAY_VARIABLES = Variables(CAPTURE_VARIABLE, IN_TEST_VARIABLE, "TASK_RELAY")
_needs_helper = sys.version_info < (3, 11)
_encode = json.JSONEncoder(allow_nan=False, ensure_ascii=False).encode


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
        wait = "" if delay is None else duration_text(delay)
    except ValueError as error:
        raise PostError(f"delay: {error}") from None
    flags = {"tasks": _absolute(tasks), "state": _absolute(state), "database": database}
    request = PostRequest(task, [payload_text(payload)], wait, name, queue, flags, from_run=RUN_VARIABLES.values())
    return (capture or relay_for(flags) or _store)(request).jobs[0]


def payload_text(payload: object) -> str:
    try:
        text = _encode(payload)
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


def relay_for(flags: Mapping[str, object]) -> Callable[[PostRequest], PostResult] | None:
    """How to post if this process may not open the state: to its test's sandbox, or through its runner."""
    address, in_test, prefix = _RELAY_VARIABLES.values()
    if address:
        from runner.sdk.relay_client import post_to_sandbox

        return partial(post_to_sandbox, address)
    # Only a flag counts as naming a test state: a variable may name the real one.
    if in_test and not flags.get("state"):
        raise PostError(
            "a test tried to post to the real queue, so nothing was posted; give the test the `scriptrunner` fixture, "
            "which takes the posts of the test and of the tasks that it runs, or name a test state with state= or "
            "--state"
        )
    # TASK_RELAY is set in a run under another @user.
    if prefix and not ("TASK_STATE_DIR" in os.environ or any(map(flags.get, ("tasks", "state", "database")))):
        from runner.sdk.relay_client import post_to_runner

        return partial(post_to_runner, prefix)
    return None


@cache
def _local_poster() -> Callable[[PostRequest], PostResult]:
    from runner.operations.poster import post_from_python

    return post_from_python


def _store(request: PostRequest) -> PostResult:
    global _needs_helper
    if not _needs_helper:
        try:
            return _local_poster()(request)
        except ImportError as error:  # Such as a missing database driver, which the runner's own Python has.
            if "TASK_RUNNER_PYTHON" not in os.environ:
                raise PostError(f"this Python cannot store jobs: {error}") from error
            _needs_helper = True
        except UserError as error:
            raise PostError(str(error)) from None

    from runner.sdk.relay_client import post_to_helper

    return post_to_helper(request)
