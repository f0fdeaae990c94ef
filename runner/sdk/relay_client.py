"""Posts and looks up jobs through another process. All three servers speak the protocol of operations/posting/relay.py:

- a test's sandbox (testing/executor.py), for the runs that the test started;
- the runner (runtime/relay_server.py), for a run under another `@user`;
- a helper process under the runner's Python, for a Python that cannot open the database itself.
"""

from __future__ import annotations

import atexit
import glob
import json
import os
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from runner.model.job_snapshot import JobError, JobQuery, JobSnapshot
from runner.model.post import PostError, PostRequest, PostResult
from runner.operations.posting.relay import Connection

_RESTART_WAIT_S = 5  # A run outlives a restart of its runner, so it waits this long for the next one.
_RUNNER_TIMEOUT_S = 60
_HELPER_CODE = "import sys; sys.path.append(sys.argv[1]); from runner.operations.relay_helper import main; main()"


@contextmanager
def _expecting_answer(server: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = error if isinstance(error, OSError) else "it ended"
        raise PostError(f"{server} gave no answer ({cause}), so the job may be missing{advice}") from None


@contextmanager
def _expecting_job(server: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise JobError(f"{server} gave no answer ({error if isinstance(error, OSError) else 'it ended'})") from None


def post_to_sandbox(address: str, request: PostRequest) -> PostResult:
    with _expecting_answer("the test"), ExitStack() as stack:
        return _connect(stack, address, timeout=None).post(request)


def ask_sandbox(address: str, query: JobQuery) -> JobSnapshot:
    with _expecting_job("the test"), ExitStack() as stack:
        return _connect(stack, address, timeout=None).look_up(query)


def post_to_runner(prefix: str, request: PostRequest) -> PostResult:
    with ExitStack() as stack:
        if not (connection := _connect_to_runner(stack, prefix, time.monotonic() + _RESTART_WAIT_S)):
            raise PostError(
                "a run under another @user posts through its runner, and none answers, so nothing was posted; "
                f"start the runner again, on Linux and with {os.path.dirname(prefix)} writable"
            )
        with _expecting_answer("the runner", "; see the runner's log"):
            return connection.post(request)


def ask_runner(prefix: str, query: JobQuery) -> JobSnapshot:
    """A query changes nothing, so it is repeated if the runner is restarted meanwhile."""
    wait_until = time.monotonic() + query.wait_s
    while True:
        with ExitStack() as stack:
            try:
                connection = _connect_to_runner(stack, prefix, max(wait_until, time.monotonic() + _RESTART_WAIT_S))
            except PostError as error:
                raise JobError(str(error)) from None
            if connection:
                with suppress(OSError, ValueError):
                    return connection.look_up(query._replace(wait_s=max(wait_until - time.monotonic(), 0)))
        if not connection or time.monotonic() > wait_until + _RESTART_WAIT_S:
            raise JobError("a run under another @user reads jobs through its runner, and none answers; start it again")


def _connect_to_runner(stack: ExitStack, prefix: str, deadline: float) -> Connection | None:
    """Any live runner on this run's state will do. Each lists its socket in a file whose path starts with `prefix`."""
    while time.monotonic() < deadline:
        for path in glob.glob(f"{glob.escape(prefix)}*"):
            with suppress(OSError, ValueError), ExitStack() as attempt:
                if os.lstat(path).st_uid != 0:  # Anyone can write to that folder, and only root runs other users.
                    continue
                with open(path) as entry:
                    connection = _connect(attempt, f"\0{json.load(entry)}", _RUNNER_TIMEOUT_S)
                _, uid = connection.peer()
                if uid == 0:
                    connection.await_ready()  # Until this succeeds nothing was sent, so trying again is safe.
                    stack.push(attempt.pop_all())
                    return connection
        time.sleep(0.05)
    return None


def _connect(stack: ExitStack, address: str, timeout: float | None) -> Connection:
    client = stack.enter_context(socket.socket(socket.AF_UNIX))
    client.settimeout(timeout)
    client.connect(address)
    return stack.enter_context(closing(Connection(client)))


class _Helper:
    def __init__(self) -> None:
        ours, theirs = _socket_pair()
        self.connection = Connection(ours)
        self.queries, their_queries = _socket_pair()
        package_parent = os.path.realpath(__file__).rsplit(os.sep, 3)[0]
        # -E and -P: the task's PYTHONPATH and working folder are meant for another interpreter.
        command = [os.environ["TASK_RUNNER_PYTHON"], "-E", "-P", "-c", _HELPER_CODE, package_parent]
        with theirs, their_queries:
            self.process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=their_queries.fileno(), stderr=subprocess.DEVNULL
            )


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair()
    ours.settimeout(None)  # The script may have set a default.
    return ours, theirs


_helper: _Helper | None = None
_lock = threading.Lock()


def _live_helper() -> _Helper:
    """The first use starts the helper, and later ones share it. The caller holds the lock."""
    global _helper
    if _helper and _helper.process.poll() is not None:
        _stop_helper()
    _helper = _helper or _Helper()
    return _helper


def ask_helper(query: JobQuery) -> JobSnapshot:
    with _expecting_job("the process that reads jobs"):
        ours, theirs = _socket_pair()
        with closing(Connection(ours)) as connection:
            with theirs, _lock:
                socket.send_fds(_live_helper().queries, [b"."], [theirs.fileno()])
            return connection.look_up(query)


def post_to_helper(request: PostRequest) -> PostResult:
    with _lock, _expecting_answer("the process that stores jobs"):
        helper = _live_helper()
        try:
            return helper.connection.post(request)
        except BaseException as error:
            if not isinstance(error, PostError):  # A late answer must not be taken for that of the next post.
                _stop_helper()
            raise


@atexit.register
def _stop_helper() -> None:
    global _helper
    helper, _helper = _helper, None
    if helper:
        helper.connection.close()
        helper.queries.close()
        helper.process.kill()
        helper.process.wait()


def _forget_after_fork() -> None:
    global _helper, _lock
    _helper, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_after_fork)
