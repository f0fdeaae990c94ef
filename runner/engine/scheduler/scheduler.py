"""The scheduling part of a cycle: bring schedules and loops in line with the tasks, and make jobs of due times."""

import math

from runner.engine.mode import EngineMode
from runner.engine.registry import Difference, Registry
from runner.engine.scheduler.catchup import MAX_LAG_MS
from runner.engine.scheduler.clock_monitor import ClockMonitor
from runner.engine.scheduler.due_jobs import DueJobs
from runner.engine.scheduler.reconciler import ABSENCE_GRACE_MS, Reconciler
from runner.store import schedules, tasks
from runner.store.state import State

CLAIM_AHEAD_MS = 50  # A due time gets its job this early, so that the commit does not make its run late.
_RECONCILIATIONS = "arrangements"  # The stored counter by which hosts notice that another has changed the schedules.


class Scheduler:
    def __init__(self, state: State) -> None:
        self._state = state
        self.clock = ClockMonitor(state)
        self.next_time: float = 0  # The earliest time that has no job yet.
        self.tick_loops: dict[int, int | None] = {}  # The loop jobs that a tick found, each with its latest run.
        self._is_first = True
        self._reconciliations_seen = self._cleaned_at = 0

    def schedule(self, registry: Registry, difference: Difference | None, now: int, mode: EngineMode) -> None:
        """Call it inside a transaction, and `on_commit` after that."""
        due_jobs, starts_tick = DueJobs(self._state, registry, now), self._is_first and mode.is_tick
        if self.clock.went_back:
            due_jobs.follow_clock_back()
        self._reconcile(registry, difference, now)
        if self._is_first:
            due_jobs.add_boot_jobs()
        horizon = now if starts_tick else now + CLAIM_AHEAD_MS
        is_short_gap = mode.is_tick or (not self._is_first and now - self.clock.last_cycle <= MAX_LAG_MS)
        due_jobs.add_due(self.clock.awake_since, horizon, is_short_gap)
        if starts_tick:
            self.tick_loops = due_jobs.add_tick_jobs()
        self.next_time = schedules.next_after(self._state.db, horizon) or math.inf

    def on_commit(self, now: int, mode: EngineMode) -> None:
        self.clock.last_cycle, self.clock.was_interrupted = now, False
        if mode.schedules:
            self._is_first = self.clock.went_back = False

    def _reconcile(self, registry: Registry, difference: Difference | None, now: int) -> None:
        db, reconciler = self._state.db, Reconciler(self._state, now)
        everything = self._is_first or self.clock.was_interrupted
        if everything or difference:
            difference = difference or Difference()
            tasks.apply_start_paused(db, registry.settings.start_paused)
            changed = difference.added + [new for _, new in difference.changed]
            edited = difference.added + [new for _, new in difference.edited]
            reconciler.reconcile(registry.tasks.values() if everything else changed, {task.id for task in edited})
            if db.take_ids(_RECONCILIATIONS, 1) == self._reconciliations_seen or everything:
                self._reconciliations_seen = db.counter(_RECONCILIATIONS)
        if abs(now - self._cleaned_at) > ABSENCE_GRACE_MS:
            reconciler.clean_up_removed_tasks()
            self._cleaned_at = now

    def follow_other_hosts(self, registry: Registry, now: int, mode: EngineMode) -> Registry:
        """Another host may have removed a schedule or a loop that this one still has. Call it inside a transaction."""
        db, host = self._state.db, self._state.host
        if not db.shared or self._reconciliations_seen == (latest := db.counter(_RECONCILIATIONS)):
            return registry
        self._reconciliations_seen = latest
        if mode.schedules and not self._is_first:
            shared, reconciler = tasks.shared_with_others(db, host), Reconciler(self._state, now)
            reconciler.reconcile([task for task in registry.tasks.values() if task.id in shared], only_missing=True)
            reconciler.reconcile([task for task in registry.tasks.values() if task.id not in shared])
        elsewhere = tasks.dependents_elsewhere(db, host)
        return Registry(registry.settings, registry.tasks.values(), registry.listing, elsewhere)
