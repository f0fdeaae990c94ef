"""Reading a run's TASK_REPORT file as it grows."""

from __future__ import annotations

import os
from contextlib import suppress
from io import BytesIO

from runner.launcher.run.result import is_result_key, result_of

_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
_MAX_CURSOR_BYTES = 100_000  # A cursor has to fit into the next run's environment.
_MAX_READ_BYTES = 4_000_000  # Of more new text than this, only the end is read.
_MAX_SEARCH_BYTES = 20_000_000  # A larger file is not searched for a result, as that would hold up other runs.


class Report:
    progress: float | None = None
    cursor: str | None = None
    continues = False
    retry = b""  # As it was written. The engine reads it.
    error = b""  # A Python script's exception. It comes through this file because the channel is closed by then.
    problem = ""  # Why the file's content fails the run.
    exists = False
    _has_result = _has_unread_part = False
    _offset = 0
    _starts_mid_line = False

    def __init__(self, path: str) -> None:
        self.path = path

    def read(self, *, last: bool) -> bool:
        """Take in the new lines. True if the progress or the cursor changed."""
        if not os.access(self.path, os.F_OK):
            return False
        self.exists = True
        before = self.progress, self.cursor
        with suppress(OSError):
            fd = os.open(self.path, _OPEN_FLAGS)
            try:
                self._read(fd, last)
            finally:
                os.close(fd)
        return before != (self.progress, self.cursor)

    def result(self) -> str | None:
        """Call it after the last `read`. Raises ValueError if the result cannot be used."""
        if not (self._has_result or self._has_unread_part):
            return None
        with suppress(OSError), open(os.open(self.path, _OPEN_FLAGS), "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) <= _MAX_SEARCH_BYTES:
                return result_of(BytesIO(file.read(size)))
            if self._has_result or is_result_key(file.read(100).partition(b"=")[0]):
                raise ValueError("its TASK_REPORT is larger than 20 MB, so its result was not read; report less")
        return None

    def _read(self, fd: int, last: bool) -> None:
        size = os.fstat(fd).st_size
        if size < 4096 or size < self._offset:  # It may have been written afresh, with `>` in place of `>>`.
            self._offset, self._starts_mid_line = 0, False
        if size - self._offset > _MAX_READ_BYTES:
            self._offset, self._starts_mid_line = size - _MAX_READ_BYTES, True
            self._has_unread_part = True
        data = os.pread(fd, size - self._offset, self._offset)
        *lines, rest = (data + b"\n" if last else data).split(b"\n")
        self._offset += len(data) - len(rest)
        if lines and self._starts_mid_line:
            del lines[0]
            self._starts_mid_line = False
        for line in lines:
            self._parse(line.removesuffix(b"\r"))

    def _parse(self, line: bytes) -> None:
        key, equals, value = line.partition(b"=")
        key = key.strip().lower()
        if key == b"cursor" and equals:
            if len(value) > _MAX_CURSOR_BYTES or b"\0" in value:
                self.problem = (
                    f"the cursor in TASK_REPORT has a NUL or is over {_MAX_CURSOR_BYTES:,} bytes; save a shorter one"
                )
            else:
                self.cursor = value.decode(errors="replace")
        elif key == b"progress":
            with suppress(ValueError):
                if abs(number := float(value.strip().rstrip(b"%"))) < float("inf"):
                    self.progress = number
        elif key == b"continue":
            self.continues = value.strip().lower() in (b"true", b"1", b"yes")
        elif key == b"retry":
            self.retry = value[:1000]
        elif is_result_key(key):
            self._has_result = True
        elif key == b"\0error":
            self.error = value.replace(b"\0", b"\n")
