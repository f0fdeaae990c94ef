"""The protocol by which one process stores jobs for another. sdk/relay_client.py lists the three servers.

Each message is one line of JSON. The server says READY, the client sends a PostRequest, and the server answers with a
PostResult. In place of either of its messages, the server may send an error as a string.

The client imports this under a task's own Python, so it must run on 3.9 with only the standard library.
"""

from __future__ import annotations

import json
import socket
import struct
from collections.abc import Callable
from typing import Any

from runner.model.post import MAX_BYTES_PER_POST, Post, PostedJob, PostError, PostOptions, PostRequest, PostResult

READY = True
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
        self._socket.sendall(json.dumps(message).encode() + b"\n")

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
        task, jobs = self._receive()
        return PostResult(task, [PostedJob(*job) for job in jobs])

    def serve(self, store: Callable[[PostRequest], PostResult]) -> bool:
        """The server's side of one post. Returns False if the client has closed the connection."""
        from runner.model.errors import UserError

        self.send(READY)
        if not (line := self._lines.readline(_MAX_REQUEST_BYTES)):
            return False
        reply: object
        try:
            reply = store(_request(line))
        except (UserError, PostError) as error:
            reply = str(error)
        except Exception as error:
            reply = f"the job could not be stored: {error!r}"
        self.send(reply)
        return True


def _request(line: bytes) -> PostRequest:
    try:
        task, posts, *rest = json.loads(line)
        request = PostRequest(task, [Post(payload, PostOptions(*options)) for payload, options in posts], *rest)
        if isinstance(task, str) and all(isinstance(post.payload, str) for post in request.posts):
            return request
    except (TypeError, ValueError):
        pass
    raise PostError("the request is not a post; use runner.post or `scriptrunner post`")


def run_helper() -> None:
    """Serve the socket on stdin until the process that started this one closes it."""
    from runner.operations.poster import post_from_python

    connected = socket.socket(fileno=0)
    connected.setblocking(True)
    connection = Connection(connected)
    while connection.serve(post_from_python):
        pass
