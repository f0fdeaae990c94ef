"""The engine's loop. It sleeps until something is due or reported, and then runs one cycle.

A cycle is one transaction, in three parts: record the runs that ended, schedule the times that are due, and dispatch
the jobs that may start. Processes are started, and events published, only after the commit.
"""

import math
import select
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from runner.engine import events, registry
from runner.engine.command.resolver import Resolver
from runner.engine.completion.recorder import Recorder
from runner.engine.dispatcher.claims import Claims
from runner.engine.dispatcher.dispatcher import Dispatched, Dispatcher
from runner.engine.dispatcher.fairness import Fairness
from runner.engine.dispatcher.limits import Load
from runner.engine.dispatcher.prefetch import Prefetcher
from runner.engine.launchers import Launchers
from runner.engine.leases import Leases
from runner.engine.mode import EngineMode
from runner.engine.prewarm import Prewarmer
from runner.engine.registry import Difference, Registry
from runner.engine.scheduler.catchup import MAX_LAG_MS
from runner.engine.scheduler.scheduler import CLAIM_AHEAD_MS, Scheduler
from runner.engine.timer import CycleTimer
from runner.engine.wakeups import Wakeups
from runner.launcher.protocol import Ended, LauncherEvent, Returned
from runner.model.errors import UserError
from runner.model.job import Kind
from runner.model.listing import Listing
from runner.model.settings import Settings
from runner.store import jobs
from runner.store.state import State

REPORT_DELAY_S = 0.02  # A launcher's reports that let no job start are collected for this long.
UPKEEP_INTERVAL_S = 1.0
WRITE_TIMEOUT_S = 2
BEGIN_MARGIN_MS = 50  # Time for a transaction to begin, after it is decided whether it must be durable.


class Backlog(NamedTuple):
    """What the latest cycle left for later ones."""

    durable_from: float = 0  # From this time on, commits are flushed to disk, since they may claim a due time.
    jobs_wait: bool = False
    is_preparing: bool = False


class _Offer(NamedTuple):
    listing: Listing
    digest: str


