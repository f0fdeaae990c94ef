"""The engine's loop. It sleeps until something is due or reported, then takes one turn, in one transaction."""

import math
import os
import queue
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from runner.engine import registry
from runner.engine.command.resolver import Resolver
from runner.engine.completion import listeners
from runner.engine.completion.recorder import Recorder
from runner.engine.dispatcher import admission
from runner.engine.dispatcher.dispatcher import Claimed, Dispatcher
from runner.engine.dispatcher.limits import Load
from runner.engine.dispatcher.prefetch import Habits
from runner.engine.events import Observer
from runner.engine.launchers import Launchers
from runner.engine.leases import Leases
from runner.engine.prewarm import Prewarmer
from runner.engine.registry import Difference
from runner.engine.scheduler.scheduler import CLAIM_AHEAD_MS, Scheduler
from runner.launcher.protocol import Ended, Event, Returned
from runner.model.errors import UserError
from runner.model.job import Job, Kind
from runner.model.listing import Listing
from runner.model.run import Status
from runner.model.settings import Settings
from runner.notify import rules
from runner.store import jobs
from runner.store.state import State
from runner.store.wakeup import WakeupPipe

_REST = 0.005  # After a turn that started nothing, a stream of posts gets the database to itself for this long.
_GATHER = 0.02  # News that holds nothing up waits this many seconds for more.


@dataclass
class EngineMode:
    """What an engine does besides recording. Whoever runs it may change that between steps."""

    plans: bool = False
    ticking: bool = False
    takes: Callable[[Job], bool] | None = None
    recheck: Callable[[str], None] = lambda script: None
    before_turn: Callable[[], None] = lambda: None


