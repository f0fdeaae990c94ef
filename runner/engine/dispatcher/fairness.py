"""Keeps a busy task from starving other tasks, and a quick host from starving other hosts."""

import itertools
from collections.abc import Iterable

from runner.engine.dispatcher.limits import Pool
from runner.model.block_reason import BlockReason
from runner.model.job import Job, Kind
from runner.model.run import Change, Status

YIELD_TO_OTHER_HOSTS_MS = 30


class Fairness:
    def __init__(self) -> None:
        self._turns = itertools.count(1)
        self._last_turn: dict[tuple[int, str, int | None], int] = {}  # For each lane and each copy of a loop.
        self._released_at: dict[Pool, int] = {}  # When a run on this host last left it.

    def rank(self, job: Job) -> tuple[int, int, int]:
        """Lowest first: due times, @after and `run`, then the loop or lane that has gone longest without a run."""
        takes_turns = job.kind == Kind.LOOP or job.is_in_lane
        return self._last_turn.get((job.task, job.queue, job.worker), 0) if takes_turns else -1, job.run_at, job.id

    def note_turn(self, job: Job) -> None:
        self._last_turn[job.task, job.queue, job.worker] = next(self._turns)

    def note_releases(self, changes: Iterable[Change], now: int) -> None:
        for lock, queue in {(c.task.spec.lock, c.claim.queue) for c in changes if c.status is not Status.RUNNING}:
            self._released_at |= {Pool(BlockReason.LOCK, lock): now, Pool(BlockReason.QUEUE_LIMIT, queue): now}

    def yield_until(self, pools: Iterable[Pool]) -> int:
        """After freeing a place that others want, a host waits a moment. Or it would always get it again."""
        return max((self._released_at.get(pool, 0) for pool in pools), default=0) + YIELD_TO_OTHER_HOSTS_MS
