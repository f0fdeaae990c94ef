"""When the engine's next cycle is due. Apart from this, it has one each second."""

import math
import time
from collections.abc import Callable

WAKEUP_PAUSE_S = 0.005  # After a cycle that started nothing, a stream of posts has the database to itself this long.


class CycleTimer:
    """Due times are by the database's clock, which may jump. All other waits are by the monotonic clock."""

    def __init__(self, now: Callable[[], int]) -> None:
        self._now = now
        self._deadline = self._wakeups_paused_until = 0.0
        self._next_due = 0.0
        self._is_backing_off = False
        self.has_wakeup = False  # A wake-up has been noted, and its cycle is yet to come.

    def seconds_left(self) -> float:
        if self._is_backing_off:
            return math.inf
        return min(self._deadline - time.monotonic(), (self._next_due - self._now()) / 1000)

    @property
    def has_overdue_work(self) -> bool:
        return self._next_due <= self._now()

    def request(self, within_s: float = 0) -> None:
        self._deadline = min(self._deadline, time.monotonic() + within_s)

    def on_wakeup(self) -> None:
        self.has_wakeup = not self._is_backing_off
        self.request(max(self._wakeups_paused_until - time.monotonic(), 0))

    def after_cycle(self, began: float, next_due: float, started_runs: bool) -> None:
        self._deadline, self._next_due, self._is_backing_off = math.inf, next_due, False
        self.has_wakeup = False
        self._wakeups_paused_until = 0 if started_runs else began + WAKEUP_PAUSE_S

    def after_failure(self) -> None:
        self._is_backing_off, self.has_wakeup = True, False
