"""Tells the launcher what is about to start, so that its interpreters are warm by then."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from runner.engine.command.resolver import Resolver
from runner.engine.command.virtualenvs import NotReady
from runner.engine.dispatcher import admission
from runner.engine.registry import Registry
from runner.launcher.protocol import Program
from runner.model.errors import UserError
from runner.model.host import belongs_on
from runner.model.task import Task
from runner.store import schedules, tasks
from runner.store.state import State

# Each script that is due at the same moment may need imports of its own, so more of them get more notice.
_LEAST_NOTICE, _NOTICE_EACH, _MOST_NOTICE = 5000, 100, 30_000

# A posted job gives no notice. The first few @queue tasks are kept warm, by a hint within a warm interpreter's life.
_KEPT_WARM = 4
_REMIND_EVERY = 60


class Prewarmer:
    def __init__(self, state: State) -> None:
        self._state = state
        self._told: dict[int, int | None] = {}
        self._reminded: tuple[Registry | None, float] = None, 0

    def hints(
        self, registry: Registry, programs: Resolver, next_clock: float, stays_up: bool
    ) -> dict[int, list[Program]]:
        """The programs that start at each coming time, and that were not named before. Call it every second."""
        now, hints = self._state.now(), defaultdict[int, list[Program]](list)
        scheduled = list(self._scheduled(registry, now)) if next_clock <= now + _MOST_NOTICE else []
        coming = self._startable(scheduled, registry, now)
        if stays_up and (registry is not self._reminded[0] or time.monotonic() > self._reminded[1] + _REMIND_EVERY):
            self._reminded = registry, time.monotonic()
            queued = [
                (now, task)
                for task in registry.tasks.values()
                if task.spec.queue is not None and task.spec.source.is_python
            ]
            coming += self._startable(queued, registry, now)[:_KEPT_WARM]
        programs.refresh()
        for at, task in coming:
            if len(hints[at]) < registry.settings.max_parallel:
                with suppress(UserError, NotReady):
                    hints[at].append(programs.resolve(task.spec))
        return hints

    def _startable(self, coming: list[tuple[int, Task]], registry: Registry, now: int) -> list[tuple[int, Task]]:
        """Warming runs a task's code (_preload.py, imports, build scripts), so it is only for those free to start."""
        paused = tasks.paused_among(self._state.db, {task.id for _, task in coming}) if coming else set()
        return [
            (at, task)
            for at, task in coming
            if belongs_on(task.spec, registry.host_name)
            and not any(admission.standstill(task, task.id in paused, moment) for moment in (now, at))
        ]

    def _scheduled(self, registry: Registry, now: int) -> Iterator[tuple[int, Task]]:
        upcoming = schedules.due(self._state.db, self._state.host, now, now + _MOST_NOTICE)
        together, told, self._told = Counter(clock.next_at for clock in upcoming), self._told, {}
        for clock in upcoming:
            at = clock.next_at or 0
            if at <= now + _LEAST_NOTICE + _NOTICE_EACH * together[at] and clock.task in registry.tasks:
                self._told[clock.task] = at
                if told.get(clock.task) != at:
                    yield at, registry.tasks[clock.task]
