"""Claims posted jobs before their worker is free, so that it never waits for the database between two of them.

The launcher starts each run of a batch once the one before has succeeded. If one fails or is slow, or the engine
recalls them, it returns the rest, which costs them no attempt. What is remembered here affects speed alone.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from enum import Enum, auto

from runner.model.job import Job, Kind
from runner.model.run import Change, Claim, Status

MAX_DEPTH = 768  # Unfinished runs of one worker.
MAX_PAYLOAD_BYTES = 1_000_000  # Of those runs together.
MAX_PER_TASK = 1536  # Of all its workers on this host. Recording more at once would hold other tasks up.
ENDS_PER_CYCLE = 384  # Once this many runs have ended, a cycle waits for no more.
SHORT_BATCH_MS = 25  # How long a batch may keep others waiting.
REPORT_LAG_MS = 60  # A run's end takes up to this long to lead to a cycle.
MAX_DURATION_MS = 1000  # Longer jobs are not prefetched: a round trip costs them next to nothing.
MIN_DURATION_MS = 0.15
MIN_WAIT_MS = 50
OVERTAKEN_FROM_MS = 5  # For quicker jobs, a recall costs more time than a job of higher priority would gain by it.


class Demand(Enum):
    """Who else could use a lane's jobs, or the places that its workers have."""

    NONE = auto()
    IDLE_WORKER = auto()  # One that could start a job at once.
    OTHER_JOB = auto()  # It waits for a place that the lane's workers have.
    BLOCKED = auto()  # The task was paused, a limit was lowered, or the prefetched jobs are outranked or replaced.


class Prefetcher:
    def __init__(self) -> None:
        self._durations: dict[int, float] = {}  # For each task, a moving average of its posted jobs' durations.
        self._payload_sizes: dict[int, int] = {}  # For each task, the largest payload among its last claims.
        self._priorities: dict[tuple[int, int], int] = {}  # For each task and worker, the lowest of its last batch.
        self._stalled: set[tuple[int, int]] = set()  # Each task and worker whose batch came back.
        self._followed: set[int] = set()  # The runs that have another one prefetched behind them.
        self._ends_since_cycle = 0
        self._cycle_ms = 0.0

    def learn(self, changes: Iterable[Change], returned: Iterable[Claim]) -> None:
        """Call it with all that is recorded."""
        durations = defaultdict(list)
        for change in changes:
            claim = change.claim
            if change.status is Status.SUCCEEDED and claim.kind == Kind.POSTED:
                durations[claim.task, claim.worker].append(change.duration)
            elif change.status is not Status.RUNNING:
                self._durations.pop(claim.task, None)
        for (task, _), found in durations.items():
            mean = sum(found) / len(found)
            self._durations[task] = 0.7 * self._durations.get(task, mean) + 0.3 * mean
        self._stalled = (self._stalled - durations.keys()) | {(claim.task, claim.worker) for claim in returned}

    def note_cycle(self, seconds: float) -> None:
        self._cycle_ms = 0.8 * self._cycle_ms + 200 * min(seconds, 0.25)
        self._ends_since_cycle = 0

    def note_payloads(self, task: int, payloads: Iterable[str | None]) -> None:
        self._payload_sizes[task] = max(map(len, filter(None, payloads)), default=0)

    def note_priority(self, task: int, worker: int, lowest: int) -> None:
        self._priorities[task, worker] = lowest

    def is_outranked(self, runs: Sequence[Claim], waiting: Job) -> bool:
        """Whether a waiting job should go before the prefetched ones among a worker's unfinished runs."""
        lowest = self._priorities.get((waiting.task, runs[0].worker), waiting.priority)
        is_slow = self._durations.get(waiting.task, math.inf) >= OVERTAKEN_FROM_MS
        return len(runs) > 1 and waiting.priority > lowest and is_slow

    def note_launched(self, followed: Iterable[int], unfinished: Collection[int]) -> None:
        self._followed.update(followed)
        if len(self._followed) > 2 * len(unfinished):
            self._followed.intersection_update(unfinished)

    def end_needs_cycle(self, run: int) -> bool:
        """In mid-batch the worker is still busy, so a cycle is needed only often enough to keep it supplied."""
        self._ends_since_cycle += 1
        return run not in self._followed or self._ends_since_cycle >= ENDS_PER_CYCLE

    def first_batch(self, task: int, demand: Demand, workers: int) -> int:
        """How many jobs a free worker gets, if the task has this many here."""
        size = self._depth(task) if demand is Demand.NONE else self._jobs_in(task, SHORT_BATCH_MS)
        return min(size, max(MAX_PER_TASK // (workers or 1), 3))

    def next_batch(self, task: int, worker: int, unfinished: int, demand: Demand, workers: int) -> int:
        """How many more jobs a busy worker gets."""
        if demand in (Demand.OTHER_JOB, Demand.BLOCKED) or (task, worker) in self._stalled:
            return 0
        wanted = self.first_batch(task, demand, workers)
        return wanted - unfinished if unfinished <= 0.75 * wanted else 0

    def should_recall(self, task: int, unfinished: int, demand: Demand) -> bool:
        """Whether a worker's prefetched jobs must go back. A short batch is over sooner than that would take."""
        limit = {Demand.NONE: math.inf, Demand.BLOCKED: 1}.get(demand, 2 * self._jobs_in(task, SHORT_BATCH_MS) - 1)
        return unfinished > limit

    def max_wait_ms(self, task: int) -> int:
        """If a run lasts longer than this, the jobs behind it are better off with other workers."""
        return int(MIN_WAIT_MS + 2 * self._durations.get(task, 0))

    def _depth(self, task: int) -> int:
        """Enough to last until the next batch arrives."""
        if self._durations.get(task, math.inf) > MAX_DURATION_MS:
            return 1
        return self._jobs_in(task, REPORT_LAG_MS + 2 * self._cycle_ms, extra=2)

    def _jobs_in(self, task: int, span_ms: float, extra: int = 0) -> int:
        by_time = extra + int(span_ms / max(self._durations.get(task, math.inf), MIN_DURATION_MS))
        return max(1, min(MAX_DEPTH, by_time, MAX_PAYLOAD_BYTES // (self._payload_sizes.get(task, 0) + 1)))
