"""Stores the dispatcher's choices as claims, and builds the launcher's instruction for each."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from runner.engine.command.run_env import run_variables
from runner.engine.dispatcher.prefetch import prefetched_variables
from runner.launcher.protocol import Program, Start
from runner.model.block_reason import Block
from runner.model.host import scope_of
from runner.model.job import Job, Kind
from runner.model.run import Claim
from runner.model.task import Task
from runner.store import jobs, slots
from runner.store.state import State
from runner.store.workers import WorkerKey, Workers


class Batch(NamedTuple):
    """The jobs for one worker. There are several only when they are prefetched."""

    task: Task
    program: Program | Block  # With a Block, the job gets a run that fails at once.
    worker: int
    jobs: list[Job]
    after_runs: Sequence[int] = ()  # The worker's unfinished runs, which come first.


class Claims:
    """For one transaction. `add` only reserves run numbers; `write` stores all batches in a few statements."""

    def __init__(self, state: State, launcher: str) -> None:
        self._state, self.launcher = state, launcher
        self._workers = Workers(state.db)
        self._unwritten: list[tuple[Batch, list[Claim]]] = []
        self._next_run = 0
        self.written: list[Claim] = []
        self.starts: list[Start] = []
        self.cannot_start: dict[int, str] = {}  # The cause, by run.

    def add(self, batch: Batch) -> Claim:
        """Returns the claim of the batch's first job."""
        host, task = self._state.host, batch.task
        scope, first_run = scope_of(task.spec, host), self._next_run or self._state.db.counter("runs")
        claims = [
            Claim(
                run=run,
                task=task.id,
                job=job.id,
                kind=job.kind,
                attempt=job.attempt,
                host=host,
                launcher=self.launcher,
                scope=scope,
                worker=batch.worker,
                queue=job.queue,
                lock=task.spec.lock,
                scheduled_for=job.scheduled_for,
            )
            for run, job in enumerate(batch.jobs, first_run)
        ]
        self._next_run = first_run + len(claims)
        self._unwritten.append((batch, claims))
        return claims[0]

    def write(self) -> None:
        """Call it before anything else takes a run number."""
        if not self._unwritten:
            return
        db, new = self._state.db, [claim for _, claims in self._unwritten for claim in claims]
        db.set_counter("runs", self._next_run)
        slots.add(db, new)
        jobs.mark_running(db, new)
        for batch, claims in self._unwritten:
            if isinstance(batch.program, Block):
                self.cannot_start[claims[0].run] = batch.program.detail
            else:
                self._add_starts(batch, batch.program, claims)
        self.written += new
        self._unwritten, self._next_run = [], 0

    def _add_starts(self, batch: Batch, program: Program, claims: list[Claim]) -> None:
        first, job = claims[0], batch.jobs[0]
        variables = run_variables(batch.task, first, self._workers[WorkerKey.of(first)], job.cursor)
        if job.kind == Kind.EVENT:  # Its payload is the variables of the run that the listener is told about.
            self.starts.append(Start(first.run, program, first.worker, variables | json.loads(job.payload or "{}")))
            return
        not_before = job.run_at - self._state.clock_offset if job.kind == Kind.SCHEDULE else 0
        previous = batch.after_runs[-1] if batch.after_runs else 0
        for runs_before, (claim, job) in enumerate(zip(claims, batch.jobs, strict=True), len(batch.after_runs)):
            own = prefetched_variables(variables, claim, runs_before, job.cursor) if previous else variables
            self.starts.append(Start(claim.run, program, claim.worker, own, job.payload, not_before, previous, 50))
            previous = claim.run
