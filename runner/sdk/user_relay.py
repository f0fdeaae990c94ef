"""Posts from a run under another `@user`, through its runner. The other end is runtime/relay_server.py.

Each post has a connection of its own, with one line of JSON for each step. The runner says READY, the run sends the
task, payloads, delay, name and queue, and the runner answers with the task's full name and the jobs. In place of
either of its lines, the runner may send a refusal as a string.
"""

from __future__ import annotations

import glob
import json
import os
import socket
import struct
import time
from contextlib import suppress
from typing import Any

from runner.sdk.posting import RELAY_VARIABLE, PostError

READY = True
MAX_REQUEST_BYTES = 50_000_000
_RESTART_WAIT_S = 5  # A run goes on through a restart of its runner.
_ANSWER_TIMEOUT_S = 60


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """The process id and user id at the other end, by the kernel's word."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def send(connection: socket.socket, message: object) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n")


def post(task: str, payloads: list[str], delay: str, name: str | None, queue: str | None) -> tuple[str, list[Any]]:
    """Returns the task's full name, and each job's id, task and whether it is a duplicate."""
    request = json.dumps([task, payloads, delay, name, queue]).encode() + b"\n"
    if len(request) > MAX_REQUEST_BYTES:
        raise PostError("a run under another @user can post at most 50 MB at once; post the jobs in several parts")
    with _connect() as connection:
        try:
            connection.sendall(request)
            full_name, jobs = _receive(connection)
        except (OSError, ValueError):
            raise PostError("the runner gave no answer, so the job may be missing; see the runner's log") from None
    return full_name, jobs


def _receive(connection: socket.socket) -> Any:
    with connection.makefile("rb") as lines:
        reply = json.loads(lines.readline())
    if isinstance(reply, str):
        raise PostError(reply)
    return reply


def _connect() -> socket.socket:
    """A connection to any live runner on this run's state, once it is ready for the request."""
    prefix, deadline = os.environ[RELAY_VARIABLE], time.monotonic() + _RESTART_WAIT_S
    while True:
        for path in glob.glob(f"{glob.escape(prefix)}*"):
            with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
                if os.lstat(path).st_uid != 0:  # Anyone can write to that folder, and only root runs other users.
                    continue
                connection.settimeout(_ANSWER_TIMEOUT_S)
                with open(path) as entry:
                    connection.connect(f"\0{json.load(entry)}")
                if peer_of(connection)[1] == 0 and _receive(connection) is READY:
                    return connection.dup()
        if time.monotonic() > deadline:
            raise PostError(
                "a run under another @user posts through its runner, and none answers, so nothing was posted; "
                f"start the runner again, on Linux and with {os.path.dirname(prefix)} writable"
            )
        time.sleep(0.05)
