"""Decides whether a ready job starts, waits or is skipped. These are pure functions; `admit` is the way in."""

from dataclasses import dataclass
from itertools import count

from runner.engine.dispatcher.limits import Load, Pool, limits_of, workers_of
from runner.model.block_reason import Block, BlockReason
from runner.model.host import scope_of
from runner.model.job import BY_HAND, Job, Kind
from runner.model.slot import Slot
from runner.model.task import Catchup, Overlap, Task, TaskSpec
from runner.schedule.exceptions import exception_at

ON_TIME_MS = 1000  # A job that is looked at this close to its due time is judged as of that time.
EARLIER_JOB_WAITING = Block(BlockReason.OVERLAP, "an earlier run was still waiting to start")


@dataclass(frozen=True, slots=True)
class Admit:
    workers: list[int]  # Several only for the first job of a lane: the jobs behind it take the others.


@dataclass(frozen=True, slots=True)
class Wait:
    block: Block
    pool: Pool | None = None  # Where it waits for a place. None: its task can start nothing.


@dataclass(frozen=True, slots=True)
class Skip:
    block: Block


@dataclass(frozen=True, slots=True)
class Replace:
    """Stop these runs, and wait until they have ended."""

    runs: list[int]


Decision = Admit | Wait | Skip | Replace


def admit(
    job: Job, task: Task, load: Load, now: int, paused: bool = False, earlier: str | None = None, missed_before: int = 0
) -> Decision:
    """`earlier` is the kind of the task's oldest job that is still waiting, among those that `is_skippable` holds for.

    Due times before `missed_before` passed while no runner was up.
    """
    if block := _job_block(job, task, now, paused, missed_before):
        return Skip(block) if is_skippable(job) else Wait(block)
    spec = task.spec
    if spec.timing.exceptions and (verdict := _by_exceptions(job, spec, now)):
        return verdict
    if (
        earlier == Kind.CATCHUP
        and is_skippable(job)
        and (job.kind == Kind.CATCHUP or spec.overlap is not Overlap.ALLOW)
    ):
        return _wait_for_task(job, spec, load, Block(BlockReason.CATCHING_UP))
    decision = _by_overlap(job, spec, load, earlier) if obeys_overlap(job) else _by_workers(job, spec, load)
    if not isinstance(decision, Admit):
        return decision
    if ahead := load.key_ahead.get(job.id):
        return Wait(Block(BlockReason.KEY, f"job {ahead}"), Pool(BlockReason.KEY, str(job.id)))
    workers = decision.workers
    for limit in limits_of(job, spec, load):
        if limit.free <= 0:
            return Wait(limit.block, limit.pool)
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
    return job.kind in (Kind.SCHEDULE, Kind.AFTER, Kind.MANUAL) and not job.must_run


def runs_alone(job: Job, spec: TaskSpec) -> bool:
    """Whether no other job that obeys @overlap may run beside it."""
    return obeys_overlap(job) and spec.overlap is not Overlap.ALLOW and not spec.is_loop


def is_skippable(job: Job) -> bool:
    """Whether it is dropped while its task is paused or broken. Posted jobs, loops and retries wait instead."""
    return obeys_overlap(job) or job.kind == Kind.CATCHUP


def _job_block(job: Job, task: Task, now: int, paused: bool, missed_before: int) -> Block | None:
    if job.kind in BY_HAND and not task.broken:
        return None  # These start even if the task is paused.
    if job.kind == Kind.SCHEDULE and obeys_overlap(job):
        if _is_too_late(job, task.spec.catchup, now, missed_before):
            return Block(BlockReason.RUNNER_DOWN)
        # The job is claimed a little before or after its time, which must not put it outside @from or @until.
        for due in (job.run_at, job.scheduled_for):
            if due is not None and abs(now - due) < ON_TIME_MS:
                now = due
    return task_block(task, paused, now)


def _is_too_late(job: Job, catchup: Catchup | int, now: int, missed_before: int) -> bool:
    """Whether @catchup rules out a time that was missed."""
    if not isinstance(catchup, int):
        return catchup is Catchup.SKIP and job.run_at < missed_before
    due = job.scheduled_for or job.run_at
    was_missed = job.run_at < missed_before or job.queued_at > due + ON_TIME_MS
    return was_missed and now - due > catchup


