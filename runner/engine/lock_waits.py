"""Keeps track of rows that other transactions have locked: when to try again, and when to tell the user.

Hosts lock each other out for a moment all the time. Only a row that stays locked is a fault.
"""

import math
import time
from collections.abc import Collection, Hashable

from runner.model.errors import Locked

FAULT_AFTER_S = 3
LOCK_TIMEOUT_S = 2
SHORT_LOCK_TIMEOUT_S = 0.05  # While a row is known to be locked, so that other work does not wait for it.
MIN_RETRY_MS, MAX_RETRY_MS = 2, 1000


class LockWaits:
    def __init__(self, place: str) -> None:
        self._place = place
        self._since: dict[str, dict[Hashable, float]] = {}  # For each source, when each row was first found locked.
        self._tables: dict[str, str] = {}
        self._timed_out_at = -math.inf

    def note_timeout(self) -> None:
        """A statement has waited for a lock in vain."""
        self._timed_out_at = time.monotonic()

    @property
    def timeout_s(self) -> float:
        """How long the next statement may wait for a lock."""
        has_just_timed_out = time.monotonic() < self._timed_out_at + FAULT_AFTER_S
        return SHORT_LOCK_TIMEOUT_S if has_just_timed_out or self.is_stuck else LOCK_TIMEOUT_S

    def note(self, source: str, rows: Collection[Hashable], table: str = "") -> float:
        """These are all the rows that the source now waits for. Returns in how many milliseconds to try again."""
        before = self._since.pop(source, {})
        if not rows:
            return math.inf
        now = time.monotonic()
        self._since[source], self._tables[source] = {row: before.get(row, now) for row in rows}, table
        return min(max((now - max(self._since[source].values())) * 1000, MIN_RETRY_MS), MAX_RETRY_MS)

    def longer_than(self, source: str, seconds: float) -> set[Hashable]:
        """The rows that the source has waited for this long."""
        return {row for row, since in self._since.get(source, {}).items() if time.monotonic() - since > seconds}

    @property
    def is_stuck(self) -> bool:
        return bool(self._since) and self.fault() is not None

    def fault(self) -> Locked | None:
        for source, rows in self._since.items():
            if time.monotonic() - min(rows.values()) > FAULT_AFTER_S:
                return Locked(self._place, self._tables[source])
        return None
