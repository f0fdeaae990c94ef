"""Keeps a busy task from starving other tasks, and a quick host from starving other hosts."""

from collections.abc import Iterable

from runner.engine.dispatcher.limits import Limit, Pool, pools_of
from runner.model.job import Job, Kind
from runner.model.run import Change, Status

YIELD_TO_OTHER_HOSTS_MS = 30


class Fairness:
    def __init__(self) -> None:
        self._last_run: dict[tuple[int, str, int | None], int] = {}  # For each lane and each copy of a loop.
        self._released_at: dict[Pool, int] = {}  # When a run on this host last left it.

    def rank(self, job: Job) -> int:
        """Lowest first: due times, @after and `run`, then the loop or lane that has gone longest without a run."""
        if job.kind == Kind.LOOP or job.is_in_lane:
            return self._last_run.get((job.task, job.queue, job.worker), 0)
        return -1

    def note_claim(self, job: Job, run: int) -> None:
        self._last_run[job.task, job.queue, job.worker] = run

    def note_releases(self, changes: Iterable[Change], now: int) -> None:
        for change in changes:
            if change.status is not Status.RUNNING:
                self._released_at |= dict.fromkeys(pools_of(change.claim), now)

    def yield_until(self, limits: Iterable[Limit]) -> int:
        """After freeing a place in a pool, a host waits a moment. Otherwise it would always take the place again."""
        released = [self._released_at.get(limit.pool, 0) for limit in limits if limit.pool]
        return max(released, default=0) + YIELD_TO_OTHER_HOSTS_MS
