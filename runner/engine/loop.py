"""The engine's loop. It sleeps until something is due or reported, and then runs one cycle.

A cycle is made of separate operations, each with a transaction of its own, and each left out if it has nothing to do:

- finish: record the runs that ended (completion/)
- advance: start the steps that follow them (pipelines/)
- schedule: make jobs of the times that are due (scheduler/)
- claim: take the jobs that may start (dispatcher/)

Before those, it stores any change to the task folder, and once a second it checks on the other hosts. Processes are
started, and events published, only after the commit.
"""

import math
import select
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runner.engine import events, registry
from runner.engine.catalog_sync import CatalogSync, Offer
from runner.engine.cluster.leases import Lapse, Leases
from runner.engine.command.resolver import Resolver
from runner.engine.completion.finisher import Finisher
from runner.engine.dispatcher.dispatcher import Dispatcher
from runner.engine.dispatcher.selection import Choice
from runner.engine.launchers import Launchers
from runner.engine.lock_waits import LockWaits
from runner.engine.mode import EngineMode
from runner.engine.pipelines.advance import Advance
from runner.engine.pipelines.backlog import Backlog
from runner.engine.prewarm import Prewarmer
from runner.engine.scheduler.catchup import MAX_LAG_MS
from runner.engine.scheduler.scheduler import Scheduler
from runner.engine.timer import CycleTimer
from runner.engine.wakeups import Wakeups
from runner.launcher.protocol import Ended, LauncherEvent, Returned
from runner.model.errors import Locked, UserError
from runner.model.job import Kind
from runner.model.listing import Listing
from runner.model.settings import Settings
from runner.store.records import claims
from runner.store.state import State

REPORT_DELAY_S = 0.02  # A launcher's reports that let no job start are collected for this long.
UPKEEP_INTERVAL_S = 1.0
POLL_INTERVAL_S = 0.05  # For a database that cannot wake the engine.
SILENCE_TIMEOUT_S = 5


