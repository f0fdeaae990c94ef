"""Waiting for descriptors and deadlines."""

from __future__ import annotations

import select
import sys
import time
from collections.abc import Callable

from runner.launcher.wire import Wire

NEVER = float("inf")
_REALTIME_COARSE = 5


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def coarse_now_ms() -> int:
    """Linux's coarse clock, which lags by up to a tick. C's time() reads it, and so does Python's time.strftime()."""
    return time.clock_gettime_ns(_REALTIME_COARSE) // 1_000_000 if sys.platform == "linux" else now_ms()


class EventLoop:
    """Keeps only the earliest deadline, `wake`. When it comes, the launcher calls every part's `sweep`.

    Each `sweep` acts on its deadlines that have come, and registers the others again through `is_due`.
    """

    def __init__(self) -> None:
        if sys.platform == "linux":
            self._poller = select.epoll()
        else:
            self._poller = select.poll()
        self._readers: dict[int, Callable[[int], object]] = {}
        self._writers: dict[int, Wire] = {}
        self.wake = NEVER

    def watch(self, fd: int, reader: Callable[[int], object]) -> None:
        if fd not in self._readers:
            self._poller.register(fd, select.POLLIN)
        self._readers[fd] = reader

    def forget(self, fd: int) -> None:
        self._poller.unregister(fd)
        del self._readers[fd]
        self._writers.pop(fd, None)

    def send(self, wire: Wire, data: bytes) -> None:
        wire.outgoing += data
        if wire.fd not in self._writers and not wire.push():
            self._writers[wire.fd] = wire
            self._poller.modify(wire.fd, select.POLLIN | select.POLLOUT)

    def wake_by(self, deadline: float) -> None:
        if deadline < self.wake:
            self.wake = deadline

    def is_due(self, deadline: float, now: float) -> bool:
        """Whether the deadline has come. If not, the loop wakes for it."""
        if deadline <= now:
            return True
        self.wake_by(deadline)
        return False

    def poll(self, *, block: bool) -> None:
        wait = min(max(self.wake - time.monotonic(), 0), 3600) if block else 0
        if sys.platform == "linux":
            # epoll rounds up to a millisecond, and the kernel adds a thousandth: stop short, and let select finish.
            if 0 < wait < 0.002:
                select.select([self._poller], [], [], wait)
                wait = 0
            ready = self._poller.poll(max(wait * 0.998 - 0.001, 0))
        else:
            ready = self._poller.poll(wait * 1000)
        for fd, mask in ready:
            if mask & select.POLLOUT and fd in self._writers and self._writers[fd].push():
                del self._writers[fd]
                self._poller.modify(fd, select.POLLIN)
            if fd in self._readers:
                self._readers[fd](fd)
