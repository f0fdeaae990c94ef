"""The processes of class tasks and listeners: one for each worker, which serves its runs in turn."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from collections import deque
from contextlib import suppress
from functools import partial

from runner.launcher.event_loop import NEVER, EventLoop
from runner.launcher.process.command import Command
from runner.launcher.process.kill_tree import GRACE
from runner.launcher.process.registry import Process, Processes
from runner.launcher.run.execution import Run

_RECHECK = 0.02  # Within a chain, how often the imported files are looked at.
_MOST_FAILURES = 2  # In a row. Then the process is replaced, in case its state is at fault, such as a dead connection.


class WorkerSlot:
    def __init__(self) -> None:
        self.process: Process | None = None
        self.command: Command | None = None
        self.run: Run | None = None  # The one whose turn it is.
        self.waiting: deque[Run] = deque()
        self.retired = False
        self.kill_at = NEVER  # Set while its process is leaving.
        self.checked = 0.0
        self.failures = 0


class PersistentWorkers:
    def __init__(self, loop: EventLoop, processes: Processes, ready: deque[Run]) -> None:
        self._loop = loop
        self._processes = processes
        self._ready = ready
        self.slots: dict[tuple[str, int], WorkerSlot] = {}

    def admit(self, run: Run, now: float, *, chained: bool) -> WorkerSlot | None:
        """The run's seat, with its process if that is still good. None: the run is made ready again in its turn."""
        slot = self.slots.get(run.slot) or self.slots.setdefault(run.slot, WorkerSlot())
        if slot.run in (None, run) and slot.process and slot.kill_at == NEVER:
            stale = slot.command is not run.command or slot.process.is_exiting
            if not chained or now > slot.checked + _RECHECK:
                slot.checked, stale = now, stale or not slot.process.sources.is_current()
            if stale:
                self._dismiss(slot, now)
        # The old process goes first, since it may hold a port or a lock that the new one needs.
        if slot.run not in (None, run) or slot.kill_at != NEVER:
            slot.waiting.append(run)
            return None
        slot.run = run
        return slot

    def occupy(self, run: Run) -> None:
        slot = self.slots[run.slot]
        if slot.process is not run.process and run.process:
            slot.process, slot.command = run.process, run.command
            run.process.sources.files.add(run.program.hooks, run.process.born_ns)

    def leave(self, run: Run, now: float, status: str) -> None:
        slot = self.slots.get(run.slot)
        if not slot or slot.run is not run:
            return
        slot.run = None
        if not slot.process or slot.process.code is not None:
            self._vacate(run.slot)
            return
        slot.process.on_exit = partial(self._vacate, run.slot)
        slot.failures = 0 if status == "succeeded" else slot.failures + (status == "failed")
        if slot.retired or slot.failures >= _MOST_FAILURES or slot.process.is_exiting or not slot.process.channel:
            self._dismiss(slot, now)
        self._call_waiting(slot)

    def _call_waiting(self, slot: WorkerSlot) -> None:
        self._ready.extend(slot.waiting)
        slot.waiting.clear()

    def _vacate(self, key: tuple[str, int]) -> None:
        self._call_waiting(self.slots.pop(key))

    def _dismiss(self, slot: WorkerSlot, now: float) -> None:
        if slot.process and slot.kill_at == NEVER:
            self._processes.close_channel(slot.process)
            slot.kill_at = now + GRACE
            self._loop.wake_by(slot.kill_at)

    def dismiss_idle(self, now: float) -> None:
        for slot in self.slots.values():
            if not slot.run:
                self._dismiss(slot, now)

    def retire(self, task: str | None, now: float) -> None:
        for (name, _), slot in self.slots.items():
            if task in (None, name):
                slot.retired = True
                if not slot.run:
                    self._dismiss(slot, now)

    def sweep(self, now: float) -> None:
        for key, slot in list(self.slots.items()):
            if slot.process and self._loop.is_due(slot.kill_at, now):
                with suppress(OSError):
                    os.killpg(slot.process.pid, _signal.SIGKILL)
                slot.process.release()
                self._vacate(key)
