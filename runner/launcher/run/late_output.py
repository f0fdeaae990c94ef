"""Output that arrives after its run has ended, from a logging pipe or a daemon that the script left behind."""

from __future__ import annotations

import time
from functools import partial

from runner.launcher.event_loop import EventLoop
from runner.launcher.process.registry import Process
from runner.launcher.run.output import Capture


class LateOutput:
    """Goes on capturing until the pipes are closed. Without a reader, the writer would die of SIGPIPE."""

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
