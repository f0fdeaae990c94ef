"""The engine's decisions, as functions from values to values."""

from typing import NamedTuple

from runner.model.job import Job, Kind
from runner.model.run import Claim
from runner.model.task import Overlap, Task, TaskSpec

LONGEST_CHAIN = 64
MOST_WAITING_FOLLOWERS = 100

PAUSED = "paused"
RUNNER_DOWN = "runner down"
INACTIVE = "inactive"
STILL_WAITING = "overlap: an earlier run was still waiting to start"


def standstill(task: Task, paused: bool, now: int) -> str:
    """Why the task does not start by itself at present, if it does not."""
    timing = task.spec.timing
    if task.broken:
        return f"problem: {task.problems[0]}"
    if paused:
        return PAUSED
    if task.held:
        return f"held: {task.held}"
    if not task.spec.enabled:
        return "disabled"
    if timing.first is not None and now < timing.first:
        return "before its @from"
    if timing.last is not None and now > timing.last:
        return "past its @until"
    return ""


class Start(NamedTuple):
    worker: int


class Skip(NamedTuple):
    reason: str
    blocked_by: int | None = None


class Replace(NamedTuple):
    runs: list[int]


def is_occasion(job: Job) -> bool:
    """A fresh job that is tied to its moment: where it cannot start, it may be skipped. All others wait."""
    return job.kind in (Kind.SCHEDULE, Kind.AFTER, Kind.MANUAL) and job.run is None and job.attempt == 1


def decide_start(job: Job, spec: TaskSpec, busy: dict[int, Claim], ahead: Job | None) -> Start | Skip | Replace | None:
    """Given the task's busy workers and its earlier job that still waits, if any. None: the job waits."""
    if job.worker is not None:
        return None if job.worker in busy else Start(job.worker)
    free = next(number for number in range(1, len(busy) + 2) if number not in busy)
    when_free = Start(free) if free <= spec.workers and len(busy) < spec.workers else None
    if not is_occasion(job):
        return when_free
    if spec.overlap is Overlap.ALLOW:
        return Start(free)
    rivals = [claim for claim in busy.values() if claim.kind != Kind.POSTED]
    if spec.is_loop and when_free:
        rivals = []
    if ahead and ahead.kind == Kind.CATCHUP:
        return None
    if rivals and (ahead or spec.overlap is Overlap.SKIP):
        return Skip(f"overlap: run {rivals[0].run} was still running", rivals[0].run)
    if ahead:
        return Skip(STILL_WAITING)
    if rivals and spec.overlap is Overlap.REPLACE:
        return Replace([claim.run for claim in rivals])
    return None if rivals else when_free


def chain_length(duration: float | None, payload_size: int) -> int:
    """How many posted jobs a worker claims at once: about 25 ms of work, by how long the task's last ones took."""
    if duration is None:
        return 1
    return max(1, min(LONGEST_CHAIN, int(25 / max(duration, 0.1)), 500_000 // (payload_size + 1)))
