"""The thread that gets stored alerts sent: it leases the targets that are due, and starts `delivery` for them."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from runner.notify import targets
from runner.notify.channels.table import CHANNELS, Topic
from runner.notify.monitor import Monitor, Registry
from runner.notify.targets import LEASE_MS
from runner.store import alerts
from runner.store.alerts import Target
from runner.store.state import State

_SOURCE = "alerting"
_POLL_INTERVAL_S = 5.0  # Polling finds the alerts that other processes have stored.
_MIN_INTERVAL_S = 0.05  # Between polls, however often the thread is woken.
_DRAIN_TIMEOUT_S = 30.0
_MAX_PROCESSES = 3  # Delivery processes at a time, for each channel.
_MAX_TARGETS = 100  # For each delivery process.

OnFault = Callable[[str, BaseException | str | None], None]


class _Lease(NamedTuple):
    holder: str  # Identifies the delivery process that holds it.
    targets: list[Target]


class Outbox:
    def __init__(self, state: State, registry: Callable[[], Registry], on_fault: OnFault) -> None:
        self._engine_state, self._registry, self._on_fault = state, registry, on_fault
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)
        self._drain_until: float | None = None
        self._state: State | None = None
        self._monitor: Monitor | None = None
        self._running: dict[str, _Lease] = {}
        self._finished: queue.SimpleQueue[tuple[_Lease, str]] = queue.SimpleQueue()
        self._tries_in_drain: Counter[str] = Counter()
        self._failing: set[str] = set()

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def drain(self) -> None:
        """Run the monitor once more, send all waiting alerts, and end. It gives up after `_DRAIN_TIMEOUT_S`."""
        self._drain_until = time.monotonic() + _DRAIN_TIMEOUT_S
        if self._thread.ident is None:
            self.start()
        self.wake()
        self._thread.join(_DRAIN_TIMEOUT_S)

    def stop(self) -> None:
        """A running delivery process is left to finish, and records what it sent."""
        self._stopping.set()
        self.wake()
        if self._thread.is_alive():
            self._thread.join(0.5)

    def _loop(self) -> None:
        until = None
        while not self._stopping.is_set():
            self._woken.clear()
            began = time.monotonic()
            if until != self._drain_until:
                until, self._monitor = self._drain_until, None
            try:
                pause = self._poll(draining=until is not None)
            except Exception as error:
                self._on_fault(_SOURCE, error)
                pause, self._monitor = 2, None
            else:
                self._on_fault(_SOURCE, None)
            if until is not None and (not self._running or began > until):
                break
            self._woken.wait(pause)
            if self._drain_until is None:
                self._stopping.wait(began + _MIN_INTERVAL_S - time.monotonic())
        if self._state:
            self._state.db.close()

    def _poll(self, draining: bool) -> float:
        """Returns how many seconds may pass until the next."""
        state = self._state = self._state or self._engine_state.reopened()
        registry = self._registry()
        while not self._finished.empty():
            self._handle_exit(state, registry, *self._finished.get())
        if self._monitor is None or self._monitor.registry is not registry:
            self._monitor = Monitor(state, registry)
        if not 0 < self._monitor.next_check_at - state.now() < 60_000:
            self._monitor.check()
        due, next_due = self._due(state, draining)
        if due and not self._stopping.is_set():
            with state.db.write(durable=False):
                due, next_due = self._due(state, draining)
                for lease in due:
                    alerts.lease(state.db, lease.targets, lease.holder, state.now() + LEASE_MS)
            for lease in due:
                self._running[lease.holder] = lease
                self._tries_in_drain.update(target.id for target in lease.targets if draining)
                threading.Thread(target=self._wait_for, args=(lease, self._start_delivery(lease)), daemon=True).start()
        return min(_POLL_INTERVAL_S, (min(next_due, self._monitor.next_check_at) - state.now()) / 1000)

    def _due(self, state: State, draining: bool) -> tuple[list[_Lease], float]:
        """The leases to take now, and when to look again."""
        now = state.now()
        ready: dict[str, list[Target]] = {channel: [] for channel in CHANNELS}
        next_due = now + _POLL_INTERVAL_S * 1000
        # A delivery process records a failure before it exits, and `_failing` learns of it only at the exit.
        in_delivery = {target.id for lease in self._running.values() for target in lease.targets}
        for target in alerts.targets_with_work(state.db, state.host):
            if draining and target.failures and (target.id in self._failing or target.id in in_delivery):
                continue  # It has failed during this command. The next one tries again.
            # Overlapping ticks may store more alerts while this one has the lease, so a drain tries more than once.
            hurry = draining and self._tries_in_drain[target.id] < 3
            if (at := targets.due_at(target, now, hurry)) > now:
                next_due = min(next_due, at, now + 500 if target.holder else at)
            else:
                ready[target.channel].append(target)
        busy = Counter(lease.targets[0].channel for lease in self._running.values())
        return [
            _Lease(os.urandom(8).hex(), waiting[start : start + _MAX_TARGETS])
            for channel, waiting in ready.items()
            for start in range(0, len(waiting), _MAX_TARGETS)[: _MAX_PROCESSES - busy[channel]]
        ], next_due

    def _start_delivery(self, lease: _Lease) -> "subprocess.Popen[str] | OSError":
        """The request contains passwords, so it goes through a pipe. It is written before `stop` returns."""
        state = self._engine_state
        location = {"folder": state.folder, "url": state.url, "project": state.project}
        request = {"state": location, "holder": lease.holder, "settings": self._registry().settings._asdict()}
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "runner.notify.delivery"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
            )
            print(json.dumps(request), file=process.stdin, flush=True)
        except OSError as error:
            return error
        return process

    def _wait_for(self, lease: _Lease, process: "subprocess.Popen[str] | OSError") -> None:
        printed = process.strerror if isinstance(process, OSError) else process.communicate()[0]
        self._finished.put((lease, printed or ""))
        self.wake()

    def _handle_exit(self, state: State, registry: Registry, lease: _Lease, printed: str) -> None:
        del self._running[lease.holder]
        lines = printed.splitlines()
        for line in lines:
            if line.startswith('{"source"') and line.endswith("}"):
                report = json.loads(line)
                self._on_fault(report["source"], report["fault"])
                (self._failing.add if report["fault"] else self._failing.discard)(report["target"])
        if abandoned := alerts.leased_by(state.db, lease.holder):
            self._failing.update(target.id for target in abandoned)
            with state.db.write(durable=False):
                for target in abandoned:
                    alerts.release(state.db, targets.after_sending(target, 0, True, state.now()))
        cause = lines[-1] if lines and not lines[-1].startswith('{"source"') else "it was killed"
        self._on_fault("alert sender", f"the process that sends alerts failed: {cause}" if abandoned else None)
        for target in lease.targets:
            if CHANNELS[target.channel].topic is Topic.INCIDENTS and target.id in self._failing:
                _redirect(state, registry, target)


def _redirect(state: State, registry: Registry, dead: Target) -> None:
    """Move the alerts that wait for a failing URL, which is no longer configured, to the URLs that replaced it.

    If there are none, they stay: this may be a command whose environment merely lacks the runner's SCRIPTRUNNER_NOTIFY.
    """
    settings, channel = registry.settings, CHANNELS[dead.channel]
    specs = {0: None} | {id: task.spec for id, task in registry.tasks.items()}
    if any(dead.address in channel.addresses(spec, settings) for spec in specs.values()):
        return
    with state.db.write():
        for alert in alerts.waiting_for(state.db, dead.id, channel.max_waiting):
            if alert.task in specs and (audience := targets.find(channel.topic, specs[alert.task], settings)):
                alerts.delete(state.db, [alert.id])
                moved = alert._replace(facts=alert.facts | {"audience": [target.id for target in audience]})
                for target in audience:
                    if target.id not in alert.facts["audience"]:
                        targets.enqueue(state.db, target, [moved], state.now())
