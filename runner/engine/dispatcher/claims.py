"""Stores the dispatcher's choice in one transaction, and builds the launcher's instruction for each claim."""

import json
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from runner.engine.cluster.leases import Leases
from runner.engine.cluster.rivals import expiry_of
from runner.engine.command.job_inputs import input_variables, with_arguments
from runner.engine.command.run_env import attempt_variables, run_variables
from runner.engine.dispatcher.dealing import Batch, deal, deal_by_key
from runner.engine.dispatcher.prefetch import Prefetcher
from runner.engine.dispatcher.selection import Choice, Order
from runner.engine.launchers import Launchers
from runner.launcher.protocol import Program, Start
from runner.model.block_reason import Block
from runner.model.errors import WrongUse
from runner.model.job import Job, Kind
from runner.model.run import Claim, SkippedRun, Worker
from runner.model.slot import Expiry, Slot
from runner.model.task import Task
from runner.store import tasks
from runner.store.dispatch import keyed_front, slots, workers
from runner.store.dispatch.keyed_front import Front
from runner.store.dispatch.workers import WorkerKey
from runner.store.queue import cancellations, job_records, jobs, keys, rates, ready
from runner.store.queue.ready import Taken
from runner.store.records import claims, runs
from runner.store.state import State

# A job that was lost this often may be what kills its launcher, so it gets one to itself.
ISOLATE_AFTER_LOSSES = 2


@dataclass
class Claimed:
    claims: list[Claim] = field(default_factory=list)
    starts: list[Start] = field(default_factory=list)
    cannot_start: dict[int, str] = field(default_factory=dict)  # The cause, by run.
    skipped: list[tuple[Task, SkippedRun]] = field(default_factory=list)
    missed: list[int] = field(default_factory=list)  # The jobs that were chosen, but that another transaction had.
    unused_workers: int = 0  # They were chosen, and got no job.
    has_used_rate: bool = False  # Only another cycle finds out when that rate allows the next start.


