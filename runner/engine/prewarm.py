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
# The launcher, which knows what their imports take, decides when to begin.
MIN_NOTICE_MS, NOTICE_PER_TASK_MS, MAX_NOTICE_MS = 5000, 2000, 30_000
# Short runs free their places at once, so more are prepared than `max_parallel` lets start together.
PREPARED_PER_PLACE = 4

# A posted job gives no notice, so the first few @queue tasks are announced again before their forkserver would end.
QUEUE_TASKS_KEPT_WARM = 4
KEEP_WARM_INTERVAL_S = 60

_Start = tuple[int | None, Task]


class Prewarmer:
    def __init__(self, state: State) -> None:
        self._state = state
        self._announced: dict[int, int] = {}  # By task, the time that the launcher was told of.
        self._kept_warm: Registry | None = None
        self._keep_warm_at = 0.0

    def coming(
        self, registry: Registry, resolver: Resolver, next_time: float, stays_up: bool
    ) -> dict[int | None, list[Program]]:
        """By time, the programs that will start then and were not announced before. Call it every second.

        Those under None may start at any time.
        """
        now, programs = self._state.now(), defaultdict[int | None, list[Program]](list)
        scheduled = list(self._scheduled(registry, now)) if next_time <= now + MAX_NOTICE_MS else []
        coming = self._startable(scheduled, registry, now)
        if stays_up and (registry is not self._kept_warm or time.monotonic() > self._keep_warm_at):
            self._kept_warm, self._keep_warm_at = registry, time.monotonic() + KEEP_WARM_INTERVAL_S
            queued = [t for t in registry.tasks.values() if t.spec.queue is not None and t.spec.source.is_python]
            coming += self._startable([(None, task) for task in queued], registry, now)[:QUEUE_TASKS_KEPT_WARM]
        resolver.refresh()
        for at, task in coming:
            if len(programs[at]) < PREPARED_PER_PLACE * registry.settings.max_parallel:
                with suppress(UserError, NotReady):
                    programs[at].append(resolver.resolve(task.spec))
        return programs

    def _startable(self, coming: list[_Start], registry: Registry, now: int) -> list[_Start]:
        """Warming runs a task's code (_preload.py, imports, build scripts), so it is only for those free to start."""
        paused = tasks.paused_among(self._state.db, {task.id for _, task in coming}) if coming else set()
        return [
            (at, task)
            for at, task in coming
            if belongs_on(task.spec, registry.host_name)
            and not any(admission.task_block(task, task.id in paused, moment) for moment in (now, at or now))
        ]

    def _scheduled(self, registry: Registry, now: int) -> Iterator[_Start]:
        upcoming = list(schedules.due(self._state.db, self._state.host, now, now + MAX_NOTICE_MS))
        together, before, self._announced = Counter(position.next_at for position in upcoming), self._announced, {}
        for position in upcoming:
            at, task = position.next_at or 0, registry.tasks.get(position.task)
            if task and at <= now + MIN_NOTICE_MS + NOTICE_PER_TASK_MS * together[at]:
                self._announced[task.id] = at
                if before.get(task.id) != at:
                    yield at, task
