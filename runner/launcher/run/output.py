"""A run's output: masked, numbered, and cut in the middle when there is too much."""

from __future__ import annotations

import time
from collections import deque
from functools import partial

from runner.launcher.event_loop import EventLoop
from runner.launcher.journal import MAX_IN_FLIGHT_BYTES, Journal
from runner.launcher.process.registry import Process
from runner.launcher.protocol import OUTPUT_HEAD, OUTPUT_TAIL, Output
from runner.launcher.run.mask import MAX_NAME_BYTES, Mask
from runner.launcher.run.outcome import without_old_frames

_SEND_DELAY_S = 0.02  # Output waits this long for more, to be sent in one event.
_CHUNK_BYTES = 1 << 18
_TAIL_BYTES_PER_S = 1_000_000  # Past OUTPUT_HEAD, output is sent no faster than this.
_STDERR_TAIL_BYTES = 16_000


class Capture:
    def __init__(self, run: int, journal: Journal, mask: Mask | None) -> None:
        """Without a mask, output is buffered until `set_mask`: the hooks have yet to say which secrets they set."""
        self._run = run
        self._journal = journal
        self._mask = mask
        self._unmasked: list[tuple[int, bytes]] = []
        self._unmasked_size = 0
        self._withheld = {1: b"", 2: b""}  # By stream, the last bytes, if they may be the start of a secret.
        self._last_shown = {1: b"", 2: b""}
        self._pending: deque[tuple[int, bytearray]] = deque()
        self._size = 0  # Of the pending output.
        self._end = 0  # The offset after it.
        self.stderr = b""  # The masked end of stderr.
        self._since = self._tail_sent = 0.0

    def write(self, stream: int, data: bytes, now: float, *, last: bool = False) -> None:
        if not self._mask:
            if self._unmasked_size < OUTPUT_HEAD:
                self._unmasked.append((stream, data))
                self._unmasked_size += len(data)
            return
        before = self._last_shown[stream]
        data, self._withheld[stream] = self._mask.apply(self._withheld[stream] + data, last=last, before=before)
        self._last_shown[stream] = (before + data[-MAX_NAME_BYTES:])[-MAX_NAME_BYTES:]
        if stream == 2:
            self.stderr = without_old_frames(self.stderr + data)[-_STDERR_TAIL_BYTES:]
        if 0 < (room := OUTPUT_HEAD - self._end) <= len(data):
            self._add(stream, data[:room], now)
            self.send(now)
            data = data[room:]
        if data:
            self._add(stream, data, now)

    def set_mask(self, mask: Mask, now: float) -> None:
        self._mask, unmasked, self._unmasked = mask, self._unmasked, []
        for stream, data in unmasked:
            self.write(stream, data, now)
        if self._unmasked_size >= OUTPUT_HEAD:
            self._withheld = {1: b"", 2: b""}
            self.write(2, b"\n[the rest of the hooks' output was cut]\n", now)
        self._unmasked_size = 0

    def _add(self, stream: int, data: bytes, now: float) -> None:
        pending = self._pending
        if not pending:
            self._since = now
        if pending and pending[-1][0] == stream and len(pending[-1][1]) < _CHUNK_BYTES:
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
    def total_bytes(self) -> int:
        return self._end

    @property
    def in_tail(self) -> bool:
        return self._end > OUTPUT_HEAD

    def deadline(self) -> float:
        """When to send what is pending."""
        if not self._pending:
            return float("inf")
        if self.in_tail:
            return max(self._since + _SEND_DELAY_S, self._tail_sent + self._size / _TAIL_BYTES_PER_S)
        return self._since + (_SEND_DELAY_S if self._size < _CHUNK_BYTES else 0)

    def send_if_due(self, now: float) -> float:
        """Returns when to call it again."""
        if self.deadline() <= now:
            if self.in_tail and self._journal.backlog > MAX_IN_FLIGHT_BYTES // 2:
                return now + 0.1  # The engine is behind or gone, and newer output may yet replace this.
            self.send(now)
        return self.deadline()

    def send(self, now: float) -> None:
        offset = self._end - self._size
        for stream, data in self._pending:
            self._journal.events.append(Output(self._run, offset, stream, bytes(data)))
            offset += len(data)
        self._pending.clear()
        self._size, self._tail_sent = 0, now

    def close(self, now: float) -> None:
        """No more will come: send the rest."""
        for stream in (1, 2):
            if self._withheld[stream]:
                self.write(stream, b"", now, last=True)
        self.send(now)


class LateOutput:
    """Output that arrives after its run has ended, from a logging pipe or a daemon that the script left behind.

    It is captured until the pipes are closed. Without a reader, the writer would die of SIGPIPE.
    """

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self._captures: dict[Process, Capture] = {}

    def __bool__(self) -> bool:
        return bool(self._captures)

    def add(self, process: Process, capture: Capture) -> None:
        self._captures[process] = capture
        process.on_output = partial(self._on_output, process)

    def _on_output(self, process: Process, stream: int, data: bytes) -> None:
        capture = self._captures[process]
        if data:
            capture.write(stream, data, time.monotonic())
            self._loop.wake_by(capture.deadline())
        elif not process.pipes:
            self._captures.pop(process).close(time.monotonic())

    def sweep(self, now: float) -> None:
        for capture in self._captures.values():
            self._loop.wake_by(capture.send_if_due(now))
