"""Claims quick posted jobs in batches, so that a worker does not wait for a transaction between two of them.

The launcher starts each run of a batch once the one before has succeeded. If one fails or is slow, it returns the rest,
which costs them no attempt. What is remembered here affects speed alone.
"""

from collections.abc import Iterable

from runner.launcher.protocol import Start
from runner.model.job import Job, Kind
from runner.model.run import Change, Claim, Status

MAX_BATCH_SIZE = 64
BATCH_DURATION_MS = 25
MAX_BATCH_PAYLOAD_BYTES = 500_000


class Prefetcher:
    def __init__(self) -> None:
        self._durations: dict[int, float] = {}  # For each task, a moving average of its posted jobs' durations.
        self._payload_sizes: dict[int, int] = {}  # For each task, the largest payload among its last claims.
        self._advancing: set[tuple[int, int]] = set()  # Each task and worker that finished a job in this cycle.
        self._followed: set[int] = set()  # The runs that have another one prefetched behind them.
        self._ends_since_cycle = 0

    def learn(self, changes: Iterable[Change]) -> None:
        """Call it once in each cycle, with the changes that were recorded."""
        self._advancing.clear()
        self._ends_since_cycle = 0
        for change in changes:
            claim = change.claim
            if claim.kind == Kind.POSTED and change.status is Status.SUCCEEDED:
                average = self._durations.get(claim.task, change.duration)
                self._durations[claim.task] = 0.8 * average + 0.2 * change.duration
                self._advancing.add((claim.task, claim.worker))
            elif change.status is not Status.RUNNING:
                self._durations.pop(claim.task, None)

    def batch_size(self, task: int) -> int:
        if task not in self._durations:
            return 1
        by_time = int(BATCH_DURATION_MS / max(self._durations[task], 0.1))
        by_size = MAX_BATCH_PAYLOAD_BYTES // (self._payload_sizes.get(task, 0) + 1)
        return max(1, min(MAX_BATCH_SIZE, by_time, by_size))

    def note_payloads(self, task: int, jobs: list[Job]) -> None:
        self._payload_sizes[task] = max((len(job.payload or "") for job in jobs), default=0)

    def running_low(self, head: Job, claims: list[Claim], launcher: str) -> dict[int, list[int]]:
        """The lane's busy workers that are on their last batch, each with its unfinished runs."""
        size = self.batch_size(head.task)
        own = [claim for claim in claims if claim.task == head.task and claim.launcher == launcher]
        if size == 1 or any(claim.stop or claim.queue != head.queue for claim in own):
            return {}
        unfinished: dict[int, list[int]] = {}
        for claim in own:
            if (claim.task, claim.worker) in self._advancing:
                unfinished.setdefault(claim.worker, []).append(claim.run)
        return {worker: runs for worker, runs in unfinished.items() if len(runs) <= size}

    def note_launched(self, starts: Iterable[Start], unfinished: Iterable[int]) -> None:
        self._followed.update(start.follows for start in starts)
        self._followed.intersection_update(unfinished)

    def end_needs_cycle(self, run: int) -> bool:
        """In mid-batch the worker is still busy, so a cycle is needed only often enough to keep it supplied."""
        self._ends_since_cycle += 1
        return run not in self._followed or self._ends_since_cycle >= MAX_BATCH_SIZE


def prefetched_variables(first: dict[str, str], claim: Claim, runs_before: int, cursor: str | None) -> dict[str, str]:
    """The variables of a run that starts only if the `runs_before` runs ahead of it on its worker have succeeded."""
    return first | {
        "TASK_RUN_ID": str(claim.run),
        "TASK_ATTEMPT": str(claim.attempt),
        "TASK_CURSOR": cursor or "",
        "TASK_ITERATIONS": str(int(first["TASK_ITERATIONS"]) + runs_before),
        "TASK_CONSECUTIVE_ERRORS": "0",
    }
