"""`runner.post`: stores a job, from this process if it can, or else through one that can."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial

from runner.model.errors import UserError
from runner.model.post import (
    RUN_VARIABLES,
    Post,
    PostError,
    PostOptions,
    PostRequest,
    PostResult,
    within_limits,
)
from runner.sdk.durations import duration_text
from runner.sdk.job_handle import PostedJob, handles
from runner.sdk.routing import project_flags, route

TYPE_CHECKING = False
if TYPE_CHECKING:
    from concurrent.futures import Executor
    from datetime import date, timedelta
    from typing import Any, TypeVar
    from uuid import UUID

    Payload = TypeVar("Payload")
    Duration = float | timedelta | str
    Key = str | int | UUID
    Path = str | os.PathLike[str]

# Opening the state takes as long as handing some tens of posts to its runner. So a process's first posts go that way.
OFFERED_POSTS = 10
ASYNC_THREADS = 4  # Each has a connection to the database.

# While a runner.testing.Sandbox is open, this takes the posts of the test's own process.
capture: Callable[[PostRequest], PostResult] | None = None
_offers_left = OFFERED_POSTS
_needs_helper = sys.version_info < (3, 11)
_encode = json.JSONEncoder(allow_nan=False, ensure_ascii=False).encode


def post(
    task: str,
    payload: object = None,
    *,
    delay: Duration | None = None,
    at: date | str | None = None,
    name: str | None = None,
    key: Key | None = None,
    replace: bool = False,
    priority: int | None = None,
    queue: str | None = None,
    connection: object = None,
    tasks: Path | None = None,
    state: Path | None = None,
    database: str | None = None,
) -> PostedJob:
    """Queue a job for a task. It is stored durably before this returns, whether or not a runner is up.

    `delay` is seconds, a timedelta or text such as "5m"; `at` is a moment in its place. A task accepts a `name` once in
    7 days. Its jobs with one `key` run one at a time and in order, and `replace` cancels those that wait. A higher
    `priority` runs first. With the application's own `connection` to the queue's PostgreSQL database, the job is stored
    by its transaction. `tasks`, `state` and `database` are the command's flags of those names; a run needs none.
    """
    job = Post(payload_text(payload), _options(delay, at, name, key, replace, priority, queue))
    return _send(task, [job], project_flags(tasks, state, database), connection)[0]


async def apost(
    task: str,
    payload: object = None,
    *,
    delay: Duration | None = None,
    at: date | str | None = None,
    name: str | None = None,
    key: Key | None = None,
    replace: bool = False,
    priority: int | None = None,
    queue: str | None = None,
    connection: object = None,
    tasks: Path | None = None,
    state: Path | None = None,
    database: str | None = None,
) -> PostedJob:
    """As `post`, without blocking the event loop. The `connection` may be an asynchronous one."""
    import asyncio

    from runner.sdk import transactional

    posts = [Post(payload_text(payload), _options(delay, at, name, key, replace, priority, queue))]
    flags = project_flags(tasks, state, database)
    in_thread = partial(asyncio.get_running_loop().run_in_executor, _threads(os.getpid()))
    if connection is not None:
        connection = transactional.psycopg_connection(connection, may_be_async=True)
        if transactional.is_async(connection):
            prepared = await in_thread(_submit, task, posts, flags, connection)
            return handles(await transactional.write_async(connection, prepared), flags)[0]
    return (await in_thread(_send, task, posts, flags, connection))[0]


@cache
def _threads(pid: int) -> Executor:
    """A forked process needs its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(ASYNC_THREADS, "runner.apost")


