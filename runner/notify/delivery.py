"""The short-lived process that sends the waiting alerts of the targets that the outbox has leased to it.

It records in the store what it has sent, so nothing is lost or repeated if the runner stops meanwhile. It prints its
faults as lines of JSON, which the outbox passes on to the runner's log.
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
from runner.notify.channels.errors import TRIES_BEFORE_FALLBACK, ContentRefused, PermanentError, SendError
from runner.notify.channels.sender import Outgoing, Sender, sender_class
from runner.notify.channels.table import CHANNELS
from runner.notify.targets import DELIVERY_TIMEOUT_S, GIVE_UP_AFTER_MS, LEASE_MS
from runner.schedule.durations import format_duration
from runner.store import alerts
from runner.store.state import State

_ALERT_KINDS = 6  # `max_waiting` applies to each kind.


class Delivery:
    """Each target has a thread, so that none waits for another. Only the main thread uses the database."""

    def __init__(self, state: State, settings: Settings, holder: str) -> None:
        self._state, self._db, self._settings, self._holder = state, state.db, settings, holder
        self._started = time.monotonic()
        self._writes: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._unfinished: list[Sender] = []

    def run(self) -> None:
        with self._db.write(durable=False):
            alerts.forget_idle_targets(self._db, self._state.now())
            leased = alerts.leased_by(self._db, self._holder)
            alerts.lease(self._db, leased, self._holder, self._state.now() + LEASE_MS)
        self._unfinished = [sender_class(target.channel)(target, self._settings) for target in leased]
        for sender in self._unfinished:
            threading.Thread(target=self._send_all, args=(sender, self._prepare(sender)), daemon=True).start()
        deadline = self._started + DELIVERY_TIMEOUT_S - 5  # This leaves time to record the timeouts.
        with suppress(queue.Empty):
            while self._unfinished:
                self._record(self._writes.get(timeout=max(deadline - time.monotonic(), 0)))
        for sender in self._unfinished:
            self._record(partial(self._finish, sender, 0, SendError("it does not answer"), []))

    def _prepare(self, sender: Sender) -> list[Outgoing]:
        channel = CHANNELS[sender.target.channel]
        waiting = alerts.waiting_for(self._db, sender.target.id, channel.max_waiting * _ALERT_KINDS)
        if sender.warns_of_backlog:
            is_full = any(count >= channel.max_waiting for count in Counter(alert.kind for alert in waiting).values())
            limit = counted(channel.max_waiting, channel.noun)
            fault = (
                f"{sender.shown_address()} has reached its limit of {limit} waiting, so each new one drops the oldest"
            )
            _report(f"backlog of {_name(sender)}", fault if is_full else None)
        messages = sender.prepare(self._db, waiting, self._state.now()) if waiting else []
        for source, fault_or_none in sender.faults.items():
            _report(source, fault_or_none)
        return messages

    def _send_all(self, sender: Sender, messages: list[Outgoing]) -> None:
        sent, unsent = 0, []
        failure: Exception | None = None
        for message in messages:
            if time.monotonic() > self._started + DELIVERY_TIMEOUT_S / (3 if sent else 1):
                break  # There may not be time for another message. The next process sends the rest.
            ids = [alert.id for alert in message.alerts]
            try:
                _send_or_fall_back(message)
            except PermanentError as error:
                failure = error
            except Exception as error:
                failure, unsent = error, ids
                break
            sent += 1
            self._writes.put(partial(alerts.delete, self._db, ids))
        self._writes.put(partial(self._finish, sender, sent, failure, unsent))

    def _record(self, write: Callable[[], None]) -> None:
        """Retries until the process is ended, since a message that is not recorded as sent would be sent again."""
        while True:
            with suppress(StoreUnavailable), self._db.write():
                return write()
            time.sleep(0.5)

    def _finish(self, sender: Sender, sent: int, failure: Exception | None, unsent: list[int]) -> None:
        now, target = self._state.now(), sender.target
        fault = sender.explain(failure) if failure else None
        try_again = failure is not None and not isinstance(failure, PermanentError)
        if try_again and (lost := alerts.expire(self._db, target.id, now - GIVE_UP_AFTER_MS)):
            noun = CHANNELS[target.channel].noun
            fault = f"{fault}; gave up on {counted(lost, noun)} after {format_duration(GIVE_UP_AFTER_MS)}"
        alerts.count_refusal(self._db, unsent)
        alerts.release(self._db, targets.after_sending(target, sent, try_again, now))
        self._unfinished = [other for other in self._unfinished if other is not sender]
        _report(f"delivery to {_name(sender)}", fault, target.id)


def _send_or_fall_back(message: Outgoing) -> None:
    """A message that the server will never take would hold up all later ones, so a shorter version replaces it."""
    try:
        message.send()
    except ContentRefused as why:
        if why.is_certain or max(alert.refusals for alert in message.alerts) >= TRIES_BEFORE_FALLBACK:
            for send in message.fallbacks:
                with suppress(ContentRefused):
                    send()
                    raise PermanentError(f"it took a shortened message, after refusing the whole one: {why}") from None
        raise


def _name(sender: Sender) -> str:
    """It includes part of the id, since several URLs may look alike once they are masked."""
    return f"{sender.shown_address()} (#{sender.target.id[:4]})"


def _report(source: str, fault: str | None, target: str = "") -> None:
    """A fault of None clears the source's last one."""
    with suppress(OSError):  # The runner may have stopped.
        os.write(1, json.dumps({"source": source, "fault": fault, "target": target}).encode() + b"\n")


def main() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(DELIVERY_TIMEOUT_S)
    os.nice(5)
    request = json.loads(sys.stdin.readline())
    if State.exists(request["state"]["folder"]):
        Delivery(State(**request["state"]), Settings(**request["settings"]), request["holder"]).run()
    os._exit(0)  # Do not wait for a library's thread that hangs on a silent server.


if __name__ == "__main__":
    main()
