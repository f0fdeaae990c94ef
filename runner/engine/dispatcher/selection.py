"""Goes through the jobs that are first in line, asks `admission` about each, and chooses those to claim.

It does not touch the database, so the files that it reads cannot hold up a transaction.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from runner.engine.command.resolver import Resolver
from runner.engine.cron_handover import Handover
from runner.engine.dispatcher.admission import Admit, Decision, Replace, Skip, Wait, admit, is_skippable, runs_alone
from runner.engine.dispatcher.dealing import Batch
from runner.engine.dispatcher.fairness import Fairness
from runner.engine.dispatcher.limits import THIS_HOST, Pool, limits_of, workers_of
from runner.engine.dispatcher.lines import is_for_a_place, line_for, line_of_stalled, pool_of
from runner.engine.dispatcher.prefetch import Demand, Prefetcher
from runner.engine.dispatcher.survey import Survey
from runner.engine.mode import EngineMode
from runner.engine.registry import Registry
from runner.launcher.protocol import Program
from runner.model.block_reason import Block, BlockReason
from runner.model.host import belongs_on, scope_of
from runner.model.job import Job, Kind
from runner.model.run import Claim
from runner.model.slot import Slot
from runner.model.task import Task
from runner.store.queue.ready import BACKLOG_COUNTED, Candidate

NOT_READY_RETRY_MS = 250
REPLACE_RETRY_MS = 20


class Order(NamedTuple):
    """One job to claim, or with `job` as its first, some from the front of a lane."""

    task: Task
    program: Program | Block  # With a Block, each job gets a run that fails at once.
    job: Job
    batches: list[Batch]
    most: int = 1  # Jobs in all. A rate may allow fewer than the batches could hold.

    @property
    def has_keys(self) -> bool:
        """As far as is known before the lane is read."""
        return bool(self.job.key) or any(claim.key for batch in self.batches for claim in batch.ahead)


@dataclass
class Choice:
    orders: list[Order] = field(default_factory=list)
    skips: list[tuple[Job, Task, Block]] = field(default_factory=list)
    replaced: list[int] = field(default_factory=list)  # Runs to stop.
    recalled: set[str] = field(default_factory=set)  # The tasks whose prefetched jobs must go back.
    marks: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # Jobs, by their new line.
    declined: list[Job] = field(default_factory=list)  # They are at the front of a line, but not for this engine.
    held_up: set[int] = field(default_factory=set)  # The tasks with a new due time that finds a run in its way.
    jobs_wait: bool = False
    has_more: bool = False  # Jobs that were not read may be able to start too.
    retry_at: float = math.inf  # When a waiting job may be able to start, even if no run ends.
    is_preparing: bool = False  # A job waits only for its script to be read again, or its dependencies installed.
    stale_files: set[str] = field(default_factory=set)  # They have changed since the catalog read them.
    others_can_act: bool = False  # There is work that only another engine can take.


class Selection:
    """For one cycle."""

    def __init__(
        self,
        survey: Survey,
        registry: Registry,
        resolver: Resolver,
        fairness: Fairness,
        prefetcher: Prefetcher,
        now: int,
        launcher: str,
    ) -> None:
        self._survey, self._load, self._registry, self._now = survey, survey.load, registry, now
        self._resolver, self._fairness, self._prefetcher, self._launcher = resolver, fairness, prefetcher, launcher
        self._handover, self._choice = Handover(now), Choice()
        self._lanes: dict[tuple[int, str], tuple[Candidate, Order]] = {}  # Those that may get jobs, by task and queue.
        self._wanted: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)  # The tasks and queues, by pool.
        self._wanted_elsewhere = set(map(pool_of, survey.lines_elsewhere)) - {str(THIS_HOST)}

    def choose(self, mode: EngineMode, missed_before: int) -> Choice:
        choice, ours = self._choice, []
        for candidate in self._survey.candidates:
            if mode.accepts and mode.accepts(candidate.job) and self._is_for_this_host(candidate):
                ours.append(candidate)
                continue
            if is_for_a_place(candidate.job.waits_for):
                choice.declined.append(candidate.job)
            if not candidate.is_paused and (task := self._registry.everywhere.get(candidate.job.task)):
                self._wanted_elsewhere.update(
                    str(pool) for pool in self._pools(candidate.job, task) if pool != THIS_HOST
                )
        choice.jobs_wait = choice.others_can_act = bool(self._wanted_elsewhere)
        if ours:
            self._resolver.refresh()
        self._judge(sorted(ours, key=lambda candidate: self._fairness.rank(candidate.job)), missed_before)
        self._prefetch()
        return choice

    def _judge(self, candidates: list[Candidate], missed_before: int) -> None:
        oldest_waiting: dict[int, str] = {}  # By task, the kind of its oldest skippable job that stays waiting.
        # The jobs that no later one has to wait for: those that are claimed, skipped or not ours.
        settled = {None, *(other.job.id for other in self._survey.candidates)} - {c.job.id for c in candidates}
        lines_read, lines_still_waiting = set(), set()
        for candidate in candidates:
            job = candidate.job
            task = self._with_current_hold(self._registry.tasks[job.task], job)
            earlier = oldest_waiting.get(task.id) or (None if candidate.previous in settled else candidate.first_kind)
            decision = admit(job, task, self._load, self._now, candidate.is_paused, earlier, missed_before)
            if job.is_in_lane:
                self._serve_lane(candidate, task, decision)
                continue
            waits_for = self._carry_out(job, task, decision)
            if job.kind == Kind.SCHEDULE and not job.waits_for and _is_held_up(decision):
                self._choice.held_up.add(task.id)
            lines_read.add(job.waits_for)
            if waits_for is None:
                settled.add(job.id)
                continue
            self._choice.jobs_wait = True
            if is_skippable(job):
                oldest_waiting.setdefault(task.id, job.kind)
            if waits_for == job.waits_for:
                lines_still_waiting.add(waits_for)
            else:
                self._choice.marks[waits_for].append(job.id)
        if self._load.room_here > 0:
            self._choice.has_more = any(map(is_for_a_place, lines_read - lines_still_waiting))

    def _carry_out(self, job: Job, task: Task, decision: Decision) -> str | None:
        """Returns the line that the job waits in, or "" to judge it again. None if it is claimed or skipped."""
        match decision:
            case Admit([worker]) if not self._yields(job, task):
                program = self._resolve(task)
                if _can_claim(program):
                    self._choice.orders.append(Order(task, program, job, [self._take(job, task, worker)]))
                    return None
                if job.kind == Kind.MANUAL and program == Block(BlockReason.BEING_WRITTEN):
                    return self._carry_out(job, task, Skip(Block(BlockReason.BEING_WRITTEN)))  # Someone is waiting.
            case Wait(block, pool):
                return line_for(job, block, self._note_wait(job, pool)) if pool else line_of_stalled(task.id)
            case Skip() | Replace() if job.kind == Kind.SCHEDULE and job.run_at > self._now:
                self._retry_at(job.run_at)  # It is not quite due, and what is in its way may be gone by then.
            case Skip(block):
                self._choice.skips.append((job, task, block))
                return None
            case Replace(running):
                self._choice.replaced += running
                self._choice.others_can_act = True
                self._retry_at(self._now + REPLACE_RETRY_MS)
        return ""

    def _note_wait(self, job: Job, pool: Pool) -> Pool:
        self._wanted[str(pool)].add((job.task, job.queue))
        self._choice.others_can_act |= pool == THIS_HOST and not job.is_in_lane
        if pool.kind is BlockReason.RATE:
            self._retry_at(self._load.allowance(job.task).next_at)
        return pool

    def _serve_lane(self, head: Candidate, task: Task, decision: Decision) -> None:
        """Give the lane the free workers that it can use. `_prefetch` decides how many jobs each gets."""
        job, workers = head.job, []
        self._choice.jobs_wait = True
        match decision:
            case Admit(free) if not self._yields(job, task):
                free = free[: head.backlog] if head.backlog < BACKLOG_COUNTED else free
                workers = free[: max(self._share(head, task) - len(self._own_workers(task)), 0)]
                fills_this_host = len(workers) == self._load.room_here
                self._choice.others_can_act |= bool(head.other_hosts) and (len(workers) < len(free) or fills_this_host)
            case Wait(_, Pool() as pool):
                self._note_wait(job, pool)
                self._choice.others_can_act |= pool == THIS_HOST and bool(head.other_hosts)
            case _:
                return
        # A queue may have a second lane, of jobs that are tied to this host. One of the two is served in a cycle.
        if (served := self._lanes.get((task.id, job.queue))) and (served[1].batches or not workers):
            self._choice.has_more |= bool(workers)
        elif (workers or self._own_workers(task)) and _can_claim(program := self._resolve(task)):
            batches = [self._take(job, task, worker) for worker in workers]
            self._lanes[task.id, job.queue] = head, Order(task, program, job, batches, len(batches))

    def _take(self, job: Job, task: Task, worker: int) -> Batch:
        self._fairness.note_turn(job)
        return Batch(self._load.take(job, task.spec, worker, self._launcher, runs_alone(job, task.spec)))

    def _prefetch(self) -> None:
        """Size the batches of free workers, add those of busy ones, and recall what should not wait any longer."""
        busy: defaultdict[tuple[int, str], dict[int, Sequence[Claim]]] = defaultdict(dict)
        for key, runs in self._survey.unfinished.items():
            if runs[0].kind == Kind.POSTED and runs[0].launcher == self._launcher and key.task in self._registry.tasks:
                busy[key.task, runs[0].queue][key.number] = runs
        for id, queue in [*self._lanes, *(busy.keys() - self._lanes.keys())]:
            task, (head, order) = self._registry.tasks[id], self._lanes.get((id, queue), (None, None))
            demand, unfinished = self._demand(task, queue, head), busy[id, queue]
            if self._is_overtaken(id, order, unfinished.values()):
                demand = Demand.BLOCKED
            # An idle worker cannot help one whose runs all have one key.
            movable = [r for r in unfinished.values() if demand is not Demand.IDLE_WORKER or not _has_one_key(r)]
            if self._prefetcher.should_recall(id, max(map(len, movable), default=0), demand):
                self._choice.recalled.add(task.spec.name)
            if order and isinstance(order.program, Program) and order.job.kind == Kind.POSTED:
                batches = self._batches(order, unfinished, demand)
                allowed = order.most + self._load.allowance(id).starts if task.spec.rate else math.inf
                order = order._replace(batches=batches, most=int(min(sum(batch.size for batch in batches), allowed)))
            if order and order.most:
                self._choice.orders.append(order)

    def _is_overtaken(self, task: int, order: Order | None, unfinished: Collection[Sequence[Claim]]) -> bool:
        """Whether a job has come that replaces a prefetched one, or outranks one and has no free worker."""
        newest: dict[str | None, int] = {new.key: new.job for new in self._survey.replacements if new.task == task}
        if newest and any(claim.job < newest.get(claim.key, 0) for runs in unfinished for claim in runs[1:]):
            return True
        if not order or order.batches:
            return False
        head = order.job
        return any(self._prefetcher.is_outranked(runs, head) for runs in unfinished) and not (
            head.key and any(claim.key == head.key for runs in unfinished for claim in runs)
        )

    def _batches(self, order: Order, unfinished: Mapping[int, Sequence[Claim]], demand: Demand) -> list[Batch]:
        id, own = order.task.id, self._own_workers(order.task)
        if has_one_key := bool(order.job.key) and demand is Demand.IDLE_WORKER:
            demand = Demand.NONE  # Other keys are left for the idle worker, and it cannot take the rest of a batch.
        size = self._prefetcher.first_batch(id, demand, len(own))
        batches = [Batch(batch.slots, size, (), has_one_key) for batch in order.batches]
        for worker, runs in sorted(unfinished.items(), key=lambda pair: pair[1][-1].run):
            if worker in own and (size := self._prefetcher.next_batch(id, worker, len(runs), demand, len(own))):
                batches.append(Batch([own[worker]], size, runs, has_one_key))
        return batches

    def _demand(self, task: Task, queue: str, head: Candidate | None) -> Demand:
        job = Job(0, task.id, Kind.POSTED, "", self._now, self._now, queue=queue)
        spec, load = task.spec, self._load
        idle = spec.workers - len(load.busy_workers(task.id, scope_of(spec, load.host)))
        free = {limit.pool: limit.free for limit in limits_of(job, spec, load)}
        decision = admit(job, task, load, self._now, task.id in self._survey.paused)
        if min(idle, *free.values()) < 0 or (isinstance(decision, Wait) and not decision.pool):
            return Demand.BLOCKED
        pools = list(map(str, self._pools(job, task)))
        if (
            any(self._wanted[pool] - {(task.id, queue)} for pool in pools)
            or self._wanted_elsewhere.intersection(pools)
            or (head and len(self._own_workers(task)) > self._share(head, task))
        ):
            return Demand.OTHER_JOB
        if self._survey.is_shared and (head is None or head.other_hosts):
            del free[THIS_HOST]  # Another host may have room.
        has_jobs_for_all = head and head.backlog >= BACKLOG_COUNTED
        return Demand.NONE if has_jobs_for_all or min([idle, *free.values()]) == 0 else Demand.IDLE_WORKER

    def _pools(self, job: Job, task: Task) -> list[Pool]:
        limited = [limit.pool for limit in limits_of(job, task.spec, self._load)]
        return [workers_of(task.id, scope_of(task.spec, job.host or self._load.host)), *limited]

    def _own_workers(self, task: Task) -> dict[int, Slot]:
        host = self._load.host
        return {
            n: slot
            for n, slot in self._load.busy_workers(task.id, scope_of(task.spec, host)).items()
            if slot.host == host
        }

    def _resolve(self, task: Task) -> Program | Block:
        program = self._resolver.resolve_for_start(task.spec)
        if not _can_claim(program):
            self._retry_at(self._now + NOT_READY_RETRY_MS)
        if isinstance(program, Block) and program.reason is BlockReason.SCRIPT_CHANGED:
            self._choice.stale_files.add(task.spec.source.script)
        if isinstance(program, Block) and program.reason in (BlockReason.SCRIPT_CHANGED, BlockReason.INSTALLING):
            self._choice.is_preparing = True
        return program

    def _retry_at(self, time: int) -> None:
        self._choice.retry_at = min(self._choice.retry_at, time)

    def _with_current_hold(self, task: Task, job: Job) -> Task:
        """A line may have left the machine's cron, or joined it, since the catalog last looked."""
        if (held := self._handover.hold(task, job)) == task.held:
            return task
        self._choice.stale_files.add(task.spec.source.file)
        return task._replace(held=held)

    # The rest matters only where several hosts share a database.

    def _is_for_this_host(self, candidate: Candidate) -> bool:
        job = candidate.job
        task = self._registry.tasks.get(job.task)
        if not task or job.host not in ("", self._load.host) or not belongs_on(task.spec, self._registry.host_name):
            return False
        if task.broken and not job.host and candidate.other_hosts:
            return False  # Their copy of the script may be sound.
        return job.kind != Kind.LOOP or task.spec.is_loop  # In a rolling deploy, it may be a loop on other hosts only.

    def _share(self, head: Candidate, task: Task) -> int:
        """A task's @workers are divided evenly among the hosts, unless each has its own or the jobs are for one."""
        is_divided = head.job.kind == Kind.POSTED and not (head.job.host or scope_of(task.spec, self._load.host))
        hosts = 1 + head.other_hosts if is_divided else 1
        return math.ceil(task.spec.workers / hosts)

    def _yields(self, job: Job, task: Task) -> bool:
        """Whether a loop or a lane leaves a place to other hosts for now."""
        if not (self._survey.is_shared and self._wanted_elsewhere) or job.kind not in (Kind.LOOP, Kind.POSTED):
            return False
        until = self._fairness.yield_until(p for p in self._pools(job, task) if str(p) in self._wanted_elsewhere)
        if until > self._now:
            self._retry_at(until)
        return until > self._now


def _is_held_up(decision: Decision) -> bool:
    reasons = BlockReason.OVERLAP, BlockReason.WORKERS, BlockReason.LOCK
    return isinstance(decision, Skip | Wait) and decision.block.reason in reasons


def _has_one_key(runs: Sequence[Claim]) -> bool:
    return bool(runs[0].key) and all(claim.key == runs[0].key for claim in runs)


def _can_claim(program: Program | Block) -> bool:
    return not isinstance(program, Block) or program.reason is BlockReason.CANNOT_START