class Engine:
    def __init__(self, state: State, settings: Settings, observer: Observer, mode: EngineMode, name: str = "") -> None:
        self.state, self.mode, self._observer = state, mode, observer
        self.registry = registry.stored(state, settings)
        self.launchers = Launchers(state)
        self.claimed = Claimed()  # By the latest turn.
        self.fault: Exception | None = None  # Why the latest turn failed.
        self.scheduler = Scheduler(state)
        self._name = name or os.urandom(4).hex()
        self.wakeup_pipe = WakeupPipe(state.folder, self._name)
        if state.db.shared:
            self._name += f"@{state.host}"
        self._programs = Resolver(settings, self.wakeup_pipe.ring)
        self._habits, self._leases = Habits(), Leases(state)
        self._offers: queue.SimpleQueue[tuple[Listing, str]] = queue.SimpleQueue()
        self._listing: tuple[Listing, str] | None = None
        self._events: list[Event] = []
        self._warming = Prewarmer(state)
        self._closed = False
        self._next_due = self._next_job = 0.0
        # These are by the monotonic clock.
        self._next_turn = self._next_chores = self._claim_again = self._rest_until = self._next_audit = 0.0
        state.db.lock_timeout_s = 2
        if state.db.shared:
            threading.Thread(target=self._relay_notifications, daemon=True).start()

    def offer(self, listing: Listing, stamp: str = "") -> None:
        """From any thread."""
        self._offers.put((listing, stamp))
        self.wakeup_pipe.ring()

    def step(self, longest: float = 1.0) -> bool:
        """Wait up to so many seconds for something to do, and do it. True if a turn was taken."""
        try:
            self._wait(longest)
            if time.monotonic() >= self._next_chores:
                self._chores()
            self._receive()
            if time.monotonic() < self._next_turn and (self.fault or self.state.now() < self._next_due):
                return False
            self._turn()
        except Exception as error:
            self.fault, self._next_turn, self._next_audit = error, time.monotonic() + 1, 0
            self._observer.fault("engine", error)
            return False
        finally:
            self.launchers.flush()
        if self.fault:
            self.fault = None
            self._observer.fault("engine", None)
        return True

    @property
    def is_behind(self) -> bool:
        """It has put off claims, for a moment, that it could otherwise make."""
        return self.claimed.pending or self._next_due <= self.state.now() or time.monotonic() < self._claim_again

    def close(self) -> None:
        self._closed = True
        with suppress(UserError):
            self._leases.resign()
        self.launchers.close()
        self.wakeup_pipe.close()

    def _wait(self, longest: float) -> None:
        timeout = min(longest, min(self._next_turn, self._next_chores) - time.monotonic())
        if not self.fault:
            timeout = min(timeout, (self._next_due - self.state.now()) / 1000)
        poll = select.poll()
        for fd in (self.wakeup_pipe.fd, *self.launchers.filenos()):
            poll.register(fd, select.POLLIN)
        if any(fd == self.wakeup_pipe.fd for fd, _ in poll.poll(max(timeout, 0) * 1000)):
            self.wakeup_pipe.clear()
            self._turn_within(max(self._rest_until - time.monotonic(), 0))

    def _turn_within(self, seconds: float) -> None:
        if not self.fault:
            self._next_turn = min(self._next_turn, time.monotonic() + seconds)

    def _receive(self) -> None:
        events = self.launchers.receive()
        if events:
            self._events += events
            self._turn_within(0 if any(map(self._is_awaited, events)) else _GATHER)
        if self.launchers.need_a_turn:
            self._turn_within(0)

    def _is_awaited(self, event: Event) -> bool:
        """Whether something may start because of it."""
        if type(event) not in (Ended, Returned):
            return False
        claim, follower = self.launchers.runs.get(event.run), self.launchers.runs.get(event.run + 1)
        if claim and claim.kind == Kind.SCHEDULE and type(event) is Ended:
            return self.claimed.jobs_wait or bool(self.registry.followers)
        is_mid_chain = claim and follower and claim.task == follower.task and claim.worker == follower.worker
        return not is_mid_chain or event.run % admission.LONGEST_CHAIN == 0

    def _chores(self) -> None:
        """Once a second."""
        self._next_chores = time.monotonic() + 1
        if not self._events:
            self.launchers.release_idle()
        self.launchers.adopt()
        self.state.db.sync()
        if self.state.db.shared:
            self.state.clock_offset = self.state.db.clock_offset()
        if self.scheduler.watch_the_clock(bool(self.fault)):
            self._turn_within(0)
        if self.mode.plans and self.registry.listing and not self.fault:
            hints = self._warming.hints(self.registry, self._programs, self.scheduler.next_clock, not self.mode.ticking)
            for at, programs in hints.items():
                self.launchers.own.prepare(programs, at - self.state.clock_offset)

    def _turn(self) -> None:
        state, mode, began = self.state, self.mode, time.monotonic()
        self.scheduler.watch_the_clock(bool(self.fault))
        mode.before_turn()
        while not self._offers.empty():
            self._listing = self._offers.get()
        self._back_off()
        takes = mode.takes if began >= self._claim_again else None
        launcher = self.launchers.own if takes else None
        # A scheduled time must not start twice even after a power cut. All else reaches the disk within a second.
        durable = self.claimed.clock_jobs_wait or state.now() + 2 * CLAIM_AHEAD_MS >= min(
            self.scheduler.next_clock, self._next_job
        )

        with state.db.write(durable):
            now = state.now()
            current, difference = self._update_roster(now)
            if current.settings != self._programs.settings:
                self._programs = Resolver(current.settings, self.wakeup_pipe.ring)
            recorder = self._record(current, now)
            if mode.plans:
                self.scheduler.plan(current, difference, now, mode.ticking)
            next_job = jobs.release_due(state.db, now) if takes else None
            claimed, load = Claimed(), Load(recorder.claims.values(), state.host)
            if takes and launcher and not launcher.done:
                down_until = 0 if mode.ticking or self._leases.others_are_up else self.scheduler.awake_since
                dispatcher = Dispatcher(state, current, self._programs, self._habits, load, launcher.id, now)
                claimed = dispatcher.claim(takes, down_until)
            free = max(current.settings.max_parallel - load.here, 0) if takes else 0
            self._leases.renew(now, free if mode.plans else None)

        events, self._events, self._listing = self._events, [], None
        self.registry, self.claimed, self._last_turn = current, claimed, now
        self._rest_until = 0 if claimed.claims else began + _REST
        self.scheduler.turn_taken(now, mode.plans)
        self._next_turn, self._next_job = began + 1, next_job or math.inf
        next_clock = self.scheduler.next_clock - CLAIM_AHEAD_MS if mode.plans else math.inf
        self._next_due = min(next_clock, self._next_job, claimed.look_again)
        self._act(events, recorder, difference)

    def _update_roster(self, now: int) -> tuple[registry.Registry, Difference | None]:
        current, offered, difference = self.registry, self._listing, None
        if self.scheduler.was_away and current.listing:
            # The store may have been restored, or other hosts may have forgotten this one: compare afresh.
            offered = offered or (current.listing, "")
            current = registry.stored(self.state, current.settings, replace(current.listing, entries={}))
        if offered:
            current, difference = registry.apply_listing(self.state, current, *offered, now)
        if time.monotonic() >= self._next_audit:
            current = self.scheduler.follow_other_hosts(current, now, self.mode.plans)
        return current, difference

    def _record(self, current: registry.Registry, now: int) -> Recorder:
        recorder, events = Recorder(self.state, current, now), self._events + self.launchers.late_events()
        if time.monotonic() >= self._next_audit:
            self._next_audit = time.monotonic() + 1
            held = recorder.claims.values()
            events += self.launchers.unaccounted(held)
            events += self._leases.expired(held, current.settings.lease, now, self.scheduler.was_away)
        recorder.record(events)
        if recorder.changes:
            listeners.tell(self.state, current, recorder.changes, now)
            recorder.alerted = rules.note_changes(self.state.db, current.settings, recorder.changes, now)
        self._habits.learn(recorder.changes, now)
        return recorder

    def _act(self, events: list[Event], recorder: Recorder, difference: Difference | None) -> None:
        """All that was committed takes effect; the launch comes first, since it is what users wait for."""
        launchers, claimed = self.launchers, self.claimed
        for old in difference.removed + [old for old, _ in difference.edited] if difference else ():
            launchers.retire(old.spec.name)
            self._programs.forget(old.spec.name)
        launchers.runs.update((claim.run, claim) for claim in claimed.claims)
        if claimed.starts:
            launchers.own.launch(claimed.starts)
        for crash in launchers.acknowledge(events):
            self._observer.fault("launcher", f"internal error in the launcher: {crash}")
        for claim in recorder.claims.values():
            if claim.stop:
                launchers.stop(claim.run, claim.stop)
        launchers.flush()

        at = time.time_ns() // 1_000_000
        self._events += [Ended(run, Status.FAILED.value, at, at, message=cause) for run, cause in claimed.failures]
        if self._events:
            self._next_turn = 0
        for script in claimed.stale:
            self.mode.recheck(script)
        if claimed.for_others and (recorder.changes or claimed.starts):
            self.state.wake(self._name)
        if difference:
            self._next_chores = 0  # A new task may be due soon.
            self._observer.tasks_changed(self.registry, difference)
        self._report(recorder)

    def _back_off(self) -> None:
        """While the machine cannot start processes, jobs keep their place and their attempts."""
        shortage = next((event.reason for event in self._events if type(event) is Returned and event.reason), None)
        if shortage:
            self._claim_again = time.monotonic() + 1
            self._observer.fault("launcher", f"cannot start runs: {shortage}")
        elif self._claim_again and time.monotonic() > self._claim_again + 5:
            self._claim_again = 0
            self._observer.fault("launcher", None)

    def _report(self, recorder: Recorder) -> None:
        if recorder.alerted:
            self._observer.alerts_stored()
        for task, output in recorder.output:
            self._observer.run_wrote(task, output)
        for change in recorder.changes:
            self._observer.run_changed(change)
        for task, skipped in self.claimed.skipped:
            self._observer.time_skipped(task, skipped)

    def _relay_notifications(self) -> None:
        while not self._closed:
            with suppress(UserError):
                db = self.state.reopened().db
                for sender in db.notifications():
                    if self._closed:
                        return db.close()
                    if sender not in ("", self._name):
                        self.wakeup_pipe.ring()
            time.sleep(1)
        return None
