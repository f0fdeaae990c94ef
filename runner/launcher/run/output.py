"""A run's output: masked, numbered, and cut in the middle when there is too much."""

from __future__ import annotations

from collections import deque

from runner.launcher.journal import WINDOW, Journal
from runner.launcher.protocol import OUTPUT_HEAD, OUTPUT_TAIL
from runner.launcher.run.error_line import without_old_frames
from runner.launcher.run.mask import Mask
from runner.launcher.wire import OUTPUT

_DELAY = 0.02
_CHUNK = 1 << 18
_TAIL_RATE = 1_000_000  # Bytes a second.
_MOST_HELD = OUTPUT_HEAD
_STDERR_KEPT = 16_000


class Capture:
    def __init__(self, run: int, journal: Journal, mask: Mask | None) -> None:
        """Without a mask, output is held until there is one: the hooks have yet to say which secrets they set."""
        self._run = run
        self._journal = journal
        self._mask = mask
        self._held: list[tuple[int, bytes]] = []
        self._held_size = 0
        self._doubtful = {1: b"", 2: b""}
        self._pending: deque[tuple[int, bytearray]] = deque()
        self._size = self._end = 0  # Of what is pending; the offset after it.
        self.stderr = b""  # Its masked end.
        self._since = self._tail_sent = 0.0

    def write(self, stream: int, data: bytes, now: float, *, last: bool = False) -> None:
        if not self._mask:
            if self._held_size < _MOST_HELD:
                self._held.append((stream, data))
                self._held_size += len(data)
            return
        data, self._doubtful[stream] = self._mask.apply(self._doubtful[stream] + data, last=last)
        if stream == 2:
            self.stderr = without_old_frames(self.stderr + data)[-_STDERR_KEPT:]
        if 0 < (room := OUTPUT_HEAD - self._end) <= len(data):
            self._add(stream, data[:room], now)
            self.send(now)
            data = data[room:]
        if data:
            self._add(stream, data, now)

    def unmute(self, mask: Mask, now: float) -> None:
        self._mask, held, self._held = mask, self._held, []
        for stream, data in held:
            self.write(stream, data, now)
        if self._held_size >= _MOST_HELD:
            self._doubtful = {1: b"", 2: b""}
            self.write(2, b"\n[the rest of the hooks' output was cut]\n", now)
        self._held_size = 0

    def _add(self, stream: int, data: bytes, now: float) -> None:
        pending = self._pending
        if not pending:
            self._since = now
        if pending and pending[-1][0] == stream and len(pending[-1][1]) < _CHUNK:
            pending[-1][1].extend(data)
        else:
            pending.append((stream, bytearray(data)))
        self._size += len(data)
        self._end += len(data)
        while (excess := self._size - OUTPUT_TAIL) > 0:
            oldest = pending[0][1]
            self._size -= min(excess, len(oldest))
            del oldest[:excess]
            if not oldest:
                pending.popleft()

    @property
    def in_tail(self) -> bool:
        return self._end > OUTPUT_HEAD

    def deadline(self) -> float:
        """When to send what is pending."""
        if not self._pending:
            return float("inf")
        if self.in_tail:
            return max(self._since + _DELAY, self._tail_sent + self._size / _TAIL_RATE)
        return self._since + (_DELAY if self._size < _CHUNK else 0)

    def send_if_due(self, now: float) -> float:
        """Returns when to call it again."""
        if self.deadline() <= now:
            if self.in_tail and self._journal.backlog > WINDOW // 2:
                return now + 0.1  # Nobody is taking it, and newer output may yet replace it.
            self.send(now)
        return self.deadline()

    def send(self, now: float) -> None:
        offset = self._end - self._size
        for stream, data in self._pending:
            self._journal.events.append((OUTPUT, self._run, offset, stream, bytes(data)))
            offset += len(data)
        self._pending.clear()
        self._size, self._tail_sent = 0, now

    def close(self, now: float) -> None:
        """No more will come: send the rest."""
        for stream in (1, 2):
            if self._doubtful[stream]:
                self.write(stream, b"", now, last=True)
        self.send(now)
