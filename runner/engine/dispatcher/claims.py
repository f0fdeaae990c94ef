"""Stores the dispatcher's choice in one transaction, and builds the launcher's instruction for each claim."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from runner.engine.cluster.leases import Leases
from runner.engine.cluster.rivals import expiry_of
from runner.engine.command.job_inputs import input_variables, with_arguments
from runner.engine.command.run_env import attempt_variables, run_variables
from runner.engine.dispatcher.prefetch import Prefetcher
from runner.engine.dispatcher.selection import Batch, Choice, Order
from runner.engine.launchers import Launchers
from runner.launcher.protocol import Program, Start
from runner.model.block_reason import Block
from runner.model.errors import WrongUse
from runner.model.job import Kind
from runner.model.run import Claim, SkippedRun, Worker
from runner.model.slot import Slot
from runner.model.task import Task
from runner.store import claims, job_records, jobs, ready, runs, slots, workers
from runner.store.ready import Taken
from runner.store.state import State
from runner.store.workers import WorkerKey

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


class ClaimWriter:
    """For one transaction."""

    def __init__(self, state: State, launchers: Launchers, leases: Leases, prefetcher: Prefetcher) -> None:
        self._state, self._db = state, state.db
        self._launchers, self._leases, self._prefetcher = launchers, leases, prefetcher
        self._result = Claimed()
        self._held: dict[tuple[str, int], Slot] = {}
        self._used: dict[Slot, Claim] = {}  # Each new slot, with its worker's first claim.
        self._counters: dict[WorkerKey, Worker] = {}

    def write(self, choice: Choice) -> Claimed:
        if choice.orders or choice.skips or choice.replaced or choice.marks:
            # A due time must not start twice, even after a power cut. All else may take a second to reach the disk.
            with self._db.transaction(durable=any(order.job.scheduled_for is not None for order in choice.orders)):
                self._write(choice)
        return self._result

    def _write(self, choice: Choice) -> None:
        db, orders = self._db, choice.orders
        task_ids = {order.task.id for order in orders}
        wanted = [slot for order in orders for batch in order.batches for slot in self._new_slots(order, batch)]
        held = slots.take(db, wanted, self._state.host, task_ids) if orders else ()
        counters = workers.of_tasks(db, task_ids) if orders else ()
        singles = ready.take(db, [order.job.id for order in orders if not order.job.is_in_lane])
        fronts = [self._front(order) for order in orders if order.job.is_in_lane]
        skippable = set(ready.lock(db, [job.id for job, _, _ in choice.skips]))

        self._held, self._counters = {slot.key: slot for slot in held}, dict(counters)
        by_id, front = {taken.id: taken for taken in singles}, iter(fronts)
        for order in orders:
            if order.job.is_in_lane:
                self._deal(order, list(next(front)))
            else:  # If its last run has changed, it has run since it was judged.
                taken = by_id.get(order.job.id)
                self._deal(order, [taken] if taken and taken.last_run == order.job.run else [])
        slots.give_back(db, [slot for slot in wanted if self._has(slot) and self._held[slot.key] not in self._used])
        slots.set_runs(db, self._used)
        claims.add(db, self._result.claims)
        jobs.mark_running(db, self._result.claims)
        self._skip(choice, skippable)
        if choice.replaced:
            claims.ask_to_stop(db, choice.replaced, "replaced by a newer run")
        ready.mark_waiting(db, choice.marks)

    def _new_slots(self, order: Order, batch: Batch) -> list[Slot]:
        if batch.follows:
            return []
        own = batch.slots[0]._replace(expiry=expiry_of(order.task.spec, order.job.kind).value)
        return [own._replace(due_at=self._leases.rivals.due_at(own)), *batch.slots[1:]]

    def _front(self, order: Order) -> Iterator[Taken]:
        job, count = order.job, sum(batch.size for batch in order.batches)
        return ready.take_front(self._db, job.task, job.queue, count, job.host)

    def _has(self, slot: Slot) -> bool:
        held = self._held.get(slot.key)
        return held is not None and (held.launcher, WorkerKey.of(held)) == (slot.launcher, WorkerKey.of(slot))

    def _deal(self, order: Order, found: list[Taken]) -> None:
        """The jobs are dealt out like cards, so that the earliest ones start first."""
        batches = [batch for batch in order.batches if all(map(self._has, batch.slots))]
        if len(batches) < len(order.batches) or not (found or order.batches[0].follows):
            self._result.missed.append(order.job.id)
        if any(taken.losses >= ISOLATE_AFTER_LOSSES for taken in found):
            batches = [batch._replace(size=1) for batch in batches if not batch.follows]
        hands: list[list[Taken]] = [[] for _ in batches]
        turns = sorted(
            (turn, index) for index, batch in enumerate(batches) for turn in range(min(batch.size, len(found)))
        )
        for (_, index), taken in zip(turns, found, strict=False):
            hands[index].append(taken)
        self._prefetcher.note_payloads(order.task.id, [taken.payload for taken in found])
        self._result.unused_workers += sum(not batch.follows for batch in order.batches)
        for batch, hand in zip(batches, hands, strict=True):
            if hand:
                self._claim(order, batch, hand)
                self._result.unused_workers -= not batch.follows

    def _claim(self, order: Order, batch: Batch, hand: list[Taken]) -> None:
        job, own = order.job, self._held[batch.slots[0].key]
        launcher = self._launchers.start_another() if hand[0].losses >= ISOLATE_AFTER_LOSSES else own.launcher
        shared = own.host, launcher, own.scope, own.worker, job.queue, job.scheduled_for
        made = [
            Claim(t.run, job.task, t.id, job.kind, t.attempt, *shared, None, None, t.losses, t.pipeline) for t in hand
        ]
        self._result.claims += made
        if not batch.follows:
            self._used |= {self._held[slot.key]: made[0] for slot in batch.slots}
        if isinstance(order.program, Block):
            self._result.cannot_start[made[0].run] = order.program.detail
        else:
            claimed = zip(made, hand, strict=True)
            self._add_starts(order, order.program, claimed, batch.follows, self._leases.deadline(own.due_at))

    def _add_starts(
        self, order: Order, program: Program, claimed: Iterable[tuple[Claim, Taken]], follows: int, deadline: float
    ) -> None:
        """Each run follows the one before. A job whose inputs are wrong is left out, and fails at once."""
        spec, starts, max_wait_ms = order.task.spec, self._result.starts, self._prefetcher.max_wait_ms(order.task.id)
        previous, nothing = None, dict[str, str]()
        for claim, taken in claimed:
            try:
                variables = input_variables(spec, taken.payload) if spec.inputs or spec.on_file else nothing
                its_program = with_arguments(program, spec, json.loads(taken.args)) if taken.args else program
            except WrongUse as error:
                self._result.cannot_start[claim.run] = str(error)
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