class Engine:
    def __init__(self, state: State, settings: Settings, name: str = "") -> None:
        self.state, self.events = state, events.Events()
        self.registry = registry.stored(state, settings)
        self.launchers = Launchers(state, self.events)
        self.scheduler = Scheduler(state)
        self.fault: Exception | None = None  # Why the latest cycle failed.
        self._wakeups, self._timer, self._leases = Wakeups(state, name), CycleTimer(state.now), Leases(state)
        self._resolver, self._prewarmer = Resolver(settings, self.wake), Prewarmer(state)
        self._fairness, self._prefetcher = Fairness(), Prefetcher()
        self._offers: list[_Offer] = []
        self._backlog = Backlog()
        self._next_upkeep = 0.0
        state.db.lock_timeout_s = WRITE_TIMEOUT_S

    def offer(self, listing: Listing, digest: str = "") -> None:
        """Give it the task folder's content. Safe from any thread."""
        self._offers.append(_Offer(listing, digest))
        self.wake()

    def wake(self) -> None:
        """Safe from any thread, and in a signal handler."""
        self._wakeups.pipe.ring()

    def step(self, mode: EngineMode, timeout_s: float = 1.0) -> bool:
        """Wait for something to do, and do it. True if a cycle was completed."""
        try:
            self._wait(timeout_s)
            if is_upkeep_due := time.monotonic() >= self._next_upkeep:
                self._upkeep(mode)
            self._receive()
            if not is_upkeep_due and self._timer.seconds_left() > 0:
                return False
            self._cycle(mode, audit=is_upkeep_due)
        except Exception as error:
            self.fault = error
            self._timer.after_failure()
            self._next_upkeep = time.monotonic() + UPKEEP_INTERVAL_S
            self.events.publish(events.Fault("engine", error))
            return False
        finally:
            self.launchers.flush()
        if self.fault:
            self.fault = None
            self.events.publish(events.Fault("engine", None))
        return True

    @property
    def has_startable_jobs(self) -> bool:
        """True while a job that could start is waiting for a later cycle."""
        return self._backlog.is_preparing or self.launchers.is_backing_off or self._timer.has_overdue_work

    def close(self) -> None:
        with suppress(UserError):
            self._leases.resign()
        self.launchers.close()
        self._wakeups.close()

    def _wait(self, timeout_s: float) -> None:
        timeout_s = min(timeout_s, self._timer.seconds_left(), self._next_upkeep - time.monotonic())
        poll, pipe = select.poll(), self._wakeups.pipe
        for fd in (pipe.fd, *self.launchers.filenos()):
            poll.register(fd, select.POLLIN)
        if any(fd == pipe.fd for fd, _ in poll.poll(max(timeout_s, 0) * 1000)):
            pipe.clear()
            self._timer.on_wakeup()

    def _upkeep(self, mode: EngineMode) -> None:
        self._next_upkeep = time.monotonic() + UPKEEP_INTERVAL_S
        self.launchers.release_idle()
        self.launchers.adopt()
        self.state.db.sync()
        if self.state.db.shared:
            self.state.clock_offset = self.state.db.clock_offset()
        if not self.fault:
            self._prewarm(mode)

    def _prewarm(self, mode: EngineMode) -> None:
        if mode.schedules and self.registry.listing:
            coming = self._prewarmer.coming(self.registry, self._resolver, self.scheduler.next_time, not mode.is_tick)
            for at, programs in coming.items():
                self.launchers.own.prepare(programs, at - self.state.clock_offset)

    def _receive(self) -> None:
        if received := self.launchers.receive():
            self._timer.request(0 if any(map(self._may_let_a_job_start, received)) else REPORT_DELAY_S)
        if self.launchers.needs_cycle:
            self._timer.request()

    def _may_let_a_job_start(self, event: LauncherEvent) -> bool:
        if type(event) not in (Ended, Returned):
            return False
        claim = self.launchers.runs.get(event.run)
        if claim and claim.kind == Kind.SCHEDULE and type(event) is Ended:
            return self._backlog.jobs_wait or bool(self.registry.dependents)
        return self._prefetcher.end_needs_cycle(event.run)

    def _cycle(self, mode: EngineMode, audit: bool) -> None:
        """With `audit`, it also looks for what no event reports: other hosts' changes, and runs that are lost."""
        state, began = self.state, time.monotonic()
        self.scheduler.clock.check(is_failing=bool(self.fault))
        self.events.publish(events.CycleStarting())
        offers = self._offers[:]
        launcher = self.launchers.for_new_runs() if mode.accepts else None

        # A due time must not start twice, even after a power cut. Everything else may take a second to reach the disk.
        with state.db.write(durable=state.now() >= self._backlog.durable_from):
            now = state.now()
            current, difference = self._updated_registry(offers[-1] if offers else None, now)
            if audit:
                current = self.scheduler.follow_other_hosts(current, now, mode)
            recorder = self._record(current, now, audit)
            if mode.schedules:
                self.scheduler.schedule(current, difference, now, mode)
            load = Load(recorder.claims.values(), state.host, current.settings)
            next_job, dispatched = math.inf, Dispatched(Claims(state, ""))
            if mode.accepts and launcher:
                next_job = jobs.release_due(state.db, now) or math.inf
                dispatcher = Dispatcher(state, current, self._resolver, self._fairness, self._prefetcher, now)
                dispatched = dispatcher.dispatch(load, launcher, mode.accepts, self._missed_before(mode))
            free_places = max(load.room_here, 0) if launcher else 0
            self._leases.renew(now, free_places if mode.schedules else None)

        self.registry = current
        del self._offers[: len(offers)]
        self.scheduler.on_commit(now, mode)
        self._plan_next_cycle(began, mode, next_job, dispatched)
        self._tell_launchers(recorder, dispatched, difference)
        self._publish(recorder, dispatched, difference)
        if difference:
            self._prewarm(mode)  # A new task may be due soon.

    def _updated_registry(self, offer: _Offer | None, now: int) -> tuple[Registry, Difference | None]:
        current = self.registry
        if self.scheduler.clock.was_interrupted and current.listing:
            # The database may have been restored, or other hosts may have forgotten this one: compare afresh.
            offer = offer or _Offer(current.listing, "")
            current = registry.stored(self.state, current.settings, replace(current.listing, entries={}))
        if not offer:
            return current, None
        if offer.listing.settings != self._resolver.settings:
            self._resolver = Resolver(offer.listing.settings, self.wake)
        return registry.apply_listing(self.state, current, offer.listing, offer.digest, now)

    def _record(self, current: Registry, now: int, audit: bool) -> Recorder:
        recorder, received = Recorder(self.state, current, now), self.launchers.unrecorded()
        if audit:
            claims = recorder.claims.values()
            received += self.launchers.unaccounted(claims)
            received += self._leases.expired(claims, current.settings.lease, now, self.scheduler.clock.was_interrupted)
        recorder.record(received)
        recorder.notify()
        self._prefetcher.learn(recorder.changes)
        if self.state.db.shared:
            self._fairness.note_releases(recorder.changes, now)
        return recorder

    def _missed_before(self, mode: EngineMode) -> int:
        """Due times before this passed while no runner was up."""
        return 0 if mode.is_tick or self._leases.others_are_up else self.scheduler.clock.awake_since - MAX_LAG_MS

    def _plan_next_cycle(self, began: float, mode: EngineMode, next_job: float, dispatched: Dispatched) -> None:
        next_time, waiting = self.scheduler.next_time, dispatched.waiting
        next_due = min(next_time - CLAIM_AHEAD_MS if mode.schedules else math.inf, next_job, dispatched.retry_at)
        self._timer.after_cycle(began, next_due, started_runs=bool(dispatched.claims.written))
        due_times_wait = not dispatched.claims.launcher or any(job.scheduled_for is not None for job in waiting)
        durable_from = 0 if due_times_wait else min(next_time, next_job) - CLAIM_AHEAD_MS - BEGIN_MARGIN_MS
        self._backlog = Backlog(durable_from, bool(waiting), dispatched.is_preparing)

    def _tell_launchers(self, recorder: Recorder, dispatched: Dispatched, difference: Difference | None) -> None:
        """This comes before the events, since users are waiting for it."""
        launchers, claims = self.launchers, dispatched.claims
        for old in difference.removed + [old for old, _ in difference.edited] if difference else ():
            launchers.retire(old.spec.name)
            self._resolver.forget(old.spec.name)
        launchers.launch(claims.written, claims.starts)
        launchers.acknowledge()
        for claim in recorder.claims.values():
            if claim.stop:
                launchers.stop(claim.run, claim.stop)
        launchers.flush()
        self._prefetcher.note_launched(claims.starts, launchers.runs)
        for run, cause in claims.cannot_start.items():
            launchers.fail(run, cause)
            self._timer.request()
        if dispatched.others_can_act and (recorder.changes or claims.starts):
            self._wakeups.wake_other_engines()

    def _publish(self, recorder: Recorder, dispatched: Dispatched, difference: Difference | None) -> None:
        publish = self.events.publish
        for path in dispatched.stale_files:
            publish(events.FileOutdated(path))
        if difference:
            publish(events.TasksChanged(self.registry, difference))
        if recorder.has_stored_alerts:
            publish(events.AlertsStored())
        for task, output in recorder.output:
            publish(events.OutputStored(task, output))
        publish(events.RunsChanged(recorder.changes))
        for task, skipped in dispatched.skipped:
            publish(events.TimeSkipped(task, skipped))
