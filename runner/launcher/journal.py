"""Events on their way to the engine. Each is on disk before it is sent, and stays there until it is acknowledged.

The journal is a row of numbered files of frames: (number, events) as sent, (NOTES, beginnings) and (SETTLED, number).
It is not synced. It has to outlive the launcher, not the machine: after a reboot its silence proves nothing.
"""

from __future__ import annotations

import marshal
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from runner.launcher.wire import ENDED, OUTPUT, frame

NOTES, SETTLED = 0, -1
WINDOW = 8_000_000  # The most that is sent and not acknowledged. The rest waits on disk.
_SEGMENT = 1_000_000
_MOST_UNWRITTEN = 32_000_000  # While the disk is full, output past this is cut.


class Beginning(NamedTuple):
    """A run that may have started. Its process, once known, is the one with this pid that was born by `seen`."""

    run: int
    at: int
    pid: int
    seen: float
    marker: str


class _Batch:
    __slots__ = ("data", "finished", "number", "offset", "segment", "size")

    def __init__(self, number: int, events: list[tuple[Any, ...]]) -> None:
        self.number = number
        self.data = frame((number, events))  # Dropped once it is on disk, unless it is about to be sent.
        self.size = len(self.data)
        self.finished = [event[1] for event in events if event[0] >= ENDED]
        self.segment = self.offset = 0


class Journal:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.events: list[tuple[Any, ...]] = []
        self._begun: dict[int, tuple[Any, ...]] = {}
        self._notes: list[tuple[Any, ...]] = []
        self._sent: deque[_Batch] = deque()
        self.unsent: deque[_Batch] = deque()
        self.unwritten: deque[_Batch] = deque()
        self.backlog = self._in_flight = self._number = 0
        self._oldest = self._segment = 1
        self._size = 0
        self._fd = os.open(segment_path(folder, 1), os.O_WRONLY)

    def begin(self, run: int, at: int, pid: int, seen: float, marker: str) -> None:
        self._begun[run] = note = (run, at, pid, seen, marker)
        self._notes.append(note)

    def finish(self, event: tuple[Any, ...]) -> None:
        self._begun.pop(event[1], None)
        self.events.append(event)

    def finished(self) -> set[int]:
        """The runs whose last event is not acknowledged yet."""
        self.commit()
        return {run for batch in (*self._sent, *self.unsent) for run in batch.finished}

    def commit(self) -> OSError | None:
        """Write what is new. Events that cannot be written are still sent, and written later."""
        if self.events:
            if self.unwritten and self.backlog > _MOST_UNWRITTEN:
                self.events = [event for event in self.events if event[0] != OUTPUT]
            if self.events:
                self._number += 1
                batch = _Batch(self._number, self.events)
                self.events = []
                self.backlog += batch.size
                self.unsent.append(batch)
                self.unwritten.append(batch)
        if not (self.unwritten or self._notes):
            return None
        if self._size > _SEGMENT:
            self._rotate()
        try:
            # A frame at a time, so that a full disk is found out without copying all that waits.
            while self.unwritten:
                batch = self.unwritten[0]
                batch.offset, batch.segment = self._append(batch.data), self._segment
                self.unwritten.popleft()
                if self.backlog > WINDOW:
                    batch.data = b""
            if self._notes:
                self._append(frame((NOTES, self._notes)))
                self._notes = []
        except OSError as error:
            self._notes = [note for note in self._notes if note[0] in self._begun]
            return error
        return None

    def _append(self, data: bytes) -> int:
        start, done = self._size, 0
        try:
            while done < len(data):
                done += os.pwrite(self._fd, data[done:], start + done)
        except OSError:
            os.ftruncate(self._fd, start)
            raise
        self._size += done
        return start

    def _rotate(self) -> None:
        path = segment_path(self._folder, self._segment + 1)
        notes = frame((NOTES, list(self._begun.values())))
        with suppress(OSError):  # Then the present file goes on.
            with open(path, "wb") as file:
                file.write(notes)
            fd = os.open(path, os.O_WRONLY)
            os.close(self._fd)
            self._fd, self._size, self._segment = fd, len(notes), self._segment + 1

    def take(self) -> bytes:
        """The frames to send now."""
        parts = []
        while self.unsent and self._in_flight < WINDOW:
            batch = self.unsent[0]
            try:
                parts.append(batch.data or self._load(batch))
            except OSError:
                break
            self._sent.append(self.unsent.popleft())
            self._in_flight += batch.size
        return b"".join(parts)

    def _load(self, batch: _Batch) -> bytes:
        with open(segment_path(self._folder, batch.segment), "rb") as file:
            return os.pread(file.fileno(), batch.size, batch.offset)

    def rewind(self) -> None:
        """The engine is gone: the next one gets all that it did not acknowledge."""
        self.unsent.extendleft(reversed(self._sent))
        self._sent.clear()
        self._in_flight = 0

    def settle(self, number: int) -> None:
        while self._sent and self._sent[0].number <= number:
            size = self._sent.popleft().size
            self.backlog -= size
            self._in_flight -= size
        while self.unwritten and self.unwritten[0].number <= number:
            self.unwritten.popleft()
        with suppress(OSError):
            self._append(frame((SETTLED, number)))
        waiting = self._sent or self.unsent
        while self._oldest < ((waiting[0].segment if waiting else 0) or self._segment):
            with suppress(OSError):
                os.unlink(segment_path(self._folder, self._oldest))
            self._oldest += 1


def segment_path(folder: str, number: int) -> str:
    return f"{folder}/journal.{number}"


def read_journal(folder: str) -> Iterator[tuple[int, Any]]:
    """Every whole frame that a dead launcher left."""
    numbers = [int(name[8:]) for name in os.listdir(folder) if name.startswith("journal.") and name[8:].isdigit()]
    for number in sorted(numbers):
        with open(segment_path(folder, number), "rb") as file:
            left = os.fstat(file.fileno()).st_size
            while 0 < (size := int.from_bytes(file.read(4), "little")) <= left:
                try:
                    kind, content = marshal.loads(file.read(size))
                except (EOFError, ValueError, TypeError):
                    break
                yield kind, content
