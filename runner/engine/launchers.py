"""The launchers that an engine listens to: its own, and those that other engines left behind."""

import os
import time
from collections.abc import Iterable, Sequence

from runner.engine.events import Events, Fault
from runner.launcher.client import LauncherClient
from runner.launcher.protocol import Ended, LauncherEvent, Returned, Start
from runner.model.run import Claim, Status
from runner.store import slots
from runner.store.state import LAUNCHERS_FOLDER, State

SHORTAGE_BACKOFF_S = 1
SHORTAGE_OVER_AFTER_S = 5


class Launchers:
    def __init__(self, state: State, events: Events) -> None:
        self._state, self._events = state, events
        self._folder = state.path(LAUNCHERS_FOLDER)
        LauncherClient.pin_code(self._folder)
        self._clients: dict[str, LauncherClient] = {}
        self._own: LauncherClient | None = None
        self.runs: dict[int, Claim] = {}  # Each run whose end has yet to be recorded.
        self._stopped: set[int] = set()
        self._received: list[LauncherEvent] = []  # Since the last commit.
        self._unexpected: list[tuple[str, LauncherEvent]] = []  # Likewise, with the launcher: about runs not in `runs`.
        self._retry_at = 0.0  # Set while the machine is short of processes, descriptors or disk.

    @property
    def own(self) -> LauncherClient:
        """It is started on first use."""
        if self._own is None:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            self._own = LauncherClient.start(self._folder)
            self._clients[self._own.id] = self._own
        return self._own

    def for_new_runs(self) -> str | None:
        """The id of our own launcher. None while it cannot start runs; jobs then keep their place and attempts."""
        if self._retry_at and time.monotonic() > self._retry_at + SHORTAGE_OVER_AFTER_S:
            self._retry_at = 0
            self._events.publish(Fault("launcher", None))
        return None if self.is_backing_off or self.own.done else self.own.id

    @property
    def is_backing_off(self) -> bool:
        return time.monotonic() < self._retry_at

    @property
    def has_own_runs(self) -> bool:
        return any(self._own and claim.launcher == self._own.id for claim in self.runs.values())

    def launch(self, claims: Iterable[Claim], starts: Sequence[Start]) -> None:
        self.runs.update((claim.run, claim) for claim in claims)
        if starts:
            self.own.launch(starts)

    def fail(self, run: int, cause: str) -> None:
        """End a run that could not be handed to a launcher."""
        now = time.time_ns() // 1_000_000
        self._received.append(Ended(run, Status.FAILED.value, now, now, message=cause))

    def adopt(self) -> None:
        if not os.path.isdir(self._folder):
            return
        adopted = LauncherClient.adopt(self._folder)
        try:
            claims = slots.every(self._state.db) if adopted else []
        except BaseException:
            for client in adopted:
                client.close()
            raise
        for client in adopted:
            self._clients[client.id] = client
            theirs = {claim.run: claim for claim in claims if claim.launcher == client.id}
            self.runs |= theirs
            client.expect(theirs)
            client.flush()

    def release_idle(self) -> None:
        """Let go of adopted launchers whose runs and output are all recorded."""
        busy = {claim.launcher for claim in self.runs.values()} | {launcher for launcher, _ in self._unexpected}
        for client in list(self._clients.values()):
            if client is not self._own and client.id not in busy:
                self._clients.pop(client.id).close()

    def unaccounted(self, claims: Iterable[Claim]) -> list[LauncherEvent]:
        """A last event for each claim on this host that no launcher will ever report on.

        An engine may die, or lose its database, between committing a claim and handing it over. A launcher removes its
        folder only when it has nothing left to report, so such a claim never started.
        """
        events: list[LauncherEvent] = []
        for claim in claims:
            if claim.host != self._state.host or claim.run in self.runs:
                continue
            is_ours = self._own is not None and claim.launcher == self._own.id
            if is_ours or not os.path.exists(os.path.join(self._folder, claim.launcher)):
                if claim.started_at is None:
                    events.append(Returned(claim.run))
                else:
                    events.append(lost(self._state, claim, "its launcher's files are gone"))
        return events

    def filenos(self) -> list[int]:
        """Those of the launchers that are alive."""
        return [fd for client in self._clients.values() if not client.done and (fd := client.fileno()) is not None]

    def receive(self) -> list[LauncherEvent]:
        """Returns the new events about known runs. All are kept for `unrecorded`."""
        events = []
        for client in self._clients.values():
            for event in client.receive():
                if client is self._own or ((claim := self.runs.get(event.run)) and claim.launcher == client.id):
                    events.append(event)
                else:
                    self._unexpected.append((client.id, event))
        self._received += events
        self._note_shortages(events)
        return events

    def _note_shortages(self, events: list[LauncherEvent]) -> None:
        for event in events:
            if type(event) is Returned and event.reason:
                self._retry_at = time.monotonic() + SHORTAGE_BACKOFF_S
                self._events.publish(Fault("launcher", f"cannot start runs: {event.reason}"))
            elif self._retry_at and type(event) is Ended:
                self._retry_at = min(self._retry_at, time.monotonic())  # That run has freed what it held.

    def unrecorded(self) -> list[LauncherEvent]:
        """The events since the last commit.

        An unexpected one counts only if the database confirms that the run is its launcher's. It may be late output or
        the outcome of a run that was given up as lost; but its number may also be from a database that was replaced.
        """
        runs = {event.run for _, event in self._unexpected}
        owners = slots.launchers_of(self._state.db, runs) if runs else {}
        return self._received + [event for launcher, event in self._unexpected if owners.get(event.run) == launcher]

    @property
    def needs_cycle(self) -> bool:
        return bool(self._unexpected) or any(client.done for client in self._clients.values())

    def acknowledge(self) -> None:
        """All that `unrecorded` gave is committed, so the launchers may forget it."""
        for event in self._received:
            if type(event) in (Ended, Returned):
                self.runs.pop(event.run, None)
                self._stopped.discard(event.run)
        self._received, self._unexpected = [], []
        for client in list(self._clients.values()):
            client.acknowledge()
            if client.done:
                self._clients.pop(client.id).close()
                if client is self._own:
                    self._own = None
                if client.faults:
                    self._events.publish(Fault("launcher", f"internal error in the launcher: {client.faults}"))

    def stop(self, run: int, reason: str) -> None:
        if run in self.runs and run not in self._stopped and (client := self._clients.get(self.runs[run].launcher)):
            self._stopped.add(run)
            client.stop(run, reason)

    def retire(self, task: str) -> None:
        """The task has changed or gone: end the processes that were kept for it."""
        if self._own:
            self._own.retire(task)

    def flush(self) -> None:
        for client in self._clients.values():
            client.flush()

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()


def lost(state: State, claim: Claim, reason: str) -> Ended:
    now = time.time_ns() // 1_000_000
    started_at = now if claim.started_at is None else claim.started_at - state.clock_offset
    return Ended(claim.run, Status.LOST.value, started_at, now, message=reason)
