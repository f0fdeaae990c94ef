"""Measures the CPU time and peak memory of each run of a persistent worker, from inside its process."""

from __future__ import annotations

import os
import sys
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage
from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    Usage = tuple[int, int | None]  # CPU time in milliseconds, and peak memory in bytes.

MAX_RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # Of `ru_maxrss`, in bytes.
_MIN_INTERVAL_S = 0.0005  # A run that ends this soon after the last reading has used next to nothing.
_MEMORY_INTERVAL_S = 0.005  # Without a page fault, memory can only have shrunk, so it is read no more often than this.
_RESET_PEAK = b"5"


def read_proc(path: str) -> bytes:
    """A file under /proc. Empty if its process is gone, or we may not look at it."""
    try:
        fd = os.open(f"/proc/{path}", os.O_RDONLY)
        try:
            data = b""
            while more := os.read(fd, 8192):
                data += more
            return data
        finally:
            os.close(fd)
    except OSError:
        return b""


def size_in(text: bytes, name: bytes) -> int:
    """The bytes on a line such as `VmRSS:  120 kB`; 0 if there is no such line."""
    start = text.find(b"\n" + name + b":")
    return int(text[start + len(name) + 2 : text.index(b"kB", start)]) * 1024 if start >= 0 else 0


class JobMeter:
    """The first run is measured from the start of the process, so it includes the imports and building the class."""

    def __init__(self) -> None:
        self.cpu_s = 0.0  # Of the process and the children that it has waited for, at the last reading.
        self._next_reading = self._next_memory_reading = 0.0
        self._faults = self._resident = self._children_peak = 0
        self._old_peak = 0  # Set where the kernel's record of the peak cannot be reset.
        self._idle: Usage = (0, None)

    def begin(self) -> None:
        """Leave out what its threads have used since the last run."""
        if monotonic() >= self._next_reading:
            self._read_cpu()

    def end(self, now: float) -> Usage:
        if now < self._next_reading:
            return self._idle
        self._next_reading = now + _MIN_INTERVAL_S
        cpu_before, peak = self.cpu_s, self._resident
        faults, children_peak = self._read_cpu()
        if faults != self._faults or now >= self._next_memory_reading:
            self._faults, self._next_memory_reading = faults, now + _MEMORY_INTERVAL_S
            peak = self._take_peak()
        if children_peak > self._children_peak:  # It is the highest of all children so far.
            self._children_peak, peak = children_peak, max(peak, children_peak)
        return int((self.cpu_s - cpu_before) * 1000), peak or None

    def _read_cpu(self) -> tuple[int, int]:
        """Returns what the same calls say of memory: its own page faults, and its children's peak."""
        own, children = getrusage(RUSAGE_SELF), getrusage(RUSAGE_CHILDREN)
        self.cpu_s = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
        return own.ru_minflt + own.ru_majflt, children.ru_maxrss * MAX_RSS_UNIT

    def _take_peak(self) -> int:
        """The most that it has held since the last call."""
        status = read_proc("self/status")
        self._resident = size_in(status, b"VmRSS")
        self._idle = 0, self._resident or None
        peak = size_in(status, b"VmHWM") or getrusage(RUSAGE_SELF).ru_maxrss * MAX_RSS_UNIT
        is_new = peak > self._old_peak
        if peak > self._resident and not _reset_peak():
            self._old_peak = peak
        return peak if is_new else self._resident


def _reset_peak() -> bool:
    try:
        with open("/proc/self/clear_refs", "wb", buffering=0) as file:
            return bool(file.write(_RESET_PEAK))
    except OSError:
        return False
