"""Knows, from turn to turn, what planning is needed: it watches the clock, and what other hosts have arranged."""

import math
import time

from runner.engine.registry import Difference, Registry
from runner.engine.scheduler.catchup import MAX_LAG_MS
from runner.engine.scheduler.due_jobs import DueJobs
from runner.engine.scheduler.reconciler import ABSENCE_GRACE_MS, Reconciler
from runner.store import schedules, tasks
from runner.store.state import State

CLAIM_AHEAD_MS = 50  # A due time is claimed this many ms early, so that the commit does not make it late.


class Scheduler:
    def __init__(self, state: State) -> None:
        self._state = state
        self.awake_since = self._last_turn = state.now()
        self.next_clock: float = 0
        self.loop_turns: dict[int, int | None] = {}  # The loop jobs that a tick found, each with its latest run.
        self.was_away = False  # Anything may have happened to the store since the last turn.
        self._is_first = True
        self._clock_went_back = True  # It may have, while no runner was up.
        self._skew = state.now() - time.monotonic() * 1000
        self._arrangements = self._forgot_at = 0

    def watch_the_clock(self, is_failing: bool) -> bool:
        """True if it has jumped."""
        now = self._state.now()
        skew, self._skew = self._skew, now - time.monotonic() * 1000
        if self._skew < skew - 1000:
            self._clock_went_back, self.awake_since, self._last_turn = True, min(self.awake_since, now), now
        elif now - self._last_turn > MAX_LAG_MS or is_failing:
            # The machine was suspended, its clock was set ahead, or the database was away.
            self.was_away, self.awake_since = True, max(self.awake_since, now - 2000)
        return abs(self._skew - skew) > 1000

    def plan(self, registry: Registry, difference: Difference | None, now: int, ticking: bool) -> None:
        """Call it inside a transaction, and `turn_taken` after the commit."""
        planning, first = DueJobs(self._state, registry, now), self._is_first
        if self._clock_went_back:
            planning.follow_clock_back()
        self._arrange(registry, difference, now)
        if first:
            planning.add_boot_jobs()
        horizon = now if first and ticking else now + CLAIM_AHEAD_MS
        # Between ticks, or in a short outage of the database, even `@catchup skip` loses no more than it must.
        planning.add_due(self.awake_since, horizon, ticking or (not first and now - self._last_turn <= MAX_LAG_MS))
        if first and ticking:
            self.loop_turns = planning.add_tick_jobs()
        self.next_clock = schedules.next_after(self._state.db, horizon) or math.inf

    def _arrange(self, registry: Registry, difference: Difference | None, now: int) -> None:
        db, reconciler, everything = self._state.db, Reconciler(self._state, now), self._is_first or self.was_away
        if everything or difference:
            difference = difference or Difference()
            tasks.welcome(db, registry.settings.start_paused)
            changed = (
                registry.tasks.values() if everything else difference.added + [new for _, new in difference.changed]
            )
            reconciler.arrange(changed, {task.id for task in difference.added + [new for _, new in difference.edited]})
            if db.take_ids("arrangements", 1) == self._arrangements or everything:
                self._arrangements = db.counter("arrangements")
        if abs(now - self._forgot_at) > ABSENCE_GRACE_MS:
            reconciler.forget_absent()
            self._forgot_at = now

    def follow_other_hosts(self, registry: Registry, now: int, plans: bool) -> Registry:
        """Another host may have removed a clock or a loop that this one still wants. Call it inside a transaction."""
        db = self._state.db
        if not db.shared or self._arrangements == (latest := db.counter("arrangements")):
            return registry
        self._arrangements = latest
        if plans and not self._is_first:
            shared, reconciler = tasks.shared_with_others(db, self._state.host), Reconciler(self._state, now)
            reconciler.arrange([task for task in registry.tasks.values() if task.id in shared], only_missing=True)
            reconciler.arrange([task for task in registry.tasks.values() if task.id not in shared])
        elsewhere = tasks.dependents_elsewhere(db, self._state.host)
        return Registry(registry.settings, registry.tasks.values(), registry.listing, elsewhere)

    def turn_taken(self, now: int, planned: bool) -> None:
        self._last_turn, self.was_away = now, False
        if planned:
            self._is_first = self._clock_went_back = False
