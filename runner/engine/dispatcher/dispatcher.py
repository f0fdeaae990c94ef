"""Chooses the ready jobs that start now, and claims them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from runner.catalog.scan.open_files import is_incomplete
from runner.engine.command.resolver import Resolver
from runner.engine.command.virtualenvs import NotReady
from runner.engine.cron_handover import Handover
from runner.engine.dispatcher import admission
from runner.engine.dispatcher.claims import Order, starts
from runner.engine.dispatcher.limits import Load
from runner.engine.dispatcher.prefetch import Habits
from runner.engine.registry import Registry
from runner.engine.scheduler.catchup import MAX_LAG_MS
from runner.launcher.protocol import Program, Start
from runner.model.errors import UserError
from runner.model.file_signature import content_part, signature_of
from runner.model.host import belongs_on, scope_of
from runner.model.job import Job, Kind
from runner.model.run import Claim, SkippedRun
from runner.model.task import Catchup, Task
from runner.store import hosts, jobs, runs, slots, tasks
from runner.store.state import State
from runner.store.workers import Workers

# A host that has not been heard from for this long is not left any share of the work.
_RESPONSIVE = 3000

# While jobs wait for other hosts, a lock or a place in a queue that was freed here is left to them for this long.
_COURTESY = 30

BEING_WRITTEN = "its script is still open for writing"


@dataclass
class Claimed:
    """What is to be done once the transaction is committed."""

    claims: list[Claim] = field(default_factory=list)
    starts: list[Start] = field(default_factory=list)
    failures: list[tuple[int, str]] = field(default_factory=list)  # Runs that cannot start, with the cause.
    skipped: list[tuple[Task, SkippedRun]] = field(default_factory=list)
    stale: set[str] = field(default_factory=set)  # Files of which the catalog's knowledge is out of date.
    look_again: float = math.inf
    for_others: bool = False  # Another engine has something to do.
    pending: bool = False  # A job waits only for its script or environment to be ready.
    jobs_wait: bool = False
    clock_jobs_wait: bool = False


class Dispatcher:
    """For one transaction."""

    def __init__(
        self,
        state: State,
        registry: Registry,
        programs: Resolver,
        habits: Habits,
        load: Load,
        launcher: str,
        now: int,
    ) -> None:
        self._state, self._db, self._registry, self._programs = state, state.db, registry, programs
        self._habits, self._load, self._launcher, self._now = habits, load, launcher, now
        self._workers = Workers(state.db)
        self._handover = Handover(now)
        self._result = Claimed()
        self._next_run = 0
        self._chosen: list[Order] = []

    def claim(self, wanted: Callable[[Job], bool], down_until: int) -> Claimed:
        """Due times and `run` go first, in order. Loops and lanes then take turns, so that none starves another."""
        ready = jobs.ready_outside_lanes(self._db) + jobs.lane_heads(self._db)
        if not ready:
            return self._result
        self._programs.refresh()
        self._paused = tasks.paused_among(self._db, {job.task for job in ready})
        self._down_until = down_until
        self._ahead: dict[tuple[int, str], Job] = {}
        ours = []
        for job in ready:
            if (task := self._registry.tasks.get(job.task)) and wanted(job) and self._is_ours(job, task):
                ours.append((job, task))
            elif job.task not in self._paused:
                self._result.for_others = True
        self._others_wait = self._result.for_others and self._db.shared
        for job, task in sorted(ours, key=lambda pair: self._precedence(pair[0])):
            if job.queue or job.kind == Kind.EVENT:
                self._serve_lane(job, task, alone=len(ready) == 1)
            else:
                self._consider(job, task)
        self._write()
        self._result.jobs_wait = len(self._result.claims) + len(self._result.skipped) < len(ready)
        return self._result

    def _precedence(self, job: Job) -> int:
        if job.kind in (Kind.LOOP, Kind.POSTED, Kind.EVENT):
            return self._habits.served.get((job.task, job.queue, job.worker), 0)
        return -1

    def _is_ours(self, job: Job, task: Task) -> bool:
        if job.host not in ("", self._state.host) or not belongs_on(task.spec, self._registry.host_name):
            return False
        if task.broken and not job.host and self._able_hosts(task):
            return False
        return job.kind != Kind.LOOP or task.spec.is_loop

    def _able_hosts(self, task: Task) -> int:
        found = hosts.with_room_for(self._db, task.id, self._now - _RESPONSIVE) if self._db.shared else []
        return sum(id != self._state.host and belongs_on(task.spec, name) for id, name in found)

    def _obstacle(self, job: Job, task: Task) -> str:
        if job.kind == Kind.MANUAL and not task.broken:
            return BEING_WRITTEN if is_incomplete(task.spec.source.script) else ""
        fresh_time = job.kind == Kind.SCHEDULE and admission.is_occasion(job)
        if fresh_time and task.spec.catchup is Catchup.SKIP and job.run_at < self._down_until - MAX_LAG_MS:
            return admission.RUNNER_DOWN
        moment = job.run_at if fresh_time and abs(self._now - job.run_at) < 1000 else self._now
        if fresh_time and job.scheduled_for is not None and abs(moment - job.scheduled_for) < 1000:
            moment = job.scheduled_for  # So that a time at the very edge of @from or @until counts.
        if (held := self._handover.hold(task, job)) != task.held:
            self._result.stale.add(task.spec.source.file)
        return admission.standstill(task._replace(held=held), task.id in self._paused, moment)

    def _consider(self, job: Job, task: Task) -> None:
        key = task.id, scope_of(task.spec, self._state.host)
        verdict: admission.Start | admission.Skip | admission.Replace | None
        if obstacle := self._obstacle(job, task):
            verdict = admission.Skip(obstacle) if admission.is_occasion(job) or job.kind == Kind.CATCHUP else None
        else:
            verdict = admission.decide_start(job, task.spec, self._load.workers(*key), self._ahead.get(key))
        if isinstance(verdict, admission.Start):
            if self._has_room(job, task) and (program := self._program(task)):
                self._take(Order(task, program, verdict.worker, [job]))
                return
        elif verdict and job.kind == Kind.SCHEDULE and job.run_at > self._now:
            # What is in its way may be gone by the time that it is due.
            self._result.look_again = min(self._result.look_again, job.run_at)
        elif isinstance(verdict, admission.Skip):
            self._skip(job, task, verdict)
            return
        elif verdict:
            slots.ask_to_stop(self._db, verdict.runs, "replaced by a newer run")
            self._result.look_again, self._result.for_others = self._now + 20, True
        self._result.clock_jobs_wait |= job.scheduled_for is not None
        if admission.is_occasion(job) or job.kind == Kind.CATCHUP:
            self._ahead.setdefault(key, job)

    def _skip(self, job: Job, task: Task, verdict: admission.Skip) -> None:
        time = job.run_at if job.scheduled_for is None else job.scheduled_for
        skipped = SkippedRun(task.id, job.kind, verdict.reason, time, time, 1, verdict.blocked_by, job.id)
        self._write()  # Its record takes the next id, after those of the runs chosen so far.
        runs.record_skip(self._db, skipped, self._state.host, self._now)
        jobs.delete(self._db, [job.id])
        self._result.skipped.append((task, skipped))

    def _has_room(self, job: Job, task: Task) -> bool:
        settings = self._registry.settings
        if task.spec.lock in self._load.locks:
            return False
        if job.queue and self._load.queues[job.queue] >= dict(settings.queues).get(job.queue, math.inf):
            return False
        if self._others_wait and job.kind in (Kind.LOOP, Kind.POSTED):
            contested = [name for name in (task.spec.lock, job.queue in dict(settings.queues) and job.queue) if name]
            if (
                until := max((self._habits.freed.get(name, 0) for name in contested), default=0) + _COURTESY
            ) > self._now:
                self._result.look_again = min(self._result.look_again, until)
                return False
        if job.kind != Kind.EVENT and self._load.here >= settings.max_parallel:
            self._result.for_others = True
            return False
        return True

    def _serve_lane(self, head: Job, task: Task, alone: bool) -> None:
        if self._obstacle(head, task):
            return
        length = admission.chain_length(self._habits.durations.get(task.id), self._habits.payload_sizes.get(task.id, 0))
        workers: dict[int, tuple[int, ...]] = dict.fromkeys(self._free_workers(head, task), ())
        if alone and length > 1:
            # Nothing else wants these workers, so they need not stand idle while their next chain is claimed.
            for number, chain in self._load.chains(task.id, self._launcher, head.queue).items():
                if len(chain) <= length and (task.id, number) in self._habits.moving:
                    workers[number] = tuple(chain)
        if not workers or not (program := self._program(task)):
            return
        if isinstance(program, str):
            workers, length = {number: () for number, behind in workers.items() if not behind}, 1
        front = jobs.front_of_lane(self._db, head, len(workers) * length)
        self._habits.payload_sizes[task.id] = max((len(job.payload or "") for job in front), default=0)
        for index, (number, behind) in enumerate(list(workers.items())[: len(front)]):
            self._take(Order(task, program, number, front[index :: len(workers)], behind))

    def _free_workers(self, head: Job, task: Task) -> list[int]:
        spec, scope = task.spec, scope_of(task.spec, self._state.host)
        busy = self._load.workers(task.id, scope)
        limit = 1 if head.kind == Kind.EVENT else spec.workers
        free = min(limit - len(busy), 1 if spec.lock else limit)
        if free <= 0 or not self._has_room(head, task):
            return []
        if head.kind == Kind.POSTED:
            settings = self._registry.settings
            free = min(free, dict(settings.queues).get(head.queue, 2**31) - self._load.queues[head.queue])
            share = limit if scope else math.ceil(limit / (1 + self._able_hosts(task)))
            mine = sum(claim.host == self._state.host for claim in busy.values())
            room = min(share - mine, settings.max_parallel - self._load.here)
            self._result.for_others |= room < free
            free = max(min(free, room), 0)
        return [number for number in range(1, len(busy) + free + 1) if number not in busy][:free]

    def _program(self, task: Task) -> Program | str | None:
        """Or why the task cannot start, or None if it must wait."""
        source = task.spec.source
        try:
            is_current = not source.stamp or content_part(signature_of(source.script)) == source.stamp
            program = self._programs.resolve(task.spec) if is_current else None
            if any(map(is_incomplete, (source.script, *(program.hooks if program else ())))):
                # It is not `pending`, so a tick leaves the job to the next one.
                self._result.look_again = min(self._result.look_again, self._now + 250)
                return None
            if program:
                return program
            self._result.stale.add(source.script)
        except NotReady:
            pass
        except UserError as error:
            return str(error)
        self._result.pending = True
        self._result.look_again = min(self._result.look_again, self._now + 250)
        return None

    def _take(self, order: Order) -> None:
        first = order.jobs[0]
        self._next_run = self._next_run or self._db.counter("runs")
        self._load.add(self._claim(self._next_run, order.task, order.worker, first))
        self._habits.served[first.task, first.queue, first.worker] = self._next_run
        self._next_run += len(order.jobs)
        self._chosen.append(order)

    def _claim(self, run: int, task: Task, worker: int, job: Job) -> Claim:
        host, spec = self._state.host, task.spec
        place = host, self._launcher, scope_of(spec, host), worker, job.queue, spec.lock
        return Claim(run, task.id, job.id, job.kind, job.attempt, *place, job.scheduled_for)

    def _write(self) -> None:
        if not self._chosen:
            return
        run = self._db.take_ids("runs", sum(len(order.jobs) for order in self._chosen))
        made = []
        for order in self._chosen:
            chain = [self._claim(id, order.task, order.worker, job) for id, job in enumerate(order.jobs, run)]
            if isinstance(order.program, str):
                self._result.failures.append((run, order.program))
            else:
                worker, due = self._workers[order.task.id, chain[0].scope, order.worker], order.jobs[0].run_at
                not_before = due - self._state.clock_offset if order.jobs[0].kind == Kind.SCHEDULE else 0
                self._result.starts += starts(order, order.program, chain, worker, not_before)
            made += chain
            run += len(chain)
        slots.add(self._db, made)
        jobs.begin(self._db, [(claim.run, claim.job) for claim in made])
        self._result.claims += made
        self._chosen, self._next_run = [], 0
