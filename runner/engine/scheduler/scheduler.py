"""Makes jobs of due times, and keeps schedules and loops in line with the tasks."""

import math

from runner.engine.lock_waits import LockWaits
from runner.engine.mode import EngineMode
from runner.engine.registry import Difference, Registry
from runner.engine.scheduler.catchup import MAX_LAG_MS
from runner.engine.scheduler.clock_monitor import ClockMonitor
from runner.engine.scheduler.due_jobs import DueJobs
from runner.engine.scheduler.reconciler import ABSENCE_GRACE_MS, Reconciler
from runner.store import schedules, tasks
from runner.store.state import State
from runner.store.team import pauses

CLAIM_AHEAD_MS = 50  # A due time gets its job this early, so that the commits do not make its run late.
MAX_CLAIM_AHEAD_MS = 500


class Scheduler:
    def __init__(self, state: State, lock_waits: LockWaits) -> None:
        self._state, self._lock_waits = state, lock_waits
        self.clock = ClockMonitor(state)
        self.next_time: float = 0  # The earliest time that has no job yet.
        self.next_due: float = 0  # When `schedule_due` has more to do.
        self.tick_loops: dict[int, int | None] = {}  # The loop jobs that a tick found, each with its latest run.
        self._reconciled_at = 0
        self._scheduled_at: int | None = None
        self._cleaned_at = 0

    def schedule_due(self, registry: Registry, mode: EngineMode) -> None:
        """The schedule operation. It takes two round trips: one locks the due positions, and one writes."""
        state, db, last = self._state, self._state.db, self._scheduled_at
        starts_tick = last is None and mode.is_tick
        lead = min(CLAIM_AHEAD_MS + 5 * db.latency_ms, MAX_CLAIM_AHEAD_MS)  # Scheduling and claiming take five.
        horizon = self._reconciled_at if starts_tick else state.now() + lead
        with db.transaction(durable=False):
            taken, due = schedules.take_due(db, state.host, horizon), schedules.due(db, state.host, -1, horizon)
            paused, later = schedules.pauses_of_due(db, horizon), schedules.next_after(db, horizon)
            positions, now = list(taken), state.now()  # By the database's clock, as it has just been read.
            self.clock.check(is_failing=False)
            is_short_gap = mode.is_tick or (last is not None and now - last <= MAX_LAG_MS)
            moved = DueJobs(state, registry, now).add_due(
                positions, dict(paused), self.clock.awake_since, min(horizon, now + lead), is_short_gap
            )
        self._scheduled_at = now
        self.next_time = min(filter(None, [*later, *(position.next_at for position in moved)]), default=math.inf)
        retry_ms = self._lock_waits.note("schedule", set(due) - set(positions), "clocks")
        self.next_due = min(self.next_time - lead, now + retry_ms)
        if starts_tick:
            with db.write(durable=False):
                self.tick_loops = DueJobs(state, registry, now).add_tick_jobs()

    @property
    def needs_reconciling(self) -> bool:
        is_untidy = abs(self._state.now() - self._cleaned_at) > ABSENCE_GRACE_MS
        return not self._reconciled_at or self.clock.was_interrupted or self.clock.went_back or is_untidy

    def reconcile(self, registry: Registry, difference: Difference | None, others_changed: bool, now: int) -> bool:
        """Call it under the project's lock, and `on_reconciled` after the commit. True if other hosts must look."""
        db, reconciler = self._state.db, Reconciler(self._state, now)
        if self.clock.went_back:
            DueJobs(self._state, registry, now).follow_clock_back()
        everything = not self._reconciled_at or self.clock.was_interrupted
        if others_changed and not everything:  # They may have removed a schedule or a loop that this host still has.
            shared = tasks.shared_with_others(db, self._state.host)
            reconciler.reconcile([task for task in registry.tasks.values() if task.id in shared], only_missing=True)
            reconciler.reconcile([task for task in registry.tasks.values() if task.id not in shared])
        if everything or difference:
            own = difference or Difference()
            pauses.apply_start_paused(db, self._state.host, registry.settings.start_paused)
            changed = own.added + [new for _, new in own.changed]
            edited = own.added + [new for _, new in own.edited]
            reconciler.reconcile(registry.tasks.values() if everything else changed, {task.id for task in edited})
        if abs(now - self._cleaned_at) > ABSENCE_GRACE_MS:
            reconciler.clean_up_removed_tasks()
            self._cleaned_at = now
        if not self._reconciled_at:
            DueJobs(self._state, registry, now).add_boot_jobs()
        return everything or bool(difference)

    def on_reconciled(self, now: int) -> None:
        self._reconciled_at, self.next_due = now, 0
        self.clock.went_back = False
