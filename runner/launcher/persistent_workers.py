"""The processes of class tasks and listeners: one for each worker, which serves its runs in turn."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from collections import deque
from contextlib import suppress
from functools import partial

from runner.launcher.event_loop import NEVER, Loop
from runner.launcher.process.command import Recipe
from runner.launcher.process.kill_tree import GRACE
from runner.launcher.process.registry import Process, Processes
from runner.launcher.run.execution import Run

_RECHECK = 0.02  # Within a chain, how often the imported files are looked at.
_MOST_FAILURES = 2  # In a row. Then the process is replaced, in case its state is at fault, such as a dead connection.


class Seat:
    def __init__(self) -> None:
        self.process: Process | None = None
        self.recipe: Recipe | None = None
        self.run: Run | None = None  # The one whose turn it is.
        self.waiting: deque[Run] = deque()
        self.retired = False
        self.kill_at = NEVER  # Set while its process is leaving.
        self.checked = 0.0
        self.failures = 0


class Residents:
    def __init__(self, loop: Loop, processes: Processes, ready: deque[Run]) -> None:
        self._loop = loop
        self._processes = processes
        self._ready = ready
        self.seats: dict[tuple[str, int], Seat] = {}

    def admit(self, run: Run, now: float, *, chained: bool) -> Seat | None:
        """The run's seat, with its process if that is still good. None: the run is made ready again in its turn."""
        seat = self.seats.get(run.seat) or self.seats.setdefault(run.seat, Seat())
        if seat.run in (None, run) and seat.process and seat.kill_at == NEVER:
            stale = seat.recipe is not run.recipe or seat.process.is_leaving
            if not chained or now > seat.checked + _RECHECK:
                seat.checked, stale = now, stale or not seat.process.sources.hold()
            if stale:
                self._dismiss(seat, now)
        # The old process goes first, since it may hold a port or a lock that the new one needs.
        if seat.run not in (None, run) or seat.kill_at != NEVER:
            seat.waiting.append(run)
            return None
        seat.run = run
        return seat

    def occupy(self, run: Run) -> None:
        seat = self.seats[run.seat]
        if seat.process is not run.process and run.process:
            seat.process, seat.recipe = run.process, run.recipe
            run.process.sources.files.add(run.program.hooks, run.process.born_ns)

    def leave(self, run: Run, now: float, status: str) -> None:
        seat = self.seats.get(run.seat)
        if not seat or seat.run is not run:
            return
        seat.run = None
        if not seat.process or seat.process.code is not None:
            self._vacate(run.seat)
            return
        seat.process.on_exit = partial(self._vacate, run.seat)
        seat.failures = 0 if status == "succeeded" else seat.failures + (status == "failed")
        if seat.retired or seat.failures >= _MOST_FAILURES or seat.process.is_leaving or not seat.process.channel:
            self._dismiss(seat, now)
        self._call_waiting(seat)

    def _call_waiting(self, seat: Seat) -> None:
        self._ready.extend(seat.waiting)
        seat.waiting.clear()

    def _vacate(self, key: tuple[str, int]) -> None:
        self._call_waiting(self.seats.pop(key))

    def _dismiss(self, seat: Seat, now: float) -> None:
        if seat.process and seat.kill_at == NEVER:
            self._processes.hang_up(seat.process)
            seat.kill_at = now + GRACE
            self._loop.due(seat.kill_at)

    def dismiss_idle(self, now: float) -> None:
        for seat in self.seats.values():
            if not seat.run:
                self._dismiss(seat, now)

    def retire(self, task: str | None, now: float) -> None:
        for (name, _), seat in self.seats.items():
            if task in (None, name):
                seat.retired = True
                if not seat.run:
                    self._dismiss(seat, now)

    def sweep(self, now: float) -> None:
        for key, seat in list(self.seats.items()):
            if seat.process and self._loop.due(seat.kill_at, now):
                with suppress(OSError):
                    os.killpg(seat.process.pid, _signal.SIGKILL)
                seat.process.release()
                self._vacate(key)
