"""The finish operation: stores what the launchers report, with counters, retries and alerts.

It takes two round trips. The first locks the claims and reads all that the decisions need, and the second writes.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from runner.engine.command import run_env
from runner.engine.completion import listeners
from runner.engine.completion.retries import Step, Transition, decide_transition, retry_request
from runner.engine.pipelines.advance import store_endings
from runner.engine.registry import Registry
from runner.launcher.protocol import OUTPUT_HEAD, OUTPUT_TAIL, Ended, LauncherEvent, Output, Reported, Started
from runner.model.block_reason import BlockReason
from runner.model.job import BY_HAND, Job, JobState, Kind
from runner.model.run import FAILURES, Change, Claim, Outcome, SkippedRun, Status, Worker
from runner.model.task import Task, removed_task
from runner.notify.rules import Notifier
from runner.store import tasks
from runner.store.dispatch import slots, workers
from runner.store.dispatch.workers import WorkerKey
from runner.store.queue import jobs, keys, rates
from runner.store.records import claims, output, runs
from runner.store.state import State

_JOB_STATES = {Status.SUCCEEDED: JobState.SUCCEEDED} | dict.fromkeys(FAILURES, JobState.FAILED)
_STATUSES = {status.value: status for status in Status}


@dataclass
class Recorded:
    changes: list[Change] = field(default_factory=list)
    output: list[tuple[Task, Output]] = field(default_factory=list)
    returned: list[Claim] = field(default_factory=list)  # They never started.
    delayed_until: list[int] = field(default_factory=list)  # The times of the jobs that it has put off.
    has_endings: bool = False  # A step may follow.
    events_posted: int = 0
    has_stored_alerts: bool = False


class Recorder:
    """For one transaction. An event that was recorded before changes nothing."""

    def __init__(self, state: State, registry: Registry) -> None:
        self._state, self._db, self._registry = state, state.db, registry
        self._result = Recorded()
        self._removed: dict[int, Task] = {}
        self._results: defaultdict[int, tasks.Results] = defaultdict(tasks.Results)
        self._changed_workers: dict[WorkerKey, Worker] = {}
        self._starts: dict[int, int] = {}
        self._outcomes: list[Outcome] = []
        self._chunks: list[Output] = []
        self._cursors: dict[Claim, str] = {}
        self._finished: defaultdict[JobState, list[Claim]] = defaultdict(list)
        self._ended: list[tuple[Task, Claim, Status]] = []
        self._requeued: list[jobs.Requeued] = []
        self._next_iterations: list[Job] = []
        self._given_up: list[tuple[Claim, str]] = []
        self._inactive: list[Claim] = []
        self._dropped: list[int] = []
        self._lost_workers: set[WorkerKey] = set()
        self._left_open: list[int] = []
        self._rate_starts: dict[Claim, int] = {}

    def finish(
        self, events: Sequence[LauncherEvent], known: Mapping[int, Claim], lapsing: Sequence[int] = ()
    ) -> Recorded:
        """`known` has the claim of each event's run.

        The `lapsing` runs' events were made up because their host is silent, so their real outcomes may still come.
        """
        db, involved = self._db, {event.run: known[event.run] for event in events}
        ending = [event for event in events if type(event) is Ended]
        by_id = {id: self._task(id) for id in {claim.task for claim in involved.values()}}
        with db.transaction(durable=False):
            stored, counters = claims.lock(db, involved), workers.of_tasks(db, by_id)
            has_failure = any(event.status in FAILURES for event in ending)
            streaks = tasks.lock(db, by_id, only_with_incident=not has_failure)
            notifier = Notifier(db, self._registry.settings, by_id, [involved[event.run] for event in ending])

            self._stored = {row.run: row for row in stored if row.launcher == involved[row.run].launcher}
            self._workers, self._streaks = dict(counters), dict(streaks)
            self._now, self._offset, self._lapsing = self._state.now(), db.clock_offset(), set(lapsing)
            for event in events:
                claim = involved[event.run]
                self._record(by_id[claim.task], claim, event)
            if freed := {(c.task, c.key): run for run, c in involved.items() if c.key and run not in self._stored}:
                tasks.lock(db, by_id)  # All of them, and before any job, so that no two transactions deadlock.
                keys.release(db, "runs", freed.values())
            self._write(involved)
            db.announce([claim.job for claim in involved.values()])
            changes, wrote = self._result.changes, {chunk.run for chunk in self._chunks}
            self._result.events_posted = listeners.post_events(self._state, self._registry, changes, self._now)
            tasks.add_results(db, self._results)  # All hosts lock tasks before alert targets, or they would deadlock.
            self._result.has_stored_alerts = notifier.note(changes, self._streaks.keys(), wrote, self._now)
        return self._result

    def add_late_output(self, chunks: Sequence[tuple[str, Output]]) -> Recorded:
        """For output that followed a run's end. Each chunk comes with the launcher that sent it.

        It counts only if the run is that launcher's, since its number may be from a database that was replaced.
        """
        found = {run: (owner, task) for run, owner, task in claims.owners(self._db, {c.run for _, c in chunks})}
        for launcher, chunk in chunks:
            if chunk.run in found and found[chunk.run][0] == launcher:
                self._add_output(self._task(found[chunk.run][1]), chunk)
        with self._db.transaction(durable=False):
            self._write_output()
        return self._result

    def _task(self, id: int) -> Task:
        """Also for a task that was deleted while its run went on."""
        task = self._registry.everywhere.get(id) or self._removed.get(id)
        if task is None:
            gone = removed_task(id, tasks.stats_by_id(self._db, [id])[id].name)
            task = self._removed[id] = tasks.anywhere(self._db, self._state.host, [id]).get(id, gone)
        return task

    def _record(self, task: Task, claim: Claim, event: LauncherEvent) -> None:
        row = self._stored.get(claim.run)
        if type(event) is Output:
            self._add_output(task, event)
        elif row is None:
            return
        elif type(event) is Ended:
            self._end(task, claim._replace(stop=row.stop) if row.stop else claim, row, event)
        elif type(event) is Started:
            self._start(task, claim, row, event.at)
            if not event.is_setting_up:
                self._note_rate_start(claim, self._database_time(event.at))
        elif type(event) is Reported:
            self._report(claim, row, event)
        elif row.stop and row.is_held:  # It was returned unstarted, and someone had asked to stop it.
            at = self._now - self._offset
            stopped = Ended(claim.run, Status.STOPPED.value, at, at, message=row.stop)
            self._end(task, claim._replace(stop=row.stop), row, stopped, may_have_started=False)
        else:
            self._note_rate_start(claim, rates.UNUSED)
            self._give_back(claim, row)

    def _add_output(self, task: Task, chunk: Output) -> None:
        self._chunks.append(chunk)
        self._result.output.append((task, chunk))

    def _database_time(self, at: int) -> int:
        """If this machine's clock was set back since, the sum would lie in the future."""
        return min(at + self._offset, self._now) if self._db.shared else at + self._offset

    def _start(self, task: Task, claim: Claim, row: claims.Stored, at: int) -> int:
        """Returns when it started."""
        known = row.started_at or self._starts.get(claim.run)
        if known:
            return known
        self._starts[claim.run] = at = self._database_time(at)
        if row.is_held:
            self._result.changes.append(Change(task, claim, Status.RUNNING, at, self._worker(WorkerKey.of(claim))))
        return at

    def _note_rate_start(self, claim: Claim, at: int) -> None:
        if claim.rate_slot:
            self._rate_starts.setdefault(claim, at)

    def _worker(self, key: WorkerKey) -> Worker:
        return self._changed_workers.get(key) or self._workers.get(key) or Worker()

    def _report(self, claim: Claim, row: claims.Stored, event: Reported) -> None:
        if event.progress is not None:
            claims.set_progress(self._db, claim.run, event.progress)
        if event.cursor is not None and row.is_held:
            self._cursors[claim] = _storable(event.cursor)

    def _give_back(self, claim: Claim, row: claims.Stored) -> None:
        del self._stored[claim.run]
        (self._left_open if claim.run in self._lapsing else self._dropped).append(claim.run)
        if row.is_held:
            self._result.returned.append(claim)

    def _end(self, task: Task, claim: Claim, row: claims.Stored, event: Ended, may_have_started: bool = True) -> None:
        status, key = _STATUSES[event.status], WorkerKey.of(claim)
        if claim.rate_slot:  # A lost run may have started at any time until now.
            self._note_rate_start(claim, self._database_time(event.started_at))
        if status is Status.LOST:
            # Of a worker's lost runs, one was under way. Those behind it were only prefetched, as far as anyone knows.
            if key in self._lost_workers and not (row.started_at or claim.run in self._starts):
                return self._give_back(claim, row)
            self._lost_workers.add(key)
        if status is Status.SKIPPED:
            event = event._replace(message=BlockReason.INACTIVE.value)
            if claim.run in self._starts:
                self._result.changes = [change for change in self._result.changes if change.claim.run != claim.run]
        if may_have_started and status not in (Status.LOST, Status.SKIPPED):
            self._start(task, claim, row, event.started_at)
        started_at = self._starts.pop(claim.run, None) or row.started_at or self._database_time(event.started_at)
        at, request = max(self._database_time(event.ended_at), started_at), retry_request(event.retry)
        message = _storable(request.explained(event.message))
        del self._stored[claim.run]
        if claim.run in self._lapsing:
            self._left_open.append(claim.run)
        if status is Status.SKIPPED and claim.kind not in (*BY_HAND, Kind.AFTER) and row.is_held:
            self._inactive.append(claim)
        else:
            how = event.exit_code, event.signal, message or None, event.result, event.cpu_ms, event.max_rss
            self._outcomes.append(Outcome(event.status, started_at, at, *how, claim.run))
        if not row.is_held:
            return None  # This only corrects the run's own record. Its job has gone on without it.

        worker, duration = self._worker(key), at - started_at
        if status is Status.SUCCEEDED:
            worker = run_env.after_success(worker, started_at, duration)
        elif status in FAILURES:
            tail = _storable(event.stderr_tail)
            worker = run_env.after_failure(worker, message, event.exit_code, event.signal, at, claim.run, tail)
        self._changed_workers[key] = worker
        streak = 0 if status is Status.SKIPPED else self._count(claim, status, at)
        transition = decide_transition(claim, task.spec, status, event.continues, worker.consecutive_errors, request)
        self._apply(
            task,
            claim,
            Status.STOPPED if event.continues and claim.stop else status,
            transition,
            message,
            min(at, self._now),
        )
        retried = status in FAILURES and transition.step in (Step.RETRY, Step.RESUME)
        change = Change(task, claim, status, at, worker, duration, event.exit_code, message, streak, retried)
        return self._result.changes.append(change)

    def _count(self, claim: Claim, status: Status, at: int) -> int:
        """After a failure, returns the task's number of failures in a row."""
        results = self._results[claim.task]
        results.last_run = claim.run
        if status is Status.SUCCEEDED:
            results.last_success, results.succeeded_at, results.streak = claim.run, at, 0
            results.successes += 1
        elif status in FAILURES:
            results.last_failure = claim.run
            results.streak += 1
            results.failures += 1
        return results.streak + (0 if results.successes else self._streaks.get(claim.task, 0))

    def _apply(self, task: Task, claim: Claim, status: Status, transition: Transition, message: str, at: int) -> None:
        # A job that goes on at once takes its place behind those that are waiting now.
        now, run_at, step = self._now, max(at + transition.delay, self._now), transition.step
        if run_at > now:
            self._result.delayed_until.append(run_at)
        if step in (Step.RETRY, Step.RESUME):
            again = transition.attempt, transition.losses, message or None, claim.job, claim.run
            self._requeued.append(jobs.Requeued(jobs.state_at(now, run_at), now, run_at, *again))
            return
        self._ended.append((task, claim, status))
        if step is Step.GIVE_UP:
            self._given_up.append((claim, message or claim.stop or ""))
        else:
            self._finished[_JOB_STATES.get(status, JobState.CANCELLED)].append(claim)
        if step is Step.NEXT_ITERATION:
            details = {"host": claim.scope, "worker": claim.worker, "losses": transition.losses}
            self._next_iterations.append(jobs.new(task.id, Kind.LOOP, now, run_at, **details))

    def _write(self, involved: Mapping[int, Claim]) -> None:
        db = self._db
        claims.mark_started(db, self._starts)
        rates.set_starts(db, self._rate_starts)
        claims.end(db, self._outcomes)
        claims.lapse(db, self._left_open)
        self._write_output()
        claims.drop(db, self._dropped)
        jobs.save_cursors(db, self._cursors)
        for state, finished in self._finished.items():
            jobs.finish(db, finished, state)
        jobs.give_up(db, self._given_up)
        jobs.requeue(db, self._requeued)
        jobs.add(db, self._next_iterations)
        jobs.unclaim(db, self._result.returned)
        runs.delete(db, [claim.run for claim in self._inactive])
        for claim in self._inactive:
            time = claim.scheduled_for or self._now
            skipped = SkippedRun(claim.task, claim.kind, BlockReason.INACTIVE.value, time, time)
            runs.record_skip(db, skipped, claim.host, self._now)
        self._result.has_endings = store_endings(self._state, self._registry.graph, self._ended)
        workers.save(db, self._changed_workers)
        slots.release_idle(db, {(c.launcher, c.task) for run, c in involved.items() if run not in self._stored})

    def _write_output(self) -> None:
        output.append(self._db, self._chunks)
        for run, end in {chunk.run: chunk.offset + len(chunk.data) for chunk in self._chunks}.items():
            if end > OUTPUT_HEAD + OUTPUT_TAIL:
                output.cut(self._db, run, OUTPUT_HEAD, end - OUTPUT_TAIL)


def _storable(text: str) -> str:
    """Without NULs and lone surrogates, which neither a database nor an environment variable can hold."""
    return text and text.replace("\0", "").encode(errors="replace").decode()
