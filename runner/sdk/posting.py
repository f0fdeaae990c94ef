"""`runner.post`: stores a job, from this process if it can, or else through one that can."""

from __future__ import annotations

import os
from _json import encode_basestring, make_encoder  # type: ignore[attr-defined,unused-ignore]
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial

from runner.model.errors import UserError
from runner.model.post import (
    NO_OPTIONS,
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
from runner.sdk.router import Router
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


def _refuse(value: object) -> None:
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


# What `json.dumps` makes anew for each call, with allow_nan and ensure_ascii off. A cycle ends in a RecursionError.
_encode = make_encoder(None, _refuse, encode_basestring, None, ": ", ", ", False, False, False)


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
            prepared = await in_thread(_prepare, task, posts, flags, connection)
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
    if delay is at is name is key is priority is queue is None and replace is False:
        return NO_OPTIONS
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
        return handles(router.send(_request(task, posts, flags, False)).jobs, flags)
    from runner.sdk import transactional

    connection = transactional.psycopg_connection(connection)
    return handles(transactional.write(connection, _prepare(task, posts, flags, connection)), flags)


def _request(task: str, posts: list[Post], flags: Mapping[str, object], is_pending: bool) -> PostRequest:
    if not isinstance(task, str):
        raise PostError(f"task is of type {type(task).__name__}; pass a str")
    return PostRequest(task, posts, flags, {}, RUN_VARIABLES.values(), None, is_pending)


def _prepare(task: str, posts: list[Post], flags: Mapping[str, object], connection: object) -> PostResult:
    """Stores nothing. The result has the statements for the application's connection."""
    request = _request(task, posts, flags, True)
    if router.capture or route(flags)[0]:
        from runner.sdk.transactional import conninfo

        request = request._replace(test_conninfo=conninfo(connection))
    result: PostResult = router.send(request)
    return result


def payload_text(payload: object) -> str:
    try:
        text = "".join(_encode(payload, 0))
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise PostError(f"the payload is not JSON ({error}); use dicts, lists, text and finite numbers") from None
    return text


class _PostRouter(Router):
    error, purpose = PostError, "store jobs"
    in_test = (
        "a test tried to post to the real queue, so nothing was posted; give the test the `scriptrunner` fixture or a "
        "Sandbox, which takes the posts of the test and of the tasks that it runs, or name a test state with state= or "
        "--state"
    )
    old_python = "outside a run, runner.post needs Python 3.11 or later; use `scriptrunner post`"
    _offers_left = OFFERED_POSTS

    def load(self) -> Callable[[PostRequest], PostResult]:
        from runner.operations.posting.poster import post_from_python

        return post_from_python

    def relays(self) -> Any:
        from runner.sdk.relay_client import post_to_helper, post_to_runner, post_to_sandbox

        return post_to_sandbox, post_to_runner, post_to_helper

    def with_own_rights(self, request: PostRequest) -> Any:
        if self._offers_left > 0 and len(request.posts) == 1 and not request.is_pending:
            from runner.operations.posting import post_socket

            request = request._replace(receipt=os.urandom(16).hex())
            if result := post_socket.offer(request):
                self._offers_left -= 1
                return result
        self._offers_left = 0
        try:
            return Router.with_own_rights(self, request)
        except UserError as error:
            raise PostError(str(error)) from None


router = _PostRouter()
