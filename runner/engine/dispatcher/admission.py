"""The engine's decisions, as functions from values to values."""

from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import NamedTuple

from runner.model.job import Job, Kind
from runner.model.run import FAILURES, Claim, Status
from runner.model.task import Overlap, Task, TaskSpec

EACH_HOST = "each"
POSTED_RETRIES = 3
LONGEST_RETRY_DELAY = 3_600_000
LONGEST_CHAIN = 64
MOST_WAITING_FOLLOWERS = 100

PAUSED = "paused"
RUNNER_DOWN = "runner down"
INACTIVE = "inactive"
STILL_WAITING = "overlap: an earlier run was still waiting to start"


def belongs_on(spec: TaskSpec, host_name: str) -> bool:
    return spec.host in ("", EACH_HOST) or fnmatchcase(host_name.lower(), spec.host.lower())


def scope_of(spec: TaskSpec, host: str) -> str:
    """Whose workers and clock the task uses: each host's own, or (empty) those that all hosts share."""
    return host if spec.host == EACH_HOST else ""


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


class Load:
    """What the runs under way take up. The runs of one chain share one worker, and count once."""

    def __init__(self, claims: Iterable[Claim], host: str) -> None:
        self._host, self._claims = host, list(claims)
        self._workers: dict[tuple[int, str], dict[int, Claim]] = {}
        self.locks: dict[str, Claim] = {}
        self.queues: Counter[str] = Counter()
        self.here = 0
        for claim in self._claims:
            self.add(claim)

    def add(self, claim: Claim) -> None:
        workers = self._workers.setdefault((claim.task, claim.scope), {})
        if claim.worker not in workers:
            workers[claim.worker] = claim
            self.queues[claim.queue] += 1
            self.here += claim.host == self._host and claim.kind != Kind.EVENT
            if claim.lock:
                self.locks[claim.lock] = claim

    def workers(self, task: int, scope: str) -> dict[int, Claim]:
        return self._workers.get((task, scope), {})

    def chains(self, task: int, launcher: str, queue: str) -> dict[int, list[int]]:
        """For each worker that the launcher has busy with this task and queue, its runs, unless one is to stop."""
        own = [claim for claim in self._claims if claim.task == task and claim.launcher == launcher]
        found: dict[int, list[int]] = {}
        for claim in own:
            found.setdefault(claim.worker, []).append(claim.run)
        return {} if any(claim.stop or claim.queue != queue for claim in own) else found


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


class Step(Enum):
    DONE = auto()
    GIVE_UP = auto()
    RETRY = auto()
    RESUME = auto()  # The same job goes on, with its cursor.
    NEXT_TURN = auto()  # A loop starts afresh.


class Transition(NamedTuple):
    step: Step
    delay: int = 0
    attempt: int = 1


_DONE = Transition(Step.DONE)


def decide_transition(
    claim: Claim, spec: TaskSpec, status: str, continues: bool, consecutive_errors: int
) -> Transition:
    """What becomes of a job whose run has ended."""
    posted = claim.kind == Kind.POSTED
    if status == Status.SUCCEEDED and continues and claim.kind != Kind.EVENT:
        if not claim.stop:
            return Transition(Step.RESUME)
        status = Status.STOPPED
    if posted:
        if status == Status.SUCCEEDED:
            return _DONE
        if claim.stop:
            return Transition(Step.GIVE_UP)
        if status == Status.SKIPPED:
            return Transition(Step.RESUME, max(spec.retry_delay, 1000), claim.attempt)
        if status == Status.STOPPED or (status == Status.LOST and claim.started_at is None):
            return Transition(Step.RESUME, 0, claim.attempt)  # The runner went down, through no fault of the job's.
        if status == Status.LOST and claim.attempt <= POSTED_RETRIES:
            return Transition(Step.RETRY, 0, claim.attempt + 1)
    failed = status in FAILURES
    if failed and not claim.stop and claim.attempt <= _retries(claim.kind, spec):
        return Transition(Step.RETRY, retry_delay(spec.retry_delay, claim.attempt), claim.attempt + 1)
    if claim.kind == Kind.LOOP and spec.is_loop and claim.worker <= spec.workers:
        rest = spec.sleep_before + (spec.sleep_after_error if failed else spec.sleep_after)
        # However short its sleeps, a loop that gets nothing done slows down to one try a second.
        floor = min(1000, retry_delay(10, consecutive_errors)) if failed else 1000 * (status == Status.SKIPPED)
        return Transition(Step.NEXT_TURN, max(rest, floor))
    return Transition(Step.GIVE_UP) if posted else _DONE


def _retries(kind: str, spec: TaskSpec) -> int:
    if kind in (Kind.MANUAL, Kind.EVENT):
        return 0
    if spec.retries is None:
        return POSTED_RETRIES if kind == Kind.POSTED else 0
    return spec.retries


def retry_delay(first: int, failed_attempts: int) -> int:
    """It doubles up to an hour, unless the first is already longer."""
    return max(first, min(first << min(max(failed_attempts - 1, 0), 32), LONGEST_RETRY_DELAY))
