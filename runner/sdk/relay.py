"""Posts through another process: a helper under the runner's own Python, or a test's queue.

A request is one line of JSON, the arguments of the post. The answer is one too: the job, or the refusal as a string.
"""

from __future__ import annotations

import atexit
import json
import os
import socket
import subprocess
import threading
from typing import Any, Callable

from runner.sdk.posting import PostError, store

_HELPER = "import sys; sys.path.append(sys.argv[1]); from runner.sdk.relay import main; main()"


class _Line:
    def __init__(self, address: str | None) -> None:
        self.address = address
        self.helper: subprocess.Popen[bytes] | None = None
        python = os.environ.get("TASK_RUNNER_PYTHON")
        if address:
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(address)
        elif python:
            self.socket, theirs = socket.socketpair()
            home = os.path.realpath(__file__).rsplit(os.sep, 3)[0]
            # -E and -P: the task's PYTHONPATH and working folder are meant for another interpreter.
            with theirs:
                self.helper = subprocess.Popen(
                    [python, "-E", "-P", "-c", _HELPER, home],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
        else:
            raise PostError("outside a run, runner.post needs Python 3.11 or later; use `scriptrunner post`")
        self.socket.settimeout(None)  # The script may have set a default.
        self.answers = self.socket.makefile("rb")

    def close(self) -> None:
        self.answers.close()
        self.socket.close()


_line: _Line | None = None
_lock = threading.Lock()


def ask(request: list[Any], address: str | None) -> tuple[int, str, bool]:
    global _line
    with _lock:
        if _line and (_line.address != address or (_line.helper and _line.helper.poll() is not None)):
            _hang_up()
        reply = None
        try:
            _line = _line or _Line(address)
            _line.socket.sendall(json.dumps(request).encode() + b"\n")
            reply = json.loads(_line.answers.readline())
        except (OSError, ValueError) as error:
            cause = error if isinstance(error, OSError) else "it ended"
            raise PostError(f"the process that stores jobs gave no answer ({cause}); the job may be missing") from None
        finally:
            if reply is None:  # A late answer must not be taken for that of the next post.
                _hang_up()
    if isinstance(reply, str):
        raise PostError(reply)
    return reply[0], reply[1], reply[2]


@atexit.register
def _hang_up() -> None:
    global _line
    line, _line = _line, None
    if line:
        line.close()
        if line.helper:
            line.helper.kill()
            line.helper.wait()


def _forget_after_fork() -> None:
    global _line, _lock
    _line, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_after_fork)


def answer(request: bytes, accept: Callable[..., tuple[int, str, bool]]) -> bytes:
    reply: object
    try:
        reply = accept(*json.loads(request))
    except Exception as error:
        reply = str(error) if isinstance(error, PostError) else f"{type(error).__name__}: {error}"
    return json.dumps(reply).encode() + b"\n"


def main() -> None:
    """The helper. It ends when the poster hangs up."""
    connection = socket.socket(fileno=0)
    connection.setblocking(True)
    for request in connection.makefile("rb"):
        connection.sendall(answer(request, store))