def _by_exceptions(job: Job, spec: TaskSpec, now: int) -> Skip | Wait | None:
    """What comes due during an exception is skipped if it can be, and otherwise waits. Jobs made by hand run."""
    if job.kind in BY_HAND:
        return None
    if block := skipping_exception(job, spec):
        return Skip(block)
    block = exception_block(spec, max(now, job.run_at))
    return Wait(block) if block else None


def skipping_exception(job: Job, spec: TaskSpec) -> Block | None:
    """The exception that the job's time falls in, if it is skipped for that. A step has its pipeline's time."""
    is_scheduled_step = job.kind == Kind.AFTER and job.scheduled_for is not None and job.run is None
    can_be_skipped = is_scheduled_step or (is_skippable(job) and job.kind not in BY_HAND)
    return exception_block(spec, job.scheduled_for or job.run_at) if can_be_skipped else None


def exception_block(spec: TaskSpec, moment: int) -> Block | None:
    exception = exception_at(spec.timing, moment)
    return Block(BlockReason.EXCEPTED, exception.cause) if exception else None


def _by_workers(job: Job, spec: TaskSpec, load: Load) -> Admit | Wait:
    busy = _busy(job, spec, load)
    if job.worker is not None:  # Each copy of a loop keeps its own worker.
        if holder := busy.get(job.worker):
            return Wait(Block(BlockReason.WORKERS, run=holder.run), workers_of(job.task, holder.scope))
        return Admit([job.worker])
    size = 1 if job.kind == Kind.EVENT else spec.workers  # A listener gets its events in order.
    if len(busy) >= size:
        return _wait_for_task(job, spec, load, Block(BlockReason.WORKERS, run=next(iter(busy.values())).run))
    if not job.is_in_lane:
        return Admit([_lowest_free(busy)])
    # Each host begins at a different number. They then seldom want the same worker, and each keeps its processes.
    # But after @workers was lowered, more numbers are free than places, so all must ask for the same ones.
    first = 0 if scope_of(spec, load.host) or max(busy, default=0) > size else int(load.position * size)
    numbers = [(first + step) % size + 1 for step in range(size)]
    return Admit([number for number in numbers if number not in busy][: size - len(busy)])


def _by_overlap(job: Job, spec: TaskSpec, load: Load, earlier: str | None) -> Decision:
    busy = _busy(job, spec, load)
    if spec.overlap is Overlap.ALLOW:
        return Admit([_lowest_free(busy)])
    # Posted and backfilled jobs are no overlap, and neither are a loop's runs while one of its workers is asleep.
    has_idle_copy = spec.is_loop and len(busy) < spec.workers
    others = [slot for slot in busy.values() if slot.kind not in (Kind.POSTED, Kind.BACKFILL)]
    overlapping = [] if has_idle_copy else others
    if not overlapping:
        return Skip(EARLIER_JOB_WAITING) if earlier else _by_workers(job, spec, load)
    run = min(slot.run for slot in overlapping)
    block = Block(BlockReason.OVERLAP, f"run {run} was still running", run)
    # A silent host's run may have ended long ago, so one job waits to take its place.
    overlap = Overlap.QUEUE if all(slot.host in load.silent_hosts for slot in overlapping) else spec.overlap
    if earlier or overlap is Overlap.SKIP:
        return Skip(block)
    if overlap is Overlap.REPLACE:
        return Replace([slot.run for slot in overlapping])
    return _wait_for_task(job, spec, load, block)


def _busy(job: Job, spec: TaskSpec, load: Load) -> dict[int, Slot]:
    return load.busy_workers(job.task, scope_of(spec, load.host))


def _wait_for_task(job: Job, spec: TaskSpec, load: Load, block: Block) -> Wait:
    return Wait(block, workers_of(job.task, scope_of(spec, load.host)))


def _lowest_free(busy: dict[int, Slot]) -> int:
    return next(number for number in count(1) if number not in busy)
