"""Limits a step's waiting triggers, so that a fast task before a step that never starts cannot fill the disk."""

import time

from runner.store.backends.database import Database
from runner.store.queue import pipelines

MAX_WAITING_TRIGGERS = 100_000
RECOUNT_AFTER_S = 1.0  # Counting reads each waiting job.


class Backlog:
    def __init__(self) -> None:
        self._counts: dict[int, int] = {}  # By step.
        self._counted_at = time.monotonic()

    def is_full(self, db: Database, step: int) -> bool:
        if (now := time.monotonic()) - self._counted_at >= RECOUNT_AFTER_S:
            self._counts, self._counted_at = {}, now
        if step not in self._counts:
            self._counts[step] = pipelines.count_unfinished(db, step)
        return self._counts[step] >= MAX_WAITING_TRIGGERS
