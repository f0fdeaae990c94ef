"""What an engine remembers from turn to turn. Losing it costs nothing but a little speed and fairness."""

from collections.abc import Iterable

from runner.model.job import Kind
from runner.model.run import Change, Status


class Habits:
    def __init__(self) -> None:
        self.served: dict[object, int] = {}  # For each lane and loop, the last run that it was given.
        self.durations: dict[int, float] = {}  # For each task, how long its posted jobs take.
        self.payload_sizes: dict[int, int] = {}
        self.freed: dict[str, int] = {}  # For each lock and queue, when a run here last left it.
        self.moving: set[tuple[int, int]] = set()  # Each task and worker that has just finished a posted job.

    def learn(self, changes: Iterable[Change], now: int) -> None:
        self.moving.clear()
        for change in changes:
            claim = change.claim
            if change.status is Status.RUNNING:
                continue
            self.freed[claim.lock] = self.freed[claim.queue] = now
            if claim.kind == Kind.POSTED and change.status is Status.SUCCEEDED:
                usual = self.durations.get(claim.task, change.duration)
                self.durations[claim.task] = 0.8 * usual + 0.2 * change.duration
                self.moving.add((claim.task, claim.worker))
            else:
                self.durations.pop(claim.task, None)
