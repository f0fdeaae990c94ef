"""The protocol by which one process stores and reads jobs for another. sdk/relay_client.py lists the servers.

Each message is one line of JSON. The server says READY, the client sends a PostRequest, and the server answers with a
PostResult. Or the client sends a JobQuery, as an object, and gets a JobSnapshot. In place of any of its messages, the
server may send an error as a string.

The client imports this under a task's own Python, so it must run on 3.9 with only the standard library.
"""

from __future__ import annotations

import json
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

from runner.model.job_snapshot import Attempt, JobError, JobNotFound, JobQuery, JobSnapshot
from runner.model.post import (
    MAX_BYTES_PER_POST,
    PendingPost,
    Post,
    PostedJob,
    PostError,
    PostOptions,
    PostRequest,
    PostResult,
)

READY = True
MAX_WAIT_S = 30  # For a longer wait the client asks again, so a server does not go on for a client that has gone.
_MAX_REQUEST_BYTES = 4 * MAX_BYTES_PER_POST  # JSON escapes the payloads once more, and each job has its options.


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self._socket, self._lines = connected, connected.makefile("rb")
        self._is_ready = False

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def peer(self) -> tuple[int, int]:
        """The process id and user id at the other end, as the kernel reports them. Linux only."""
        pid, uid, _ = struct.unpack("iII", self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return pid, uid

    def send(self, message: object) -> None:
        self._socket.sendall(json.dumps(message, default=datetime.isoformat).encode() + b"\n")

    def await_ready(self) -> None:
        if not self._is_ready and self._receive() is not READY:
            raise ValueError("the server did not say READY")
        self._is_ready = True

    def _receive(self) -> Any:
        """The server's next message. An error is raised as a PostError."""
        message = json.loads(self._lines.readline())
        if isinstance(message, str):
            raise PostError(message)
        return message

    def post(self, request: PostRequest) -> PostResult:
        """The client's side of one post."""
        # The server refuses an option of the wrong type. One that JSON cannot hold reaches it as an object.
        line = json.dumps(request, default=lambda _: {}).encode() + b"\n"
        if len(line) > _MAX_REQUEST_BYTES:
            raise PostError("this is too much to post at once from this run; post the jobs in several parts")
        self.await_ready()
        self._is_ready = False
        self._socket.sendall(line)
        task, jobs, pending = self._receive()
        return PostResult(task, [PostedJob(*job) for job in jobs], pending and PendingPost(*pending))

    def look_up(self, query: JobQuery) -> JobSnapshot:
        """The client's side of one query."""
        try:
            self.await_ready()
            self._is_ready = False
            self.send(query._asdict())
            reply = self._receive()
        except PostError as error:
            raise JobError(str(error)) from None
        if "not_found" in reply:
            raise JobNotFound(reply["not_found"])
        attempts = [Attempt(**_with_times(dict(zip(Attempt._fields, row)))) for row in reply["attempts"]]
        return JobSnapshot(**_with_times(reply))._replace(attempts=attempts)

    def next_request(self) -> PostRequest | JobQuery | None:
        """None if the client has closed the connection, or sent something else."""
        self.send(READY)
        if not (line := self._lines.readline(_MAX_REQUEST_BYTES)):
            return None
        if (request := _request(line)) is None:
            self.send("the request is not a post; use runner.post or `scriptrunner post`")
        return request

    def answer_post(self, request: PostRequest, store: Callable[[PostRequest], PostResult]) -> None:
        from runner.model.errors import UserError

        reply: object
        try:
            reply = store(request)
        except (UserError, PostError) as error:
            reply = str(error)
        except Exception as error:
            reply = f"the job could not be stored: {error!r}"
        self.send(reply)

    def answer_query(self, query: JobQuery, look_up: Callable[[JobQuery], JobSnapshot]) -> None:
        from runner.model.errors import NotFound, UserError

        reply: object
        try:
            reply = look_up(query)._asdict()
        except NotFound as error:
            reply = {"not_found": str(error)}
        except UserError as error:
            reply = str(error)
        except Exception as error:
            reply = f"the job could not be read: {error!r}"
        self.send(reply)

    def answer_in_thread(self, query: JobQuery, look_up: Callable[[JobQuery], JobSnapshot]) -> None:
        """So that a client that waits for a job holds up no other. The thread closes the connection."""

        def answer() -> None:
            with closing(self), suppress(OSError):
                self.answer_query(query._replace(wait_s=min(query.wait_s, MAX_WAIT_S)), look_up)

        threading.Thread(target=answer, daemon=True).start()


def _with_times(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: datetime.fromisoformat(v) if v and name.endswith("_at") else v for name, v in fields.items()}


def _request(line: bytes) -> PostRequest | JobQuery | None:
    with suppress(TypeError, ValueError):
        if isinstance(sent := json.loads(line), dict):
            query = JobQuery(**sent)
            return query if type(query.job) is int and query.wait_s >= 0 else None
        return request_from(sent)
    return None


def request_from(sent: Any) -> PostRequest:
    """A request as JSON gives it back. Raises TypeError or ValueError if it is not one."""
    task, posts, *rest = sent
    request = PostRequest(task, [Post(payload, PostOptions(*options)) for payload, options in posts], *rest)
    if not (isinstance(task, str) and all(isinstance(post.payload, str) for post in request.posts)):
        raise TypeError("a task's name and its payloads are text")
    return request
