"""Shells that are started a moment ahead of a burst, and wait at their first line for their run's variables."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from .loop import Loop
from .process import Process, Processes
from .recipe import Recipe
from .spawn import CannotStart

# A waiting shell shows in `ps`, so this is done only where it pays, and no earlier than it must be.
_BURST = 16
_START_COST = 0.003
_MARGIN = 0.15
_LIFE = 2.0  # After the time that it was meant for.
_SLICE = 0.01


class Gates:
    def __init__(self, loop: Loop, processes: Processes) -> None:
        self._loop, self._processes = loop, processes
        self._planned: deque[tuple[float, float, Recipe]] = deque()  # When to start it, and when it is due.
        self._waiting: dict[Recipe, tuple[Process, float]] = {}

    def prepare(self, recipes: Sequence[Recipe], at: float) -> None:
        shells = [recipe for recipe in recipes if recipe.may_wait]
        if len(shells) >= _BURST:
            begin = at - _MARGIN - _START_COST * len(shells)
            planned = [*self._planned, *((begin, at, recipe) for recipe in shells)]
            self._planned = deque(sorted(planned, key=lambda plan: plan[0]))
            self._loop.due(begin)

    def take(self, recipe: Recipe, variables: dict[str, str]) -> Process | None:
        # All must fit into the pipe at once, or the shell could go on with half of it.
        if recipe not in self._waiting or sum(map(len, variables.values())) > 3000:
            return None
        process = self._waiting.pop(recipe)[0]
        process.release()
        return process

    def forget(self, recipe: Recipe) -> None:
        if waiting := self._waiting.pop(recipe, None):
            self._processes.hang_up(waiting[0])

    def shed(self) -> None:
        self._planned.clear()
        for recipe in list(self._waiting):
            self.forget(recipe)

    def sweep(self, now: float) -> None:
        for recipe, (_, at) in list(self._waiting.items()):
            if self._loop.due(at + _LIFE, now):
                self.forget(recipe)
        while self._planned and self._loop.due(self._planned[0][0], now):
            if time.monotonic() > now + _SLICE:
                self._loop.due(now)
                return
            _, at, recipe = self._planned.popleft()
            if now < at and recipe not in self._waiting:
                with suppress(OSError, ValueError, CannotStart):  # The run meets it again, and says so.
                    self._start(recipe, at)

    def _start(self, recipe: Recipe, at: float) -> None:
        if process := self._processes.start_waiting(recipe):
            self._waiting[recipe] = process, at
            process.on_output, process.on_exit = process.keep_early, partial(self.forget, recipe)
            self._loop.due(at + _LIFE)