class Engine:
    def __init__(self, state: State, settings: Settings, name: str = "") -> None:
        self.state, self.events = state, events.Events()
        self.registry = registry.stored(state, settings)
        self.launchers = Launchers(state, self.events)
        self.fault: Exception | None = None  # Why the latest cycle failed.
        self._lock_waits, self._leases = LockWaits(state.db.place), Leases(state, self.launchers, self.events)
        self.scheduler = Scheduler(state, self._lock_waits)
        self._dispatcher = Dispatcher(state, self.launchers, self._leases, self._lock_waits)
        self._finisher = Finisher(state, self.launchers, self._lock_waits)
        self._wakeups, self._timer = Wakeups(state, name), CycleTimer(state.now)
        self._resolver, self._prewarmer = Resolver(settings, self.wake), Prewarmer(state)
        self._catalog = CatalogSync(state, self.scheduler, self._leases)
        self._choice = Choice()  # The dispatcher's latest.
        self._has_endings = False  # Jobs have ended that steps may follow.
        self._backlog = Backlog()
        self._next_upkeep = 0.0
        state.db.timeout_s, state.db.joins_by_index = SILENCE_TIMEOUT_S, True

    def offer(self, listing: Listing, digest: str = "") -> None:
        """Give it the task folder's content. Safe from any thread."""
        self._catalog.offers.append(Offer(listing, digest))
        self.wake()

    def wake(self) -> None:
        """Safe from any thread, and in a signal handler."""
        self._wakeups.pipe.ring()

    def step(self, mode: EngineMode, timeout_s: float = 1.0) -> bool:
        """Wait for something to do, and do it. True if a cycle was completed."""
        try:
            self._wait(timeout_s)
            if is_upkeep_due := time.monotonic() >= self._next_upkeep:
                self._next_upkeep = time.monotonic() + UPKEEP_INTERVAL_S
                self.launchers.release_idle()
                self.launchers.adopt()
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
        return (
            self._choice.is_preparing
            or self._has_endings
            or self.launchers.is_backing_off
            or self._timer.has_overdue_work
        )

    def close(self) -> None:
        if not self.fault:
            with suppress(UserError):
                self._leases.resign(self.registry)
        self.launchers.close()
        self._wakeups.close()

    def _wait(self, timeout_s: float) -> None:
        timeout_s = min(timeout_s, self._timer.seconds_left(), self._next_upkeep - time.monotonic())
        poll, pipe = select.poll(), self._wakeups.pipe
        # Once a cycle is on its way, further wake-ups add nothing, and interrupting this thread slows their sender.
        for fd in (*(() if self._timer.has_wakeup else (pipe.fd,)), *self.launchers.filenos()):
            poll.register(fd, select.POLLIN)
        if any(fd == pipe.fd for fd, _ in poll.poll(max(timeout_s, 0) * 1000)):
            pipe.clear()
            self._timer.on_wakeup()
        elif self._timer.has_wakeup:
            pipe.clear()

    def _receive(self) -> None:
        if received := self.launchers.receive():
            self._timer.request(0 if any(map(self._may_let_a_job_start, received)) else REPORT_DELAY_S)
        if self.launchers.needs_cycle:
            self._timer.request(UPKEEP_INTERVAL_S if self._lock_waits.is_stuck else 0)

    def _may_let_a_job_start(self, event: LauncherEvent) -> bool:
        if type(event) is not Ended:
            return type(event) is Returned
        if self.launchers.runs[event.run].kind == Kind.SCHEDULE:
            return self._choice.jobs_wait or bool(self.registry.graph.steps)
        return self._dispatcher.prefetcher.end_needs_cycle(event.run)

    def _cycle(self, mode: EngineMode, audit: bool) -> None:
        """With `audit`, it also looks for what no event reports: other hosts' changes, and runs that are lost."""
        db, began = self.state.db, time.monotonic()
        db.lock_timeout_s = self._lock_waits.timeout_s
        self.scheduler.clock.check(is_failing=bool(self.fault))
        self.events.publish(events.CycleStarting())
        launcher = self.launchers.for_new_runs() if mode.accepts else None
        lapses = self._check_hosts() if audit and db.shared else []
        has_changed_tasks = self._update_catalog(mode)
        if audit:
            self._renew(mode, launcher)
        has_recorded = self._finish(lapses, audit)
        if audit or self._has_endings:
            has_recorded |= self._advance()
        if mode.schedules and (audit or self.state.now() >= self.scheduler.next_due):
            with self._unless_locked("schedule_due"):
                self.scheduler.schedule_due(self.registry, mode)
        has_started = self._claim(mode, launcher, audit, has_recorded)
        if self._choice.held_up:
            self._report_stuck_runs()
        if not audit and self._leases.is_outdated(self._free_places(mode, launcher)):
            self._renew(mode, launcher)

        next_time = self.scheduler.next_due if mode.schedules else math.inf
        self._timer.after_cycle(began, min(next_time, self._dispatcher.next_due if launcher else math.inf), has_started)
        if self._has_endings:
            self._timer.request()
        if not db.can_notify:
            self._timer.request(POLL_INTERVAL_S)
        self._dispatcher.prefetcher.note_cycle(time.monotonic() - began)
        if audit:
            db.upkeep()
            self.events.publish(events.Fault("database lock", self._lock_waits.fault()))
        if audit or has_changed_tasks:
            self._prewarm(mode)

    @contextmanager
    def _unless_locked(self, operation: str, is_needed: bool = False) -> Iterator[None]:
        """A row that someone keeps locked holds up one operation, and the others go on unless it `is_needed`."""
        try:
            yield
        except Locked as error:
            if is_needed:
                raise
            self._lock_waits.note_timeout()
            self._lock_waits.note(operation, [error.table], error.table)
        else:
            self._lock_waits.note(operation, ())

    def _check_hosts(self) -> list[Lapse]:
        with self._unless_locked("hosts"):
            return self._leases.check_others(self.registry, self.scheduler.clock.interrupted_at)
        return []

    def _renew(self, mode: EngineMode, launcher: str | None) -> None:
        if self.state.db.shared:
            with self._unless_locked("lease"):
                self._leases.renew(self.registry, self._free_places(mode, launcher))

    def _free_places(self, mode: EngineMode, launcher: str | None) -> int | None:
        return (self._dispatcher.room if launcher else 0) if mode.schedules else None

    def _update_catalog(self, mode: EngineMode) -> bool:
        """True if this host's tasks were compared anew."""
        difference = None
        with self._unless_locked("catalog", is_needed=bool(self._catalog.offers) and not self.registry.listing):
            self.registry, difference = self._catalog.update(self.registry, mode)
        if not difference:
            return False
        if self.registry.settings != self._resolver.settings:
            self._resolver = Resolver(self.registry.settings, self.wake)
        for old in difference.removed + [old for old, _ in difference.edited]:
            self.launchers.retire(old.spec.name)
            self._resolver.forget(old.spec.name)
        self.events.publish(events.TasksChanged(self.registry, difference))
        return True

    def _finish(self, lapses: list[Lapse], audit: bool) -> bool:
        """True if a run started or ended."""
        has_changes, dispatcher, publish = False, self._dispatcher, self.events.publish
        for recorded in self._finisher.finish(self.registry, lapses, audit):
            has_changes |= bool(recorded.changes or recorded.returned)
            dispatcher.prefetcher.learn(recorded.changes, recorded.returned)
            if self.state.db.shared:
                dispatcher.fairness.note_releases(recorded.changes, self.state.now())
            self._has_endings |= recorded.has_endings
            if recorded.delayed_until:
                dispatcher.expect_delayed(min(recorded.delayed_until))
            if recorded.has_stored_alerts:
                publish(events.AlertsStored())
            for task, output in recorded.output:
                publish(events.OutputStored(task, output))
            publish(events.RunsChanged(recorded.changes))
        return has_changes

    def _advance(self) -> bool:
        """True if a step got a job."""
        self._has_endings, advance = False, Advance(self.state, self.registry, self._backlog)
        with self._unless_locked("advance"):
            has_added = advance.advance()
            self._has_endings = advance.has_more
            for task_skipped in advance.skipped:
                self.events.publish(events.TimeSkipped(*task_skipped))
            return has_added
        return False

    def _claim(self, mode: EngineMode, launcher: str | None, audit: bool, has_recorded: bool) -> bool:
        """True if it claimed a job."""
        launchers, dispatcher = self.launchers, self._dispatcher
        if not (launcher and self._leases.allows_claims):
            self._choice = Choice()
            launchers.recall_all(self.registry)
            launchers.stop_all(claims.stop_requests(self.state.db, self.state.host) if launchers.runs else ())
            if has_recorded and self.state.db.shared:
                self._wakeups.wake_other_engines()  # They can use the places that this one has freed.
            return False
        # Due times before this passed while no runner was up.
        missed_before = (
            0 if mode.is_tick or self._leases.others_are_up else self.scheduler.clock.awake_since - MAX_LAG_MS
        )
        with self._unless_locked("claims"):
            choice, claimed = dispatcher.claim(self.registry, self._resolver, mode, launcher, missed_before, audit)
            has_news = has_recorded or claimed.claims or choice.marks or choice.replaced != self._choice.replaced
            self._choice = choice
            for task in choice.recalled:
                launchers.own.recall(task)
            launchers.launch(claimed.claims, claimed.starts)
            launchers.flush()  # Before the events, since users are waiting for it.
            dispatcher.prefetcher.note_launched([start.follows for start in claimed.starts], launchers.runs)
            for run, cause in claimed.cannot_start.items():
                launchers.fail(run, cause)
            if choice.others_can_act and has_news:
                self._wakeups.wake_other_engines()
            for path in choice.stale_files:
                self.events.publish(events.FileOutdated(path))
            self._has_endings |= any(skipped.pipeline for _, skipped in claimed.skipped)
            for task_skipped in claimed.skipped:
                self.events.publish(events.TimeSkipped(*task_skipped))
            return bool(claimed.claims)
        return False

    def _report_stuck_runs(self) -> None:
        from runner.engine import stuck_runs

        with self._unless_locked("stuck runs"):
            for stuck in stuck_runs.report(self.state, self.registry, self._choice.held_up):
                self.events.publish(stuck)
                self.events.publish(events.AlertsStored())

    def _prewarm(self, mode: EngineMode) -> None:
        if mode.schedules and self.registry.listing:
            coming = self._prewarmer.coming(self.registry, self._resolver, self.scheduler.next_time, not mode.is_tick)
            for at, programs in coming.items():
                self.launchers.own.prepare(programs, None if at is None else at - self.state.db.clock_offset())
