"""What loading may leave behind that a forked child could not use, or would not get."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import fcntl
import gc
import os
import stat
import sys
import time

from .inputs import has_children
from .native import find_native
from .unnamed import unnamed_file

_MAX_OUTPUT_BYTES = 1_000_000
_native = find_native()


class RedirectedOutput(Exception):
    """The loading moved or copied stdout or stderr, which a child gets anew."""


class captured_output:
    """Adds what its block prints to the list, by stream, so that each run can print it as a cold run would."""

    def __init__(self, output: list[tuple[int, bytes]]) -> None:
        self._output = output

    def __enter__(self) -> None:
        self._copies = {stream: (os.dup(stream), unnamed_file(b"")) for stream in (1, 2)}
        for stream, (_, memory) in self._copies.items():
            os.dup2(memory, stream)

    def __exit__(self, *_: object) -> None:
        for file in (sys.stdout, sys.stderr):
            file.flush()
        if _native:
            _native.fflush(None)
        for stream, (original, memory) in self._copies.items():
            if {fd for fd in descriptors() if os.path.sameopenfile(fd, memory)} != {stream, memory}:
                raise RedirectedOutput
            if data := os.pread(memory, min(os.fstat(memory).st_size, _MAX_OUTPUT_BYTES), 0):
                self._output.append((stream, data))
            os.dup2(original, stream)
            os.close(original)
            os.close(memory)


def descriptors() -> set[int]:
    return {int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")}


def shared_descriptor(given: set[int]) -> str:
    """What one that was opened since refers to, if it has a position or a peer that runs would share."""
    for fd in descriptors() - given:
        mode, flags = os.fstat(fd).st_mode, fcntl.fcntl(fd, fcntl.F_GETFL)
        is_log = stat.S_ISREG(mode) and flags & os.O_APPEND and flags & os.O_ACCMODE == os.O_WRONLY
        if not is_log and not stat.S_ISCHR(mode):
            return "a socket" if stat.S_ISSOCK(mode) else os.readlink(f"/proc/self/fd/{fd}")
    return ""


def find_hazard(given: set[int]) -> str:
    """Why the process is not safe to fork; empty if it is."""
    gc.collect()
    if _thread._count():
        return "leaves a thread running"
    if what := shared_descriptor(given):
        return f"leaves {what} open"
    if has_children():
        return "leaves a process running"
    if any(_signal.getitimer(which)[0] for which in (_signal.ITIMER_REAL, _signal.ITIMER_VIRTUAL, _signal.ITIMER_PROF)):
        return "leaves a timer set"
    if "gevent.monkey" in sys.modules or "eventlet" in sys.modules:
        return "loads a library that patches os.fork"
    if len(os.listdir("/proc/self/task")) > 1:  # OpenBLAS, for one, ends its threads for a fork.
        if not (pid := os.fork()):
            os._exit(0)
        os.waitpid(pid, 0)
        for _ in range(50):  # A thread that has been joined stays in the list for a moment.
            if len(os.listdir("/proc/self/task")) == 1:
                return ""
            time.sleep(0.002)
        return "leaves a thread running"
    return ""