def post_many(
    task: str,
    payloads: Iterable[Payload],
    *,
    delay: Duration | Callable[[Payload], Duration | None] | None = None,
    at: date | str | Callable[[Payload], date | str | None] | None = None,
    name: str | Callable[[Payload], str | None] | None = None,
    key: Key | Callable[[Payload], Key | None] | None = None,
    replace: bool | Callable[[Payload], bool] = False,
    priority: int | Callable[[Payload], int | None] | None = None,
    queue: str | Callable[[Payload], str | None] | None = None,
    connection: object = None,
    tasks: Path | None = None,
    state: Path | None = None,
    database: str | None = None,
) -> list[PostedJob]:
    """Queue a job for each payload: all of them, or none.

    The options are those of `post`. To give each job its own value, pass a function of the payload, as in
    `key=lambda order: order["customer"]`.
    """
    if isinstance(payloads, (str, bytes, Mapping)) or not isinstance(payloads, Iterable):
        raise PostError(f"payloads is of type {type(payloads).__name__}; pass a list, or use runner.post for one job")
    given: list[Any] = [delay, at, name, key, replace, priority, queue]
    shared = None if any(map(callable, given)) else _options(*given)

    def job(number: int, payload: Payload) -> Post:
        try:
            options = shared or _options(*[value(payload) if callable(value) else value for value in given])
            return Post(payload_text(payload), options)
        except PostError as error:
            raise PostError(f"payload {number}: {error}. Nothing was posted.") from None

    jobs = within_limits(job(number, payload) for number, payload in enumerate(payloads, 1))
    return _send(task, jobs, project_flags(tasks, state, database), connection)


def _options(delay: Any, at: Any, name: Any, key: Any, replace: Any, priority: Any, queue: Any) -> PostOptions:
    """Python's values as text, which is how the other ways of posting give them. They are checked later."""
    try:
        delay = None if delay is None else duration_text(delay)
    except ValueError as error:
        raise PostError(f"delay: {error}") from None
    if not (at is None or isinstance(at, str)):
        at = _moment_text(at)
    if key is not None and (type(key) is int or type(key).__name__ == "UUID"):
        key = str(key)
    return PostOptions(delay, at, name, key, replace, priority, queue)


def _moment_text(moment: object) -> str:
    from datetime import date, datetime

    if isinstance(moment, datetime) and moment.utcoffset() is None:
        moment = moment.astimezone()  # As everywhere in Python, one without a zone is local time.
    if not isinstance(moment, date):
        raise PostError(f'at is of type {type(moment).__name__}; pass a datetime, or text such as "2027-03-01 09:00"')
    return moment.isoformat()


def _send(task: str, posts: list[Post], flags: Mapping[str, object], connection: object) -> list[PostedJob]:
    if connection is None:
        return handles(_submit(task, posts, flags, None).jobs, flags)
    from runner.sdk import transactional

    connection = transactional.psycopg_connection(connection)
    return handles(transactional.write(connection, _submit(task, posts, flags, connection)), flags)


def _submit(task: str, posts: list[Post], flags: Mapping[str, object], connection: object) -> PostResult:
    if not isinstance(task, str):
        raise PostError(f"task is of type {type(task).__name__}; pass a str")
    request = PostRequest(task, posts, flags, from_run=RUN_VARIABLES.values(), is_pending=connection is not None)
    if connection is not None and (capture or route(flags)[0]):
        from runner.sdk.transactional import conninfo

        request = request._replace(test_conninfo=conninfo(connection))
    return (capture or relay_for(flags) or _store)(request)


def payload_text(payload: object) -> str:
    try:
        text = _encode(payload)
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise PostError(f"the payload is not JSON ({error}); use dicts, lists, text and finite numbers") from None
    return text


def relay_for(flags: Mapping[str, object]) -> Callable[[PostRequest], PostResult] | None:
    """How to post if this process may not open the state: to its test's sandbox, or through its runner."""
    sandbox, is_refused, runner = route(flags)
    if is_refused:
        raise PostError(
            "a test tried to post to the real queue, so nothing was posted; give the test the `scriptrunner` fixture "
            "or a Sandbox, which takes the posts of the test and of the tasks that it runs, or name a test state with "
            "state= or --state"
        )
    if not (sandbox or runner):
        return None
    from runner.sdk.relay_client import post_to_runner, post_to_sandbox

    return partial(post_to_sandbox, sandbox) if sandbox else partial(post_to_runner, runner)


@cache
def _local_poster() -> Callable[[PostRequest], PostResult]:
    from runner.store.fork_guard import opening

    with opening():
        from runner.operations.posting.poster import post_from_python

    return post_from_python


def _store(request: PostRequest) -> PostResult:
    global _needs_helper, _offers_left
    if _offers_left > 0 and len(request.posts) == 1 and not request.is_pending:
        from runner.operations.posting import post_socket

        request = request._replace(receipt=os.urandom(16).hex())
        if result := post_socket.offer(request):
            _offers_left -= 1
            return result
    _offers_left = 0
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
