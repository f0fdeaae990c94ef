"""Notices when the clock jumps, and when the engine was not running for a while."""

import time

from runner.engine.scheduler.catchup import MAX_LAG_MS
from runner.store.state import State

STEP_BACK_TOLERANCE_MS = 1000
RESUME_GRACE_MS = 2000  # After a gap, times this recent still count as on time.


class ClockMonitor:
    def __init__(self, state: State) -> None:
        self._state = state
        self.awake_since = self._checked_at = state.now()  # Times before `awake_since` were missed.
        self.interrupted_at = 0  # When the latest suspend or outage ended.
        self.was_interrupted = False  # The database may have changed in any way since it was last compared.
        self.went_back = True  # It may have, while no runner was up.
        self._skew = state.now() - time.monotonic() * 1000

    def check(self, is_failing: bool) -> None:
        """Call it before acting on the time."""
        now = self._state.now()
        old_skew, self._skew = self._skew, now - time.monotonic() * 1000
        if self._skew < old_skew - STEP_BACK_TOLERANCE_MS:
            self.went_back, self.awake_since, self.interrupted_at = True, min(self.awake_since, now), now
        elif now - self._checked_at > MAX_LAG_MS or is_failing:
            # The machine was suspended, its clock was set ahead, or the database was out of reach.
            self.was_interrupted, self.interrupted_at = True, now
            self.awake_since = max(self.awake_since, now - RESUME_GRACE_MS)
        self._checked_at = now
