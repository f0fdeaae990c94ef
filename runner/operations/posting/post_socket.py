"""Hands a process's first posts to the `watch` on its state, which is far quicker than loading the store.

This is only a shortcut. Unless the runner answers that it has stored the job, the caller stores it itself, and so gets
any error first hand. Both use the post's receipt, so that a job whose answer was lost is not stored twice.

The client sends one Offer as JSON, and the server (runtime/post_server.py) answers with a PostedJob or closes. The
socket is in the state folder, so only those who could write to the database can reach it.

A task's own Python imports this, so it must run on 3.9. It imports little: tests/sdk/test_first_post.py has the list.
"""

from __future__ import annotations

import _socket
import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from runner.model.post import RUN_STATE, PostedJob, PostRequest, PostResult
from runner.model.record import NamedTuple

TIMEOUT_S = 1.0
# With a post's flags and the task folder, these decide which state it goes to, and who is recorded as its poster.
_VARIABLES = (
    *("SCRIPTRUNNER_STATE", "SCRIPTRUNNER_DATABASE", "SCRIPTRUNNER_PROJECT", "SCRIPTRUNNER_ENV"),
    *("XDG_STATE_HOME", "HOME", "SUDO_USER"),
)


class Offer(NamedTuple):
    request: PostRequest  # For one job.
    variables: list[str | None] | None  # The caller's `variables()`. None in a run, which posts to its own state.
    has_driver: (
        bool  # The caller could use PostgreSQL. If not, it must learn that from its first post, not a later one.
    )
    deadline: float  # By the monotonic clock. After it, the caller no longer waits for the answer.


def variables() -> list[str | None]:
    return [os.environ.get(name) for name in _VARIABLES]


@contextmanager
def address(state: str) -> Iterator[str]:
    """The state folder's own path may be too long for a socket's address. Without /proc, there is no shortcut."""
    folder = os.open(state, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/posts.socket"
    finally:
        os.close(folder)


def offer(request: PostRequest) -> PostResult | None:
    """None if the job was not stored, or may not have been."""
    with suppress(OSError, ValueError, TypeError):
        if (found := _addressed(request)) is not None:
            answer = PostedJob(*json.loads(_exchange(*found)))
            return PostResult(answer.task, [answer])
    return None


def _addressed(request: PostRequest) -> tuple[str, Offer] | None:
    """The state folder that the post seems to be for, and what to send there. The runner checks that it is."""
    deadline = time.monotonic() + TIMEOUT_S
    if state := os.environ.get(RUN_STATE):
        return None if any(request.flags.values()) else (state, Offer(request, None, True, deadline))
    if sys.version_info < (3, 11):  # noqa: UP036
        return None
    from runner.config.paths import task_folder

    flags = {**request.flags, "tasks": task_folder(request.flags)}
    if not (state := _likely_state(flags)):
        return None
    has_driver = any(finder.find_spec("psycopg", None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return state, Offer(request._replace(flags=flags), variables(), has_driver, deadline)


def _likely_state(flags: Mapping[str, object]) -> str | None:
    if named := flags.get("state") or os.environ.get("SCRIPTRUNNER_STATE"):
        return str(named) if os.path.isabs(str(named)) else None
    from runner.store.folder import runner_directory

    for uid, runner in runner_directory.live_entries(runner_directory.RUNNERS):
        if uid == os.geteuid() and isinstance(runner, dict) and runner.get("tasks") == flags["tasks"]:
            return str(runner.get("state"))
    return None


def _exchange(state: str, offer: Offer) -> bytes:
    if os.stat(state).st_uid != os.geteuid() or not os.access(state, os.W_OK):
        raise PermissionError(state)
    # The `socket` module takes as long to import as the post takes.
    with closing(_socket.socket(_socket.AF_UNIX)) as client, address(state) as path:
        client.settimeout(TIMEOUT_S)
        client.connect(path)
        client.sendall(json.dumps(offer).encode(), getattr(_socket, "MSG_NOSIGNAL", 0))
        client.shutdown(_socket.SHUT_WR)
        return b"".join(iter(lambda: client.recv(4096), b""))
