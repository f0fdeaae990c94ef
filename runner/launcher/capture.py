"""A run's output: masked, numbered, and cut in the middle when there is too much."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable

from .journal import Journal
from .messages import OUTPUT_HEAD, OUTPUT_TAIL
from .wire import OUTPUT

_MASK = b"***"
_DELAY = 0.02
_CHUNK = 1 << 18
_TAIL_RATE = 1_000_000  # Bytes a second.
_MOST_HELD = 1_000_000
_STDERR_KEPT = 16_000


class Mask:
    def __init__(self, secrets: Iterable[bytes]) -> None:
        self._secrets = sorted(set(filter(None, secrets)), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets))) if self._secrets else None

    def apply(self, data: bytes, *, last: bool) -> tuple[bytes, bytes]:
        """What is safe to show, and the end that may yet turn out to be the start of a secret."""
        if not self._pattern:
            return data, b""
        parts, done = [], 0
        doubt = len(data) if last else self._doubt(data, 0)
        for match in self._pattern.finditer(data):
            if match.start() >= doubt:
                break
            parts += [data[done : match.start()], _MASK]
            done = match.end()
            if done > doubt:
                doubt = self._doubt(data, done)
        return b"".join((*parts, data[done:doubt])), data[doubt:]

    def _doubt(self, data: bytes, start: int) -> int:
        first = len(data)
        for secret in self._secrets:
            at = data.find(secret[:1], max(start, len(data) - len(secret) + 1), first)
            while at >= 0 and not secret.startswith(data[at:]):
                at = data.find(secret[:1], at + 1, first)
            first = first if at < 0 else at
        return first

    def line(self, text: bytes) -> str:
        return " ".join(_readable(self.apply(text, last=True)[0]).split())[:1000]


def _readable(data: bytes) -> str:
    return data.decode(errors="replace").replace("\0", "\ufffd")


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
        self._stderr = b""
        self._since = self._tail_sent = 0.0

    def write(self, stream: int, data: bytes, now: float, *, last: bool = False) -> None:
        if not self._mask:
            if self._held_size < _MOST_HELD:
                self._held.append((stream, data))
                self._held_size += len(data)
            return
        data, self._doubtful[stream] = self._mask.apply(self._doubtful[stream] + data, last=last)
        if stream == 2:
            self._stderr = (self._stderr + data[-_STDERR_KEPT:])[-_STDERR_KEPT:]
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

    def send(self, now: float) -> None:
        offset = self._end - self._size
        for stream, data in self._pending:
            self._journal.events.append((OUTPUT, self._run, offset, stream, bytes(data)))
            offset += len(data)
        self._pending.clear()
        self._size, self._tail_sent = 0, now

    def close(self, now: float) -> str:
        """Send the rest, and return the end of stderr."""
        for stream in (1, 2):
            if self._doubtful[stream]:
                self.write(stream, b"", now, last=True)
        self.send(now)
        return _readable(self._stderr)[-4000:]
