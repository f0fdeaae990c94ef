"""How hosts that share a database know each other to be alive.

Each host writes the database's time to its row every second, which renews its lease for one term. The first host to
find a lease expired stores when it did. If the lease is still expired a term after that, the host's runs are lost.
Nobody can renew during a database outage, so an engine that comes back from one clears those stored times.
"""

import time
from collections.abc import Iterable

from runner.engine.launchers import lost
from runner.launcher.protocol import LauncherEvent
from runner.model.run import Claim
from runner.store import hosts
from runner.store.state import State


class Leases:
    def __init__(self, state: State) -> None:
        self._state = state
        self._renewed = 0.0
        self._has_room = self._is_runner = False
        self.others_are_up = state.db.shared

    def renew(self, now: int, free: int | None) -> None:
        """`free` is how many more runs this host would take, or None if this engine is not its runner."""
        if free is None and self._is_runner:
            free = 0  # It is shutting down.
        if self._state.db.shared and (time.monotonic() - self._renewed >= 0.9 or bool(free) != self._has_room):
            hosts.renew(self._state.db, self._state.host, now, free)
            self._renewed, self._has_room, self._is_runner = time.monotonic(), bool(free), free is not None

    def resign(self) -> None:
        if self._is_runner:
            with self._state.db.write():
                hosts.renew(self._state.db, self._state.host, self._state.now(), -1)

    def expired(self, claims: Iterable[Claim], term: int, now: int, was_interrupted: bool) -> list[LauncherEvent]:
        """A last event for each run whose host is dead. Call it every second."""
        db = self._state.db
        if not db.shared:
            return []
        if was_interrupted:
            hosts.forget_expiries(db)
        others = [host for host in hosts.every(db) if host.id != self._state.host]
        silent = [host for host in others if host.seen_at + term < now]
        self.others_are_up = len(silent) < len(others)
        hosts.note_expiry(db, [host.id for host in silent if host.expired_at is None], now)
        dead = {host.id: host.name for host in silent if host.expired_at is not None and host.expired_at + term <= now}
        return [lost(self._state, c, f"its host {dead[c.host]} stopped answering") for c in claims if c.host in dead]
