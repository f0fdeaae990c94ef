"""The few things that only C can do. It uses `_ctypes`, since `ctypes` takes milliseconds and imports more."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

_ENCODING = sys.getfilesystemencoding()
_RUSAGE_BYTES = 512  # More than `struct rusage` takes anywhere.
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36


class Native:
    """Making one raises ImportError or OSError where it cannot work, as on anything but Linux."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError("not Linux")
        c: Any = __import__("_ctypes")
        self._char: Any = type("Char", (c._SimpleCData,), {"_type_": "c"})
        integer = type("Integer", (c._SimpleCData,), {"_type_": "i"})
        function = type("Function", (c.CFuncPtr,), {"_flags_": c.FUNCFLAG_CDECL, "_restype_": integer})
        self.function: Callable[[str], Any] = lambda name: function(c.dlsym(c.dlopen(None), name))
        self.fflush, self.prctl, self._putenv, self._wait4 = map(self.function, ("fflush", "prctl", "putenv", "wait4"))
        self._usage_type = self._array(_RUSAGE_BYTES)
        self._entries: dict[bytes, bytes] = {}
        self._previous_entries: dict[bytes, bytes | None] = {}
        with open("/proc/self/stat", "rb") as file:
            self._bounds = [int(field) for field in file.read().rpartition(b")")[2].split()[45:49]]
        if len(self._bounds) < 4 or not all(self._bounds):
            raise OSError("the kernel does not say where the command line is")
        self._title = self._memory(*self._bounds[:2])
        self._marker = self._title[:0]

    def _array(self, size: int) -> Any:
        return self._char * size

    def _memory(self, start: int, end: int) -> memoryview:
        return memoryview(self._array(end - start).from_address(start)).cast("B")

    def reap(self, pid: int) -> tuple[int, int, int]:
        """A child that has exited. Returns its CPU microseconds, its peak memory in bytes and its page faults.

        `os.wait4` would import `resource`, and so hide a module of that name from the scripts.
        """
        usage = self._usage_type()
        if self._wait4(pid, None, os.WNOHANG, usage) != pid:
            raise ChildProcessError
        fields = memoryview(usage).cast("B").cast("l")
        user_s, user_us, system_s, system_us, kilobytes, _, _, _, faults = fields[:9]
        return (user_s + system_s) * 1_000_000 + user_us + system_us, kilobytes * 1024, faults

    def set_title(self, argv: Iterable[str]) -> None:
        """What `ps` shows."""
        room = len(self._title)
        self._title[:] = b"\0".join(map(os.fsencode, argv))[: room - 1].ljust(room, b"\0")

    def set_name(self, name: str) -> None:
        """The name that `pgrep -x` and `pidof -x` match. The kernel keeps 15 bytes of it."""
        self.prctl(_PR_SET_NAME, os.fsencode(name), None, None, None)

    def reserve_marker(self) -> None:
        """Find the memory of the blank TASK_REPORT that the forkserver was started with, for `set_marker`."""
        start = b"TASK_REPORT="
        size = len(os.environ.pop("TASK_REPORT"))
        memory = self._memory(*self._bounds[2:])
        at = (b"\0" + bytes(memory)).index(b"\0" + start) + len(start)
        self._marker = memory[at : at + size]

    def set_marker(self, report: str) -> None:
        """Set the TASK_REPORT that /proc/PID/environ shows, by which the launcher finds a run's orphans."""
        room = len(self._marker)
        self._marker[:] = os.fsencode(report)[:room].ljust(room, b"\0")

    def set_variables(self, variables: dict[str, str]) -> None:
        """Like `os.environ.update`, but without its leak: setenv keeps every value that it was ever given.

        putenv uses our bytes without copying them. The previous value is kept too: another thread may be reading it.
        """
        putenv, entries, previous = self._putenv, self._entries, self._previous_entries
        known = os.environb._data  # type: ignore[attr-defined]
        for name, value in variables.items():
            key = name.encode()
            known[key] = data = value.encode(_ENCODING, "surrogateescape")  # `os.fsencode`, at half the cost.
            previous[key] = entries.get(key)
            entries[key] = entry = key + b"=" + data
            putenv(entry)

    def copy_variables(self) -> None:
        """Give the C library its own copies, before the interpreter's shutdown frees ours."""
        for key in self._entries.keys() & os.environb.keys():
            os.putenv(key, os.environb[key])


def find_native() -> Native | None:
    try:
        return Native()
    except (ImportError, OSError, AttributeError):
        return None


def become_subreaper() -> bool:
    native = find_native()
    return native is not None and bool(native.prctl(_PR_SET_CHILD_SUBREAPER, 1, None, None, None) == 0)
