"""The launchers that an engine listens to: its own, and those that other engines left behind."""

import os
import time
from collections.abc import Iterable

from runner.launcher.client import LauncherClient
from runner.launcher.protocol import Ended, Event, Returned
from runner.model.run import Claim, Status
from runner.store import slots
from runner.store.state import State

FOLDER = "launchers"


class Launchers:
    def __init__(self, state: State) -> None:
        self._state = state
        self._folder = state.path(FOLDER)
        LauncherClient.pin_code(self._folder)
        self._links: dict[str, LauncherClient] = {}
        self._own: LauncherClient | None = None
        self.runs: dict[int, Claim] = {}  # Each run whose end has yet to be recorded.
        self._stopped: set[int] = set()
        self._strays: list[tuple[str, Event]] = []

    @property
    def own(self) -> LauncherClient:
        if self._own is None:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            self._own = LauncherClient.start(self._folder)
            self._links[self._own.id] = self._own
        return self._own

    @property
    def any_alive(self) -> bool:
        return bool(self.filenos())

    def started_here(self) -> list[Claim]:
        return [claim for claim in self.runs.values() if self._own and claim.launcher == self._own.id]

    def adopt(self) -> None:
        if not os.path.isdir(self._folder):
            return
        adopted = LauncherClient.adopt(self._folder)
        try:
            held = slots.every(self._state.db) if adopted else []
        except BaseException:
            for link in adopted:
                link.close()
            raise
        for link in adopted:
            self._links[link.id] = link
            theirs = {claim.run: claim for claim in held if claim.launcher == link.id}
            self.runs |= theirs
            link.expect(theirs)
            link.flush()

    def release_idle(self) -> None:
        """Let go of adopted launchers whose runs are all recorded."""
        busy = {claim.launcher for claim in self.runs.values()}
        for link in list(self._links.values()):
            if link is not self._own and link.id not in busy:
                self._links.pop(link.id).close()

    def unaccounted(self, held: Iterable[Claim]) -> list[Event]:
        """The end of each claim on this host that no launcher will ever report on.

        An engine may die, or lose its database, between committing a claim and handing it over. A launcher removes its
        folder only when it has nothing left to tell, so such a claim never started.
        """
        events: list[Event] = []
        for claim in held:
            if claim.host != self._state.host or claim.run in self.runs:
                continue
            ours = self._own is not None and claim.launcher == self._own.id
            if ours or not os.path.exists(os.path.join(self._folder, claim.launcher)):
                started = claim.started_at is not None
                events.append(
                    lost(self._state, claim, "its launcher's files are gone") if started else Returned(claim.run)
                )
        return events

    def filenos(self) -> list[int]:
        return [fd for link in self._links.values() if not link.done and (fd := link.fileno()) is not None]

    def receive(self) -> list[Event]:
        events = []
        for link in self._links.values():
            if link is self._own:
                events += link.receive()
                continue
            for event in link.receive():
                if (claim := self.runs.get(event.run)) and claim.launcher == link.id:
                    events.append(event)
                else:
                    self._strays.append((link.id, event))
        return events

    def late_events(self) -> list[Event]:
        """What adopted launchers say of runs that were not expected of them, where the store confirms them as theirs.

        Such a run was given up for lost, or else its number is from a database that has since been replaced.
        """
        owners = slots.launchers_of(self._state.db, {event.run for _, event in self._strays}) if self._strays else {}
        return [event for launcher, event in self._strays if owners.get(event.run) == launcher]

    @property
    def need_a_turn(self) -> bool:
        return bool(self._strays) or any(link.done for link in self._links.values())

    def acknowledge(self, events: Iterable[Event]) -> list[str]:
        """These, which are all that were received, are committed. Returns each crashed launcher's error."""
        self._strays.clear()
        for event in events:
            if type(event) in (Ended, Returned):
                self.runs.pop(event.run, None)
                self._stopped.discard(event.run)
        crashes = [link.faults for link in self._links.values() if link.done and link.faults]
        for link in list(self._links.values()):
            link.acknowledge()
            if link.done:
                self._links.pop(link.id).close()
                if link is self._own:
                    self._own = None
        return crashes

    def stop(self, run: int, reason: str) -> None:
        if run in self.runs and run not in self._stopped and (link := self._links.get(self.runs[run].launcher)):
            self._stopped.add(run)
            link.stop(run, reason)

    def retire(self, task: str) -> None:
        if self._own:
            self._own.retire(task)

    def flush(self) -> None:
        for link in self._links.values():
            link.flush()

    def close(self) -> None:
        while self._links:
            self._links.popitem()[1].close()


def lost(state: State, claim: Claim, reason: str) -> Ended:
    now = time.time_ns() // 1_000_000
    started_at = now if claim.started_at is None else claim.started_at - state.clock_offset
    return Ended(claim.run, Status.LOST.value, started_at, now, message=reason)
