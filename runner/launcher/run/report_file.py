"""Reading a run's TASK_REPORT file as it grows."""

from __future__ import annotations

import os
from contextlib import suppress

_LONGEST_LINE = 100_000  # A cursor has to fit into the next run's environment.
_MOST_AT_ONCE = 4_000_000


class Report:
    progress: float | None = None
    cursor: str | None = None
    continues = False
    error = (
        b""  # A Python script's exception. Its channel is closed by then, so it comes on a line that starts with NUL.
    )
    fault = ""
    exists = False
    _offset = 0
    _skipping = False

    def __init__(self, path: str) -> None:
        self.path = path

    def read(self, *, last: bool) -> bool:
        """Take in the new lines. True if the progress or the cursor changed."""
        if not os.access(self.path, os.F_OK):
            return False
        self.exists = True
        before = self.progress, self.cursor
        with suppress(OSError):
            fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                self._read(fd, last)
            finally:
                os.close(fd)
        return before != (self.progress, self.cursor)

    def _read(self, fd: int, last: bool) -> None:
        size = os.fstat(fd).st_size
        if size < 4096 or size < self._offset:  # It may have been written afresh, with `>` in place of `>>`.
            self._offset, self._skipping = 0, False
        if size - self._offset > _MOST_AT_ONCE:
            self._offset, self._skipping = size - _MOST_AT_ONCE, True
        data = os.pread(fd, size - self._offset, self._offset)
        *lines, rest = (data + b"\n" if last else data).split(b"\n")
        self._offset += len(data) - len(rest)
        if lines and self._skipping:
            del lines[0]
            self._skipping = False
        for line in lines:
            self._take(line.removesuffix(b"\r"))

    def _take(self, line: bytes) -> None:
        key, equals, value = line.partition(b"=")
        key = key.strip().lower()
        if key == b"cursor" and equals:
            if len(value) > _LONGEST_LINE or b"\0" in value:
                self.fault = (
                    f"the cursor in TASK_REPORT has a NUL or is over {_LONGEST_LINE:,} bytes; save a shorter one"
                )
            else:
                self.cursor = value.decode(errors="replace")
        elif key == b"progress":
            with suppress(ValueError):
                if abs(number := float(value.strip().rstrip(b"%"))) < float("inf"):
                    self.progress = number
        elif key == b"continue":
            self.continues = value.strip().lower() in (b"true", b"1", b"yes")
        elif key == b"\0error":
            self.error = value.replace(b"\0", b"\n")
