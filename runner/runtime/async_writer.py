"""Writes to stdout and stderr from a thread, so that a stalled terminal or pipe never holds up the engine."""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

_MAX_BUFFERED_BYTES = 20_000_000


class _Write(NamedTuple):
    fd: int
    data: bytes


class AsyncWriter:
    def __init__(self, format_note: Callable[[str], str]) -> None:
        """`format_note` turns the notice about dropped output into a log line."""
        self._format_note = format_note
        self._waiting: deque[_Write] = deque()
        self._changed = threading.Condition()
        self._size = self._dropped = 0
        self._closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def write(self, fd: int, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        with self._changed:
            if self._size > _MAX_BUFFERED_BYTES:
                self._dropped += len(data)
                return
            if self._dropped:
                note = self._format_note(f"{self._dropped:,} bytes were not shown, since nothing read them")
                data = f"{note}\n".encode() + data
            self._waiting.append(_Write(fd, data))
            self._size, self._dropped = self._size + len(data), 0
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(2)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if not self._waiting:
                    return
                fd, parts = self._waiting[0].fd, []
                while self._waiting and self._waiting[0].fd == fd:
                    parts.append(self._waiting.popleft().data)
            data = memoryview(b"".join(parts))
            size = len(data)
            with suppress(OSError):
                while data:
                    data = data[os.write(fd, data) :]
            with self._changed:
                self._size -= size
