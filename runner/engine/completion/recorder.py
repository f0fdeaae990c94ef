"""Stores what the launchers report, and all that follows from it: counters, retries, dependents and alerts."""

from collections.abc import Iterable

from runner.engine.command import run_env
from runner.engine.completion import listeners
from runner.engine.completion.dependents import start_dependents
from runner.engine.completion.retries import Step, Transition, decide_transition
from runner.engine.registry import Registry
from runner.launcher.protocol import OUTPUT_HEAD, OUTPUT_TAIL, Ended, LauncherEvent, Output, Reported, Started
from runner.model.block_reason import BlockReason
from runner.model.job import Kind
from runner.model.run import FAILURES, Change, Claim, Outcome, SkippedRun, Status
from runner.model.task import Origin, Source, Task, TaskSpec, TaskStats
from runner.notify import rules
from runner.store import jobs, output, runs, slots, tasks, workers
from runner.store.state import State


class Recorder:
    """For one transaction. An event that was recorded before changes nothing."""

    def __init__(self, state: State, registry: Registry, now: int) -> None:
        self._state, self._db, self._registry, self._now = state, state.db, registry, now
        self.claims = {claim.run: claim for claim in slots.every(state.db)}
        self.changes: list[Change] = []
        self.output: list[tuple[Task, Output]] = []
        self.has_stored_alerts = False
        self._workers = workers.Workers(state.db)
        self._changed_workers: set[workers.WorkerKey] = set()
        self._stats: dict[int, TaskStats] = {}
        self._removed: dict[int, Task] = {}
        self._starts: dict[int, int] = {}
        self._outcomes: list[Outcome] = []
        self._chunks: list[Output] = []
        self._done: list[int] = []
        self._returned: list[Claim] = []
        self._inactive: list[Claim] = []

    def record(self, events: Iterable[LauncherEvent]) -> None:
        for event in events:
            claim = self.claims.get(event.run)
            if claim is None:
                self._late(event)
            elif type(event) is Started:
                self._start(claim, event.at)
            elif type(event) is Ended:
                self._end(claim, event)
            elif type(event) is Output:
                self._chunks.append(event)
                self.output.append((self._task(claim.task), event))
            elif type(event) is Reported:
                self._report(claim, event)
            elif claim.stop:  # It was returned unstarted, and someone had asked to stop it.
                at = self._now - self._state.clock_offset
                self._end(claim, Ended(claim.run, Status.STOPPED.value, at, at, message=claim.stop), started=False)
            else:
                self._returned.append(self.claims.pop(event.run))
        self._write()

    def notify(self) -> None:
        """Store the listeners' events and the alerts for the changes that were recorded."""
        if self.changes:
            listeners.post_events(self._state, self._registry, self.changes, self._now)
            self.has_stored_alerts = rules.note_changes(self._db, self._registry.settings, self.changes, self._now)

    def _task(self, id: int) -> Task:
        """Also for a task that was deleted while its run went on."""
        task = self._registry.tasks.get(id) or self._removed.get(id)
        if task is None:
            name = tasks.stats_by_id(self._db, [id])[id].name
            gone = Task(id, TaskSpec(name, Source(Origin.SCRIPT, "", ""), name, queue=""))
            task = self._removed[id] = tasks.anywhere(self._db, self._state.host, [id]).get(id, gone)
        return task

    def _late(self, event: LauncherEvent) -> None:
        """An event of a run that is recorded as ended: output that followed its exit, or a lost run's real outcome.

        It corrects the run's own record. The job may have gone on to another run, and is left alone.
        """
        if type(event) is Ended:
            self._add_outcome(event)
        elif type(event) is Output and (run := runs.get(self._db, event.run)):
            self._chunks.append(event)
            self.output.append((self._task(run.task_id), event))

    def _start(self, claim: Claim, at: int) -> Claim:
        if claim.started_at is not None:
            return claim
        at += self._state.clock_offset
        self.claims[claim.run] = claim = claim._replace(started_at=at)
        self._starts[claim.run] = at
        worker = self._workers[workers.WorkerKey.of(claim)]
        self.changes.append(Change(self._task(claim.task), claim, Status.RUNNING, at, worker))
        return claim

    def _report(self, claim: Claim, event: Reported) -> None:
        if event.progress is not None:
            slots.set_progress(self._db, claim.run, event.progress)
        if event.cursor is not None:
            jobs.save_cursor(self._db, claim.job, _storable(event.cursor))

    def _add_outcome(self, event: Ended) -> None:
        offset = self._state.clock_offset
        started_at, ended_at, reason = event.started_at + offset, event.ended_at + offset, _storable(event.message)
        outcome = Outcome(event.status, started_at, ended_at, event.exit_code, event.signal, reason or None, event.run)
        self._outcomes.append(outcome)

    def _end(self, claim: Claim, event: Ended, started: bool = True) -> None:
        task, status = self._task(claim.task), Status(event.status)
        if status is Status.SKIPPED:
            event = event._replace(message=BlockReason.INACTIVE.value)
            if claim.run in self._starts:
                self.changes = [change for change in self.changes if change.claim.run != claim.run]
        elif started and status is not Status.LOST:
            claim = self._start(claim, event.started_at)
        del self.claims[claim.run]
        self._starts.pop(claim.run, None)
        if status is Status.SKIPPED and claim.kind != Kind.MANUAL:
            self._inactive.append(claim)
        else:
            self._add_outcome(event)

        at, duration = event.ended_at + self._state.clock_offset, max(event.ended_at - event.started_at, 0)
        message, key = _storable(event.message), workers.WorkerKey.of(claim)
        worker = self._workers[key]
        if status is Status.SUCCEEDED:
            worker = run_env.after_success(worker, at - duration, duration)
        elif status in FAILURES:
            tail = _storable(event.stderr_tail)
            worker = run_env.after_failure(worker, message, event.exit_code, event.signal, at, claim.run, tail)
        self._workers[key] = worker
        self._changed_workers.add(key)
        streak = 0 if status is Status.SKIPPED else self._update_stats(claim, status, at)

        transition = decide_transition(claim, task.spec, status, event.continues, worker.consecutive_errors)
        self._apply(claim, transition, message, min(at, self._now))
        if status is Status.SUCCEEDED and transition.step is not Step.RESUME:
            start_dependents(self._state, self._registry, task, self._now)
        retried = transition.step in (Step.RETRY, Step.RESUME) and status in FAILURES
        self.changes.append(
            Change(task, claim, status, at, worker, duration, event.exit_code, message, streak, retried)
        )

    def _update_stats(self, claim: Claim, status: Status, at: int) -> int:
        """Returns the task's number of failures in a row."""
        if claim.task not in self._stats:
            self._stats |= tasks.stats_by_id(self._db, [claim.task])
        old, run = self._stats[claim.task], claim.run
        if status is Status.SUCCEEDED:
            new = old._replace(last_run=run, last_success=run, succeeded_at=at, streak=0, successes=old.successes + 1)
        elif status in FAILURES:
            new = old._replace(last_run=run, last_failure=run, streak=old.streak + 1, failures=old.failures + 1)
        else:
            new = old._replace(last_run=run)
        self._stats[claim.task] = new
        return new.streak

    def _apply(self, claim: Claim, transition: Transition, message: str, ended_at: int) -> None:
        if transition.step is Step.DONE:
            self._done.append(claim.job)
        elif transition.step is Step.GIVE_UP:
            jobs.give_up(self._db, claim.job, message or claim.stop or "")
        else:
            # A job that goes on at once takes its place behind those that are waiting now.
            run_at = max(ended_at + transition.delay, self._now)
            fresh = transition.step is Step.NEXT_ITERATION
            jobs.requeue(self._db, claim.job, self._now, run_at, transition.attempt, message or None, fresh)

    def _write(self) -> None:
        db = self._db
        slots.mark_started(db, self._starts)
        slots.end(db, self._outcomes)
        jobs.delete(db, self._done)
        output.append(db, self._chunks)
        for run, end in {chunk.run: chunk.offset + len(chunk.data) for chunk in self._chunks}.items():
            if end > OUTPUT_HEAD + OUTPUT_TAIL:
                output.cut(db, run, OUTPUT_HEAD, end - OUTPUT_TAIL)
        if self._returned or self._inactive:
            slots.drop(db, [claim.run for claim in self._returned + self._inactive])
            jobs.unclaim(db, [claim.job for claim in self._returned])
        for claim in self._inactive:
            time = claim.scheduled_for or self._now
            runs.record_skip(
                db, SkippedRun(claim.task, claim.kind, BlockReason.INACTIVE.value, time, time), claim.host, self._now
            )
        workers.save(db, {key: self._workers[key] for key in self._changed_workers})
        tasks.save_results(db, self._stats.values())


def _storable(text: str) -> str:
    """Without NULs and lone surrogates, which neither a database nor an environment variable can hold."""
    return text and text.replace("\0", "").encode(errors="replace").decode()
