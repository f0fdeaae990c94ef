"""Sees that stored alerts get sent: it takes hold of the targets that are due, and starts a sender for them."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

from runner.notify import targets
from runner.notify.monitor import Monitor, Registry
from runner.notify.targets import LEASE_MS, TERMS, Channel
from runner.store import alerts
from runner.store.alerts import Target
from runner.store.state import State

_SOURCE = "alerting"
_POLL_INTERVAL_S = 5.0  # Seconds between looks for what other processes have stored.
_MIN_INTERVAL_S = 0.05  # However often it is woken.
_DRAIN_TIMEOUT_S = 30.0
_MAX_PROCESSES = 3  # At once, for each channel.
_MAX_TARGETS = 100  # For each sender.

OnFault = Callable[[str, BaseException | str | None], None]


class _DeliveryBatch(NamedTuple):
    holder: str
    targets: list[Target]


class Outbox:
    def __init__(self, state: State, registry: Callable[[], Registry], on_fault: OnFault) -> None:
        self._template, self._registry, self._on_fault = state, registry, on_fault
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._drain_until: float | None = None
        self._state: State | None = None
        self._monitor: Monitor | None = None
        self._under_way: dict[str, _DeliveryBatch] = {}
        self._returned: queue.SimpleQueue[tuple[_DeliveryBatch, str]] = queue.SimpleQueue()
        self._hurried: Counter[str] = Counter()
        self._failing: set[str] = set()

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def drain(self) -> None:
        """Look out once more, send all that waits, and end. It gives up after half a minute."""
        self._drain_until = time.monotonic() + _DRAIN_TIMEOUT_S
        if self._thread.ident is None:
            self.start()
        self.wake()
        self._thread.join(_DRAIN_TIMEOUT_S)

    def stop(self) -> None:
        """A sender that is under way finishes alone, and records what it sent."""
        self._stopping.set()
        self.wake()
        if self._thread.is_alive():
            self._thread.join(0.5)

    def _serve(self) -> None:
        until = None
        while not self._stopping.is_set():
            self._woken.clear()
            began = time.monotonic()
            if until != self._drain_until:
                until, self._monitor = self._drain_until, None
            try:
                pause = self._round(draining=until is not None)
            except Exception as error:
                self._on_fault(_SOURCE, error)
                pause, self._monitor = 2, None
            else:
                self._on_fault(_SOURCE, None)
            if until is not None and (not self._under_way or began > until):
                break
            self._woken.wait(pause)
            if self._drain_until is None:
                self._stopping.wait(began + _MIN_INTERVAL_S - time.monotonic())
        if self._state:
            self._state.db.close()

    def _round(self, draining: bool) -> float:
        """Returns how many seconds may pass until the next."""
        state = self._state = self._state or self._template.reopened()
        state.clock_offset = self._template.clock_offset
        registry = self._registry()
        while not self._returned.empty():
            self._take_report(state, registry, *self._returned.get())
        if self._monitor is None or self._monitor.registry is not registry:
            self._monitor = Monitor(state, registry)
        if not 0 < self._monitor.next_check_at - state.now() < 60_000:
            self._monitor.check()
        due, next_due = self._due(state, draining)
        if due and not self._stopping.is_set():
            with state.db.write(durable=False):
                due, next_due = self._due(state, draining)
                for batch in due:
                    alerts.lease(state.db, batch.targets, batch.holder, state.now() + LEASE_MS)
            for batch in due:
                self._under_way[batch.holder] = batch
                self._hurried.update(target.id for target in batch.targets if draining)
                threading.Thread(target=self._attend, args=(batch, self._start_sender(batch)), daemon=True).start()
        return min(_POLL_INTERVAL_S, (min(next_due, self._monitor.next_check_at) - state.now()) / 1000)

    def _due(self, state: State, draining: bool) -> tuple[list[_DeliveryBatch], float]:
        """The errands to start now, and when to look again."""
        now = state.now()
        ready: dict[str, list[Target]] = {channel: [] for channel in Channel}
        next_due = now + _POLL_INTERVAL_S * 1000
        for target in alerts.targets_with_work(state.db, state.host):
            if draining and target.failures and target.id in self._failing:
                continue  # It is left to the next tick.
            # Further hurried tries take along what overlapping ticks left while the first one held the target.
            hurry = draining and self._hurried[target.id] < 3
            if (at := targets.due_at(target, now, hurry)) > now:
                next_due = min(next_due, at, now + 500 if target.holder else at)
            else:
                ready[target.channel].append(target)
        busy = Counter(batch.targets[0].channel for batch in self._under_way.values())
        return [
            _DeliveryBatch(os.urandom(8).hex(), waiting[start : start + _MAX_TARGETS])
            for channel, waiting in ready.items()
            for start in range(0, len(waiting), _MAX_TARGETS)[: _MAX_PROCESSES - busy[channel]]
        ], next_due

    def _start_sender(self, batch: _DeliveryBatch) -> "subprocess.Popen[str] | OSError":
        """Its orders hold passwords, so they go by a pipe. It has them before `stop` returns."""
        state = self._template
        orders = {"state": (state.folder, state.url, state.project), "holder": batch.holder}
        try:
            sender = subprocess.Popen(
                [sys.executable, "-P", "-m", "runner.notify.delivery"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
            )
            print(json.dumps(orders | {"settings": asdict(self._registry().settings)}), file=sender.stdin, flush=True)
        except OSError as error:
            return error
        return sender

    def _attend(self, batch: _DeliveryBatch, sender: "subprocess.Popen[str] | OSError") -> None:
        said = sender.strerror if isinstance(sender, OSError) else sender.communicate()[0]
        self._returned.put((batch, said or ""))
        self.wake()

    def _take_report(self, state: State, registry: Registry, batch: _DeliveryBatch, said: str) -> None:
        del self._under_way[batch.holder]
        lines = said.splitlines()
        for line in lines:
            if line.startswith('["') and line.endswith("]"):
                source, fault, target_id = json.loads(line)
                self._on_fault(source, fault)
                (self._failing.add if fault else self._failing.discard)(target_id)
        if abandoned := alerts.leased_by(state.db, batch.holder):
            self._failing.update(target.id for target in abandoned)
            with state.db.write(durable=False):
                for target in abandoned:
                    alerts.release(state.db, targets.after_sending(target, 0, True, state.now()))
        cause = lines[-1] if lines and not lines[-1].startswith('["') else "it was killed"
        self._on_fault("alert sender", f"the process that sends alerts failed: {cause}" if abandoned else None)
        for target in batch.targets:
            if target.channel == Channel.NOTIFY and target.id in self._failing:
                _readdress(state, registry, target)


def _readdress(state: State, registry: Registry, dead: Target) -> None:
    """What waits for a URL that has since been corrected goes to the new one.

    With no new one it stays: this may be a command whose environment merely lacks the runner's SCRIPTRUNNER_NOTIFY.
    """
    settings, terms = registry.settings, TERMS[dead.channel]
    if dead.address in settings.notify or any(dead.address in task.spec.notify for task in registry.tasks.values()):
        return
    with state.db.write():
        for alert in alerts.waiting_for(state.db, dead.id, terms.batch):
            task = registry.tasks.get(alert.task)
            if (task or not alert.task) and (audience := targets.notified(task.spec if task else None, settings)):
                alerts.delete(state.db, [alert.id])
                moved = alert._replace(facts=alert.facts | {"audience": [target.id for target in audience]})
                for target in audience:
                    if target.id not in alert.facts["audience"]:
                        alerts.add(state.db, target, [moved], state.now(), terms.keep)
