"""The short-lived process that sends what waits for the targets that the courier holds for it.

It records in the store what it has sent, so a runner that stops meanwhile neither loses nor repeats anything. Each line
that it prints is for the runner's log: a source, its fault or null, and the target's id.
"""

import json
import os
import queue
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from runner.model.errors import StoreUnavailable
from runner.model.settings import Settings
from runner.model.text import counted
from runner.notify import targets
from runner.notify.channels.sender import (
    TRIES_BEFORE_FALLBACK,
    Outgoing,
    PermanentError,
    SendError,
    deliver,
    explained,
    shown,
)
from runner.notify.targets import DELIVERY_TIMEOUT_S, LEASE_MS, TERMS, Channel
from runner.schedule.durations import format_duration
from runner.store import alerts
from runner.store.alerts import Alert, Target
from runner.store.state import State

_KINDS = 5  # Of alert. Each has a limit of its own.


class Delivery:
    """Each target has a thread, so that none waits for another. Only the main thread uses the database."""

    def __init__(self, state: State, settings: Settings, holder: str) -> None:
        self._state, self._db, self._settings, self._holder = state, state.db, settings, holder
        self._t0 = time.monotonic()
        self._to_record: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._open: dict[str, Target] = {}

    def run(self) -> None:
        with self._db.write(durable=False):
            alerts.forget_idle_targets(self._db, self._state.now())
            self._open = {target.id: target for target in alerts.leased_by(self._db, self._holder)}
            alerts.lease(self._db, self._open.values(), self._holder, self._state.now() + LEASE_MS)
        for target in list(self._open.values()):
            threading.Thread(target=self._post, args=(target, self._letters(target)), daemon=True).start()
        with suppress(queue.Empty):
            while self._open:
                self._record(self._to_record.get(timeout=max(self._t0 + DELIVERY_TIMEOUT_S - 5 - time.monotonic(), 0)))
        for target in list(self._open.values()):
            self._record(partial(self._finish, target, 0, SendError("it does not answer"), []))

    def _letters(self, target: Target) -> list[Outgoing]:
        waiting = self._waiting(target)
        if not waiting:
            return []
        if target.channel == Channel.PING:
            from runner.notify.channels import healthchecks

            return healthchecks.letters(target, waiting, self._state.now())
        if target.channel == Channel.MAIL:
            from runner.notify.channels import mail

            return mail.letters(self._db, target, waiting, self._settings)
        from runner.notify.channels import apprise

        letters = []
        for batch in _batches(waiting):
            message = apprise.compose(target.address, batch, self._settings)
            _report("alert template", f"{message.problems[0]}; the built-in one is used" if message.problems else None)
            letters.append(apprise.letter(target.address, batch, message, self._settings))
        return letters

    def _waiting(self, target: Target) -> list[Alert]:
        """The next batch. It also tells the log while older ones are being dropped."""
        terms = TERMS[target.channel]
        if target.channel == Channel.PING:  # Nothing is lost there: the latest result stands for all before it.
            return alerts.waiting_for(self._db, target.id, terms.batch)
        waiting = alerts.waiting_for(self._db, target.id, terms.keep * _KINDS)
        fault = None
        if max(Counter(alert.kind for alert in waiting).values(), default=0) >= terms.keep:
            most = counted(terms.keep, terms.noun)
            fault = f"{shown(target)} has reached its limit of {most} waiting, so each new one drops the oldest"
        _report(f"backlog of {_named(target)}", fault)
        if target.channel == Channel.MAIL:  # Mails need no order, so one that keeps failing goes last.
            waiting.sort(key=lambda mail: mail.refusals)
        return waiting[: terms.batch]

    def _post(self, target: Target, letters: list[Outgoing]) -> None:
        sent, unsent = 0, []
        failure: Exception | None = None
        for letter in letters:
            if time.monotonic() > self._t0 + DELIVERY_TIMEOUT_S / (3 if sent else 1):
                break  # The next sender takes the rest.
            ids = [alert.id for alert in letter.alerts]
            try:
                deliver(letter)
            except PermanentError as error:
                failure = error
            except Exception as error:
                failure, unsent = error, ids
                break
            sent += 1
            self._to_record.put(partial(alerts.delete, self._db, ids))
        self._to_record.put(partial(self._finish, target, sent, failure, unsent))

    def _record(self, write: Callable[[], None]) -> None:
        """What was sent and is not recorded would be sent again, so it insists for as long as it lives."""
        while True:
            with suppress(StoreUnavailable), self._db.write():
                return write()
            time.sleep(0.5)

    def _finish(self, target: Target, sent: int, failure: Exception | None, unsent: list[int]) -> None:
        now, terms = self._state.now(), TERMS[target.channel]
        fault = explained(failure, target, self._settings) if failure else None
        try_again = failure is not None and not isinstance(failure, PermanentError)
        if try_again and (lost := alerts.expire(self._db, target.id, now - terms.patience)):
            fault = f"{fault}; gave up on {counted(lost, terms.noun)} after {format_duration(terms.patience)}"
        alerts.count_refusal(self._db, unsent)
        alerts.release(self._db, targets.after_sending(target, sent, try_again, now))
        self._open.pop(target.id, None)
        _report(f"delivery to {_named(target)}", fault, target.id)


def _batches(waiting: list[Alert]) -> list[list[Alert]]:
    """Alerts go as one message. If the oldest keep failing they go alone, so that only they may be shortened."""
    most = max(alert.refusals for alert in waiting)
    later = [alert for alert in waiting if alert.refusals < most]
    if most < TRIES_BEFORE_FALLBACK or not later:
        return [waiting]
    return [[alert for alert in waiting if alert.refusals == most], later]


def _named(target: Target) -> str:
    """Several URLs may look alike once they are masked."""
    return f"{shown(target)} (#{target.id[:4]})"


def _report(source: str, fault: str | None, target: str = "") -> None:
    with suppress(OSError):  # The runner may have gone.
        os.write(1, json.dumps([source, fault, target]).encode() + b"\n")


def main() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(DELIVERY_TIMEOUT_S)
    os.nice(5)
    orders = json.loads(sys.stdin.readline())
    if State.exists(orders["state"][0]):
        Delivery(State(*orders["state"]), Settings(**orders["settings"]), orders["holder"]).run()
    os._exit(0)  # A library's thread may hang on a silent server.


if __name__ == "__main__":
    main()
