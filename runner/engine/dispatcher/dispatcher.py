"""Goes through the ready jobs, asks `admission` about each, and claims those that may start.

A claim is a row for a run that has not ended: it holds a worker, and counts towards every limit. Nothing is started
here. The engine hands the claims to the launcher once their transaction is committed.

Posted jobs and listeners' events wait in lanes, one for each task and queue. Only a lane's first job is looked at, so
the cost does not grow with the number that wait.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from runner.engine.command.resolver import Resolver
from runner.engine.cron_handover import Handover
from runner.engine.dispatcher.admission import Admit, Decision, Replace, Skip, Wait, admit, is_skippable
from runner.engine.dispatcher.claims import Batch, Claims
from runner.engine.dispatcher.fairness import Fairness
from runner.engine.dispatcher.limits import Load, limits_of
from runner.engine.dispatcher.prefetch import Prefetcher
from runner.engine.registry import Registry
from runner.launcher.protocol import Program
from runner.model.block_reason import Block, BlockReason
from runner.model.host import belongs_on, scope_of
from runner.model.job import Job, Kind
from runner.model.run import SkippedRun
from runner.model.task import Task
from runner.store import hosts, jobs, runs, slots, tasks
from runner.store.state import State

HOST_SILENCE_MS = 3000  # No work is left for a host that has not been heard from for this long.
NOT_READY_RETRY_MS = 250
REPLACE_RETRY_MS = 20


@dataclass
class Dispatched:
    """What one dispatch did, and what it left for later."""

    claims: Claims
    skipped: list[tuple[Task, SkippedRun]] = field(default_factory=list)
    waiting: list[Job] = field(default_factory=list)  # The ready jobs that were neither claimed nor skipped.
    retry_at: float = math.inf  # When a waiting job may be able to start, even if no run ends.
    is_preparing: bool = False  # A job waits only for its script to be read again, or its dependencies installed.
    stale_files: set[str] = field(default_factory=set)  # They have changed since the catalog read them.
    others_can_act: bool = False  # There is work that only another engine can take.


class Dispatcher:
    """For one transaction. `fairness` and `prefetcher` last from one to the next."""

    def __init__(
        self, state: State, registry: Registry, resolver: Resolver, fairness: Fairness, prefetcher: Prefetcher, now: int
    ) -> None:
        self._state, self._db, self._registry, self._now = state, state.db, registry, now
        self._resolver, self._fairness, self._prefetcher = resolver, fairness, prefetcher
        self._handover = Handover(now)

    def dispatch(self, load: Load, launcher: str, accepts: Callable[[Job], bool], missed_before: int) -> Dispatched:
        """Each new claim is added to `load`. Jobs that `accepts` turns down are left alone."""
        self._load, self._result = load, Dispatched(Claims(self._state, launcher))
        ready = jobs.ready_outside_lanes(self._db) + jobs.lane_heads(self._db)
        if not ready:
            return self._result
        self._resolver.refresh()
        paused = tasks.paused_among(self._db, {job.task for job in ready})
        ours = {job.id: job for job in ready if accepts(job) and self._is_for_this_host(job)}
        others_wait = self._result.others_can_act = any(job.id not in ours and job.task not in paused for job in ready)
        self._result.waiting = [job for job in ready if job.id not in ours]
        oldest_waiting: dict[int, Job] = {}  # By task.

        for job in sorted(ours.values(), key=self._fairness.rank):
            task = self._with_current_hold(self._registry.tasks[job.task], job)
            decision = admit(job, task, load, self._now, task.id in paused, oldest_waiting.get(task.id), missed_before)
            if others_wait and self._yields_to_other_hosts(job, task):
                is_settled = False
            elif job.is_in_lane:
                is_settled = self._serve_lane(job, task, decision, is_only_ready_job=len(ready) == 1)
            else:
                is_settled = self._carry_out(job, task, decision)
            if not is_settled:
                self._result.waiting.append(job)
                if is_skippable(job):
                    oldest_waiting.setdefault(task.id, job)

        self._result.claims.write()
        return self._result

    def _carry_out(self, job: Job, task: Task, decision: Decision) -> bool:
        """True if the job was claimed or skipped."""
        match decision:
            case Admit([worker]):
                program = self._resolve(task)
                if _can_claim(program):
                    self._claim(Batch(task, program, worker, [job]))
                    return True
                if job.kind == Kind.MANUAL and program == Block(BlockReason.BEING_WRITTEN):
                    self._skip(job, task, Block(BlockReason.BEING_WRITTEN))  # Someone is waiting for an answer.
                    return True
            case Wait(block):
                self._result.others_can_act |= block.reason is BlockReason.MAX_PARALLEL
            case Skip() | Replace() if job.kind == Kind.SCHEDULE and job.run_at > self._now:
                self._retry_at(job.run_at)  # It is not quite due, and what is in its way may be gone by then.
            case Skip(block):
                self._skip(job, task, block)
                return True
            case Replace(running):
                slots.ask_to_stop(self._db, running, "replaced by a newer run")
                self._result.others_can_act = True
                self._retry_at(self._now + REPLACE_RETRY_MS)
        return False

    def _serve_lane(self, head: Job, task: Task, decision: Decision, is_only_ready_job: bool) -> bool:
        """Claim batches from the front of a lane. True if `head`, its first job, was claimed."""
        runs_ahead = self._workers_to_fill(head, task, decision, is_only_ready_job)
        if not runs_ahead or not _can_claim(program := self._resolve(task)):
            return False
        size = self._prefetcher.batch_size(task.id)
        if isinstance(program, Block):  # Each run will fail at once, so there is nothing to prefetch.
            runs_ahead, size = {worker: [] for worker, ahead in runs_ahead.items() if not ahead}, 1
        front = jobs.front_of_lane(self._db, head, len(runs_ahead) * size)
        self._prefetcher.note_payloads(task.id, front)
        # The jobs are dealt out like cards, so that the earliest ones start first.
        for index, (worker, ahead) in enumerate(list(runs_ahead.items())[: len(front)]):
            self._claim(Batch(task, program, worker, front[index :: len(runs_ahead)], ahead))
        return bool(front)

    def _workers_to_fill(self, head: Job, task: Task, decision: Decision, may_prefetch: bool) -> dict[int, list[int]]:
        """The workers that get a batch, each with its unfinished runs. Those of a free worker are an empty list."""
        workers: dict[int, list[int]] = {}
        match decision:
            case Admit(free):
                workers = {worker: [] for worker in self._share_for_this_host(head, task, free)}
            case Wait(block, at_limit=True):
                self._result.others_can_act |= block.reason is BlockReason.MAX_PARALLEL
            case _:
                return {}
        if may_prefetch:  # A busy worker keeps its place, so it may have its next batch even at a limit.
            workers |= self._prefetcher.running_low(head, self._load.earlier_claims, self._result.claims.launcher)
        return workers

    def _claim(self, batch: Batch) -> None:
        claim = self._result.claims.add(batch)
        self._load.add(claim)
        self._fairness.note_claim(batch.jobs[0], claim.run)

    def _skip(self, job: Job, task: Task, block: Block) -> None:
        time = job.run_at if job.scheduled_for is None else job.scheduled_for
        skipped = SkippedRun(task.id, job.kind, str(block), time, time, blocked_by=block.run, job=job.id)
        self._result.claims.write()
        runs.record_skip(self._db, skipped, self._state.host, self._now)
        jobs.delete(self._db, [job.id])
        self._result.skipped.append((task, skipped))

    def _resolve(self, task: Task) -> Program | Block:
        program = self._resolver.resolve_for_start(task.spec)
        if not _can_claim(program):
            self._retry_at(self._now + NOT_READY_RETRY_MS)
        if isinstance(program, Block) and program.reason is BlockReason.SCRIPT_CHANGED:
            self._result.stale_files.add(task.spec.source.script)
        if isinstance(program, Block) and program.reason in (BlockReason.SCRIPT_CHANGED, BlockReason.INSTALLING):
            self._result.is_preparing = True
        return program

    def _retry_at(self, time: int) -> None:
        self._result.retry_at = min(self._result.retry_at, time)

    def _with_current_hold(self, task: Task, job: Job) -> Task:
        """A line may have left the machine's cron, or joined it, since the catalog last looked."""
        if (held := self._handover.hold(task, job)) == task.held:
            return task
        self._result.stale_files.add(task.spec.source.file)
        return task._replace(held=held)

    # The rest matters only where several hosts share a database.

    def _is_for_this_host(self, job: Job) -> bool:
        task = self._registry.tasks.get(job.task)
        if not task or job.host not in ("", self._state.host) or not belongs_on(task.spec, self._registry.host_name):
            return False
        if task.broken and not job.host and self._other_hosts_for(task):
            return False  # Their copy of the script may be sound.
        return job.kind != Kind.LOOP or task.spec.is_loop  # In a rolling deploy, it may be a loop on other hosts only.

    def _other_hosts_for(self, task: Task) -> int:
        """How many other live hosts could start the task."""
        found = hosts.with_room_for(self._db, task.id, self._now - HOST_SILENCE_MS) if self._db.shared else []
        return sum(id != self._state.host and belongs_on(task.spec, name) for id, name in found)

    def _share_for_this_host(self, head: Job, task: Task, free: list[int]) -> list[int]:
        """A task's @workers are divided evenly among the hosts, unless each host has its own."""
        if head.kind != Kind.POSTED or scope_of(task.spec, self._state.host):
            return free
        share = math.ceil(task.spec.workers / (1 + self._other_hosts_for(task)))
        in_use = sum(claim.host == self._state.host for claim in self._load.busy_workers(task.id, "").values())
        taken = free[: max(share - in_use, 0)]
        fills_this_host = len(taken) == self._load.room_here
        self._result.others_can_act |= len(taken) < len(free) or fills_this_host
        return taken

    def _yields_to_other_hosts(self, job: Job, task: Task) -> bool:
        if not self._db.shared or job.kind not in (Kind.LOOP, Kind.POSTED):
            return False
        until = self._fairness.yield_until(limits_of(job, task.spec, self._load))
        if until > self._now:
            self._retry_at(until)
        return until > self._now


def _can_claim(program: Program | Block) -> bool:
    return not isinstance(program, Block) or program.reason is BlockReason.CANNOT_START
