"""Notices when the clock jumps, and when the engine was not running for a while."""

import time

from runner.engine.scheduler.catchup import MAX_LAG_MS
from runner.store.state import State

STEP_BACK_TOLERANCE_MS = 1000
RESUME_GRACE_MS = 2000  # After a gap, times this recent still count as on time.


class ClockMonitor:
    def __init__(self, state: State) -> None:
        self._state = state
        self.awake_since = self.last_cycle = state.now()  # Times before `awake_since` were missed.
        self.was_interrupted = False  # After a suspend or an outage, the database may have changed in any way.
        self.went_back = True  # It may have, while no runner was up.
        self._skew = state.now() - time.monotonic() * 1000

    def check(self, is_failing: bool) -> None:
        """Call it before each cycle."""
        now = self._state.now()
        old_skew, self._skew = self._skew, now - time.monotonic() * 1000
        if self._skew < old_skew - STEP_BACK_TOLERANCE_MS:
            self.went_back, self.awake_since, self.last_cycle = True, min(self.awake_since, now), now
        elif now - self.last_cycle > MAX_LAG_MS or is_failing:
            # The machine was suspended, its clock was set ahead, or the database was out of reach.
            self.was_interrupted, self.awake_since = True, max(self.awake_since, now - RESUME_GRACE_MS)
