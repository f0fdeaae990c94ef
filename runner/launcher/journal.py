"""Events on their way to the engine. Each is on disk before it is sent, and stays there until it is acknowledged.

The journal is a series of numbered files, called segments, of codec.JournalRecord. It is not synced to disk, since it
only has to outlive the launcher: after a reboot, recovery does not rely on a record being absent.
"""

from __future__ import annotations

import marshal
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from runner.launcher import codec
from runner.launcher.codec import JournalRecord, StartNote
from runner.launcher.protocol import FINAL_EVENTS, Ended, LauncherEvent, Output, Returned, Started

MAX_IN_FLIGHT_BYTES = 8_000_000  # Sent and not acknowledged. The rest waits on disk.
_SEGMENT_BYTES = 1_000_000
_MAX_UNWRITTEN_BYTES = 32_000_000  # While the disk is full, output past this is cut.


class _Frame:
    """An encoded codec.EventFrame, and where it is on disk."""

    __slots__ = ("data", "finished", "number", "offset", "segment", "size")

    def __init__(self, number: int, events: list[LauncherEvent]) -> None:
        self.number = number
        self.data = codec.encode_events(number, events)  # Dropped once it is on disk, unless it is about to be sent.
        self.size = len(self.data)
        self.finished = [event.run for event in events if isinstance(event, FINAL_EVENTS)]
        self.segment = self.offset = 0


class Journal:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.events: list[LauncherEvent] = []  # Those since the last `commit`.
        self._running: dict[int, StartNote] = {}
        self._new_notes: list[StartNote] = []
        self._sent: deque[_Frame] = deque()
        self.unsent: deque[_Frame] = deque()
        self.unwritten: deque[_Frame] = deque()
        self.backlog = 0  # Bytes that are not acknowledged, whether sent or not.
        self._in_flight = self._last_number = self._size = 0
        self._oldest_segment = self._segment = 1
        self._fd = os.open(segment_path(folder, 1), os.O_WRONLY)

    def note_start(self, note: StartNote) -> None:
        self._running[note.run] = note
        self._new_notes.append(note)

    def finish(self, event: Ended | Returned) -> None:
        self._running.pop(event.run, None)
        self.events.append(event)

    def finish_all(self, noted: int, events: list[LauncherEvent]) -> None:
        """Add the events of a handout, in which only the first run has a note."""
        del self._running[noted]
        self.events += events

    def finished(self) -> set[int]:
        """The runs whose final event is not acknowledged yet."""
        self.commit()
        return {run for frame in (*self._sent, *self.unsent) for run in frame.finished}

    @property
    def can_wait(self) -> bool:
        """Only a Started is new. Its run's note is on disk already, so it can share the next write."""
        return len(self.events) == 1 and isinstance(self.events[0], Started) and not (self._new_notes or self.unwritten)

    def commit(self) -> OSError | None:
        """Write what is new. Events that cannot be written are still sent, and written later."""
        if self.unwritten and self.backlog > _MAX_UNWRITTEN_BYTES:
            self.events = [event for event in self.events if not isinstance(event, Output)]
        if self.events:
            self._last_number += 1
            frame, self.events = _Frame(self._last_number, self.events), []
            self.backlog += frame.size
            self.unsent.append(frame)
            self.unwritten.append(frame)
        if not (self.unwritten or self._new_notes):
            return None
        if self._size > _SEGMENT_BYTES:
            self._rotate()
        try:
            # One frame at a time, so that a full disk is noticed without copying all that waits.
            while self.unwritten:
                frame = self.unwritten[0]
                frame.offset, frame.segment = self._append(frame.data), self._segment
                self.unwritten.popleft()
                if self.backlog > MAX_IN_FLIGHT_BYTES:
                    frame.data = b""
            if self._new_notes:
                self._append(codec.encode_notes(self._new_notes))
                self._new_notes = []
        except OSError as error:
            self._new_notes = [note for note in self._new_notes if note.run in self._running]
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
        """A new segment repeats the notes of the running runs, so that older segments can be deleted."""
        path = segment_path(self._folder, self._segment + 1)
        notes = codec.encode_notes(self._running.values())
        with suppress(OSError):  # The current segment then stays in use.
            with open(path, "wb") as file:
                file.write(notes)
            fd = os.open(path, os.O_WRONLY)
            os.close(self._fd)
            self._fd, self._size, self._segment = fd, len(notes), self._segment + 1

    def take(self) -> bytes:
        """The frames to send now."""
        parts = []
        with suppress(OSError):
            while self.unsent and self._in_flight < MAX_IN_FLIGHT_BYTES:
                frame = self.unsent[0]
                parts.append(frame.data or self._load(frame))
                self._sent.append(self.unsent.popleft())
                self._in_flight += frame.size
        return b"".join(parts)

    def _load(self, frame: _Frame) -> bytes:
        with open(segment_path(self._folder, frame.segment), "rb") as file:
            return os.pread(file.fileno(), frame.size, frame.offset)

    def rewind(self) -> None:
        """The engine is gone: the next one gets all that it did not acknowledge."""
        self.unsent.extendleft(reversed(self._sent))
        self._sent.clear()
        self._in_flight = 0

    def acknowledge(self, number: int) -> None:
        while self._sent and self._sent[0].number <= number:
            size = self._sent.popleft().size
            self.backlog -= size
            self._in_flight -= size
        while self.unwritten and self.unwritten[0].number <= number:
            self.unwritten.popleft()
        with suppress(OSError):
            self._append(codec.encode_acknowledged(number))
        waiting = self._sent or self.unsent
        oldest_needed = (waiting[0].segment if waiting else 0) or self._segment
        while self._oldest_segment < oldest_needed:
            with suppress(OSError):
                os.unlink(segment_path(self._folder, self._oldest_segment))
            self._oldest_segment += 1


def segment_path(folder: str, number: int) -> str:
    return f"{folder}/journal.{number}"


def read_journal(folder: str) -> Iterator[JournalRecord]:
    """Every whole record that a dead launcher left."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    suffixes = [name.removeprefix("journal.") for name in names if name.startswith("journal.")]
    for number in sorted(map(int, filter(str.isdigit, suffixes))):
        with open(segment_path(folder, number), "rb") as file:
            file_size = os.fstat(file.fileno()).st_size
            while 0 < (size := int.from_bytes(file.read(4), "little")) <= file_size:
                try:
                    record = codec.decode_record(*marshal.loads(file.read(size)))
                except (EOFError, ValueError, TypeError, IndexError):
                    break
                yield record
