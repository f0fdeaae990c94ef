"""Decides whether a ready job starts, waits or is skipped. These are pure functions; `admit` is the way in."""

from dataclasses import dataclass
from itertools import count, islice

from runner.engine.dispatcher.limits import Load, limits_of
from runner.model.block_reason import Block, BlockReason
from runner.model.host import scope_of
from runner.model.job import Job, Kind
from runner.model.run import Claim
from runner.model.task import Catchup, Overlap, Task, TaskSpec

ON_TIME_MS = 1000  # A job that is looked at this close to its due time is judged as of that time.
EARLIER_JOB_WAITING = Block(BlockReason.OVERLAP, "an earlier run was still waiting to start")


@dataclass(frozen=True, slots=True)
class Admit:
    workers: list[int]  # Several only for the first job of a lane: the jobs behind it take the others.


@dataclass(frozen=True, slots=True)
class Wait:
    block: Block
    at_limit: bool = False  # It waits only for a free place.


@dataclass(frozen=True, slots=True)
class Skip:
    block: Block


@dataclass(frozen=True, slots=True)
class Replace:
    """Stop these runs, and wait until they have ended."""

    runs: list[int]


Decision = Admit | Wait | Skip | Replace


def admit(
    job: Job, task: Task, load: Load, now: int, paused: bool = False, earlier: Job | None = None, missed_before: int = 0
) -> Decision:
    """`earlier` is the task's oldest job that is still waiting, among those that `is_skippable` holds for.

    Due times before `missed_before` passed while no runner was up.
    """
    if block := _job_block(job, task, now, paused, missed_before):
        return Skip(block) if is_skippable(job) else Wait(block)
    spec = task.spec
    busy = load.busy_workers(task.id, scope_of(spec, load.host))
    decision = _by_overlap(job, spec, busy, earlier) if obeys_overlap(job) else _by_workers(job, spec, busy)
    if not isinstance(decision, Admit):
        return decision
    workers = decision.workers
    for limit in limits_of(job, spec, load):
        if limit.free <= 0:
            return Wait(limit.block, at_limit=True)
        workers = workers[: limit.free]
    return Admit(workers)


def task_block(task: Task, paused: bool, now: int) -> Block | None:
    """Why the task starts nothing by itself at this time."""
    timing = task.spec.timing
    if task.broken:
        return Block(BlockReason.BROKEN, str(task.problems[0]))
    if paused:
        return Block(BlockReason.PAUSED)
    if task.held:
        return Block(BlockReason.HELD, task.held)
    if not task.spec.enabled:
        return Block(BlockReason.DISABLED)
    if timing.first is not None and now < timing.first:
        return Block(BlockReason.BEFORE_FROM)
    if timing.last is not None and now > timing.last:
        return Block(BlockReason.PAST_UNTIL)
    return None


def obeys_overlap(job: Job) -> bool:
    """@overlap applies to a due time, an @after or a `run`, but to no retry or continuation of one."""
    return job.kind in (Kind.SCHEDULE, Kind.AFTER, Kind.MANUAL) and job.run is None and job.attempt == 1


def is_skippable(job: Job) -> bool:
    """Whether it is dropped while its task is paused or broken. Posted jobs, loops and retries wait instead."""
    return obeys_overlap(job) or job.kind == Kind.CATCHUP


def _job_block(job: Job, task: Task, now: int, paused: bool, missed_before: int) -> Block | None:
    if job.kind == Kind.MANUAL and not task.broken:
        return None  # `run` works on a paused task too.
    if job.kind == Kind.SCHEDULE and obeys_overlap(job):
        if task.spec.catchup is Catchup.SKIP and job.run_at < missed_before:
            return Block(BlockReason.RUNNER_DOWN)
        # The job is claimed a little before or after its time, which must not put it outside @from or @until.
        for due in (job.run_at, job.scheduled_for):
            if due is not None and abs(now - due) < ON_TIME_MS:
                now = due
    return task_block(task, paused, now)


def _by_workers(job: Job, spec: TaskSpec, busy: dict[int, Claim]) -> Admit | Wait:
    if job.worker is not None:  # Each copy of a loop keeps its own worker.
        holder = busy.get(job.worker)
        return _wait_for_worker(holder) if holder else Admit([job.worker])
    free = (1 if job.kind == Kind.EVENT else spec.workers) - len(busy)  # A listener gets its events in order.
    if free <= 0:
        return _wait_for_worker(next(iter(busy.values())))
    return Admit(_lowest_free(busy, free if job.is_in_lane else 1))


def _by_overlap(job: Job, spec: TaskSpec, busy: dict[int, Claim], earlier: Job | None) -> Decision:
    if spec.overlap is Overlap.ALLOW:
        return Admit(_lowest_free(busy, 1))
    if earlier and earlier.kind == Kind.CATCHUP:
        return Wait(Block(BlockReason.CATCHING_UP))
    # Posted jobs are no overlap, and neither are a loop's runs while one of its workers is asleep.
    has_idle_copy = spec.is_loop and len(busy) < spec.workers
    overlapping = [] if has_idle_copy else [claim.run for claim in busy.values() if claim.kind != Kind.POSTED]
    if not overlapping:
        return Skip(EARLIER_JOB_WAITING) if earlier else _by_workers(job, spec, busy)
    block = Block(BlockReason.OVERLAP, f"run {overlapping[0]} was still running", overlapping[0])
    if earlier or spec.overlap is Overlap.SKIP:
        return Skip(block)
    return Replace(overlapping) if spec.overlap is Overlap.REPLACE else Wait(block)


def _wait_for_worker(holder: Claim) -> Wait:
    return Wait(Block(BlockReason.WORKERS, run=holder.run), at_limit=True)


def _lowest_free(busy: dict[int, Claim], wanted: int) -> list[int]:
    return list(islice((number for number in count(1) if number not in busy), wanted))