class ClaimWriter:
    """For one transaction."""

    def __init__(self, state: State, launchers: Launchers, leases: Leases, prefetcher: Prefetcher) -> None:
        self._state, self._db = state, state.db
        self._launchers, self._leases, self._prefetcher = launchers, leases, prefetcher
        self._result = Claimed()
        self._held: dict[tuple[str, int], Slot] = {}
        self._used: dict[Slot, Claim] = {}  # Each new slot, with its worker's first claim.
        self._counters: dict[WorkerKey, Worker] = {}
        self._locked: set[int] = set()  # Tasks.
        self._rate_slots: dict[int, deque[int]] = {}  # The free ones, by task.
        self._kept_apart: list[Slot] = []  # Those of the workers that get their first job with a key.
        self._to_park: list[Job] = []  # The heads of the lanes in which a job has to wait for its key.

    def write(self, choice: Choice) -> Claimed:
        if choice.orders or choice.skips or choice.replaced or choice.marks:
            # A due time must not start twice, even after a power cut. All else may take a second to reach the disk.
            with self._db.transaction(durable=any(order.job.scheduled_for is not None for order in choice.orders)):
                self._write(choice)
        return self._result

    def _write(self, choice: Choice) -> None:
        db, orders = self._db, choice.orders
        task_ids = {order.task.id for order in orders}
        closing = cancellations.closed_to_claims(db, {order.task.id for order in orders if order.job.queue})
        wanted = [slot for order in orders for batch in order.batches for slot in self._new_slots(order, batch)]
        held = slots.take(db, wanted, self._state.host, task_ids) if orders else ()
        counters = workers.of_tasks(db, task_ids) if orders else ()
        locked = tasks.try_lock(db, {order.task.id for order in orders if _needs_task_lock(order)})
        rate_slots = self._free_rate_slots(orders)
        singles = ready.take(db, [order.job.id for order in orders if not order.job.is_in_lane])
        fronts = [self._front(order) for order in orders if order.job.is_in_lane]
        # After the lanes, so that it sees every job of the key that was read from one.
        out_of_turn = ready.waiting_for_keys(db, (order.job for order in orders))
        skippable = set(ready.lock(db, [job.id for job, _, _ in choice.skips]))

        self._held, self._counters = {slot.key: slot for slot in held}, dict(counters)
        self._locked, self._rate_slots = set(locked), {id: deque(free) for id, free in rate_slots.items()}
        by_id, front, closed = {taken.id: taken for taken in singles}, iter(fronts), set(closing)
        for order in orders:
            if order.job.is_in_lane:
                found = next(front)()
                self._deal(order, [] if (order.job.task, order.job.queue) in closed else found)
            else:  # If its last run has changed, it has run since it was judged.
                taken = None if order.job.id in out_of_turn else by_id.get(order.job.id)
                self._deal(order, [taken] if taken and taken.last_run == order.job.run else [])
        slots.give_back(db, [slot for slot in wanted if self._has(slot) and self._held[slot.key] not in self._used])
        slots.set_runs(db, self._used)
        slots.set_expiries(db, self._kept_apart)
        claims.add(db, self._result.claims)
        jobs.mark_running(db, self._result.claims)
        if self._result.has_used_rate:
            rates.take(db, self._result.claims)
        for head in self._to_park:
            keys.park(db, jobs.lane(head.task, head.queue, head.host))
        self._skip(choice, skippable)
        if choice.replaced:
            claims.ask_to_stop(db, choice.replaced, "replaced by a newer run")
        ready.mark_waiting(db, choice.marks)

    def _new_slots(self, order: Order, batch: Batch) -> list[Slot]:
        if batch.follows:
            return []
        spec, kind = order.task.spec, order.job.kind
        version = spec.source.fingerprint if kind == Kind.LOOP else ""
        own = batch.slots[0]._replace(expiry=expiry_of(spec, kind).value, version=version)
        return [own._replace(due_at=self._leases.rivals.due_at(own)), *batch.slots[1:]]

    def _front(self, order: Order) -> Callable[[], list[Taken] | Front]:
        """Queues the queries. The function that it returns reads their rows."""
        job = order.job
        if order.has_keys:
            sizes = {batch.slots[0].worker: batch.size for batch in order.batches}
            return keyed_front.read(self._db, job, order.most, sizes)
        return partial(list, ready.take_front(self._db, job.task, job.queue, order.most, job.host))

    def _free_rate_slots(self, orders: Iterable[Order]) -> dict[int, Iterator[int]]:
        wanted, found = Counter[int](), {}
        for order in orders:
            if rate := order.task.spec.rate:
                wanted[order.task.id] += order.most
                found[order.task.id] = rate
        now = self._state.now() if found else 0
        return {id: rates.free_slots(self._db, id, rate, now, wanted[id]) for id, rate in found.items()}

    def _has(self, slot: Slot) -> bool:
        held = self._held.get(slot.key)
        return held is not None and (held.launcher, WorkerKey.of(held)) == (slot.launcher, WorkerKey.of(slot))

    def _deal(self, order: Order, found: list[Taken] | Front) -> None:
        id, batches = order.task.id, [batch for batch in order.batches if all(map(self._has, batch.slots))]
        if _needs_task_lock(order) and id not in self._locked:
            batches = []
        read = list(found.jobs.values()) if isinstance(found, Front) else found
        if len(batches) < len(order.batches) or not (read or order.batches[0].follows):
            self._result.missed.append(order.job.id)
        if any(taken.losses >= ISOLATE_AFTER_LOSSES for taken in read):
            batches = [batch._replace(size=1) for batch in batches if not batch.follows]
        self._prefetcher.note_payloads(id, [taken.payload for taken in read])
        most = min(order.most, len(self._rate_slots[id])) if order.task.spec.rate else order.most
        self._result.has_used_rate |= most < order.most
        if isinstance(found, Front):
            hands = found.take(deal_by_key(found.queued, batches, most, found.last))
            if batches and len({taken.key or taken.id for hand in hands for taken in hand}) < found.in_lane:
                self._to_park.append(order.job)
        elif not order.job.is_in_lane:
            hands = deal(found[:most], batches)
        else:  # From the first job with a key, the lane has to be read with its keys.
            hands = deal(list(takewhile(lambda taken: taken.key is None, found[:most])), batches)
        self._result.unused_workers += sum(not batch.follows for batch in order.batches)
        for batch, hand in zip(batches, hands, strict=True):
            if hand:
                self._claim(order, batch, hand)
                self._result.unused_workers -= not batch.follows

    def _claim(self, order: Order, batch: Batch, hand: list[Taken]) -> None:
        job, own = order.job, self._held[batch.slots[0].key]
        launcher = self._launchers.start_another() if hand[0].losses >= ISOLATE_AFTER_LOSSES else own.launcher
        shared = own.host, launcher, own.scope, own.worker, job.queue, job.scheduled_for, None, None
        made = [Claim(t.run, job.task, t.id, job.kind, t.attempt, *shared, t.losses, t.pipeline, t.key) for t in hand]
        if not batch.follows:
            self._used |= {self._held[slot.key]: made[0] for slot in batch.slots}
        if order.has_keys and own.expiry == Expiry.LEASE and any(taken.key for taken in hand):
            own = own._replace(expiry=Expiry.LOCK_LEASE.value)  # Runs with one key must never overlap.
            self._kept_apart.append(own := own._replace(due_at=self._leases.rivals.due_at(own)))
        if isinstance(order.program, Block):
            self._result.cannot_start[made[0].run] = order.program.detail
        else:
            claimed = zip(made, hand, strict=True)
            count = self._add_starts(order, order.program, claimed, batch.follows, self._leases.deadline(own.due_at))
            made = made[:count]
        if order.task.spec.rate:
            made = [claim._replace(rate_slot=self._rate_slots[job.task].popleft()) for claim in made]
            self._result.has_used_rate = True
        self._prefetcher.note_priority(job.task, own.worker, min(taken.priority for taken in hand))
        self._result.claims += made

    def _add_starts(
        self, order: Order, program: Program, claimed: Iterable[tuple[Claim, Taken]], follows: int, deadline: float
    ) -> int:
        """Each run follows the one before. A job whose inputs are wrong is left out, and fails at once.

        Returns how many to claim. The batch ends with such a job if it has a key, since its retry must come first.
        """
        spec, starts, max_wait_ms = order.task.spec, self._result.starts, self._prefetcher.max_wait_ms(order.task.id)
        previous, nothing, count = None, dict[str, str](), 0
        for count, (claim, taken) in enumerate(claimed, 1):
            try:
                variables = input_variables(spec, taken.payload) if spec.inputs or spec.on_file else nothing
                its_program = with_arguments(program, spec, json.loads(taken.args)) if taken.args else program
            except WrongUse as error:
                self._result.cannot_start[claim.run] = str(error)
                if claim.key:
                    return count
                continue
            attempt = taken.attempt, taken.losses, taken.cursor
            if follows:
                if attempt != previous:
                    variables = variables | attempt_variables(spec, claim, taken.cursor)
                rest = 0, follows, max_wait_ms, deadline, taken.id, taken.pipeline
                starts.append(Start(claim.run, its_program, claim.worker, variables, taken.payload, *rest))
            else:
                starts.append(self._first_start(order, its_program, claim, taken, variables, deadline))
            follows, previous = claim.run, attempt
        return count

    def _first_start(
        self, order: Order, program: Program, claim: Claim, taken: Taken, inputs: dict[str, str], deadline: float
    ) -> Start:
        counters, payload = self._counters.get(WorkerKey.of(claim), Worker()), taken.payload
        variables = run_variables(order.task, claim, counters, taken.cursor) | inputs
        if claim.kind == Kind.EVENT:  # Its payload is the variables of the run that the listener is told about.
            variables, payload = variables | json.loads(payload or "{}"), None
        not_before = order.job.run_at - self._db.clock_offset() if claim.kind == Kind.SCHEDULE else 0
        return Start(claim.run, program, claim.worker, variables, payload, not_before, deadline=deadline)

    def _skip(self, choice: Choice, locked: set[int]) -> None:
        for job, task, block in choice.skips:
            if job.id not in locked:
                self._result.missed.append(job.id)
                continue
            time = job.run_at if job.scheduled_for is None else job.scheduled_for
            skipped = SkippedRun(task.id, job.kind, str(block), time, time, 1, block.run, job.id, job.pipeline)
            runs.record_skip(self._db, skipped, self._state.host, self._state.now(), str(task.spec.catchup))
            if job.kind == Kind.MANUAL:
                job_records.finish_skipped(self._db, task.id, job.id)
            self._result.skipped.append((task, skipped))
        jobs.cancel(self._db, locked)


def _needs_task_lock(order: Order) -> bool:
    """Hosts take turns in giving out one task's keys, and the slots of its rate."""
    return bool(order.task.spec.rate) or order.has_keys
