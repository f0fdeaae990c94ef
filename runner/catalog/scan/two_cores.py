"""Shares the reading of a large folder's files with a forked child, which saves about a third of the time."""

import os
import select
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from runner.model.side_process import fork_for

MIN_ITEMS = 2000  # For fewer, the fork is not worth it.
MIN_PATIENCE_S = 1.0

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_two_cores(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """As `map`, for work that changes nothing and uses no open descriptor. Never call it in a user's program.

    The child only saves time. If it fails or hangs, this process does its share too, and so raises what it raised.
    """
    if len(items) < MIN_ITEMS or sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        return list(map(work, items))
    import pickle

    try:
        child, pipe = _start(lambda: pickle.dumps(list(map(work, items[1::2]))))
    except OSError:
        return list(map(work, items))
    try:
        began = time.monotonic()
        even = list(map(work, items[::2]))
        answer = _read(pipe, patience_s=max(time.monotonic() - began, MIN_PATIENCE_S))
    finally:
        os.close(pipe)
        with suppress(ProcessLookupError, ChildProcessError):  # If SIGCHLD is ignored, it has gone by itself.
            if not os.waitpid(child, os.WNOHANG)[0]:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
    try:
        odd = pickle.loads(answer)
    except (EOFError, pickle.UnpicklingError):
        odd = list(map(work, items[1::2]))
    results: list[Result] = even + odd
    results[::2], results[1::2] = even, odd
    return results


def _start(answer: Callable[[], bytes]) -> tuple[int, int]:
    """The pid of a child, and the pipe to which it writes the answer."""
    reader, writer = os.pipe()

    def write_answer() -> None:
        with open(writer, "wb") as pipe:
            pipe.write(answer())

    try:
        return fork_for(write_answer, keep=writer), reader
    except OSError:
        os.close(reader)
        raise
    finally:
        os.close(writer)


def _read(pipe: int, patience_s: float) -> bytes:
    """All that is written to it, or nothing if the writer stays silent for that long."""
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    if not poll.poll(patience_s * 1000):
        return b""
    with open(pipe, "rb", closefd=False) as file:
        return file.read()
