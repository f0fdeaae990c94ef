"""How hosts that share a database know each other to be alive.

Each host writes the database's time to its row every second, and its lease lasts one term from then. Its runs are lost
once that lease has stayed expired for another whole term during which the observer could reach the database. So an
outage of the database, in which nobody can renew, costs nobody their runs.
"""

import time
from collections.abc import Iterable

from runner.engine.launchers import lost
from runner.launcher.messages import Event
from runner.model.records import Claim
from runner.store import hosts
from runner.store.state import State


class Leases:
    def __init__(self, state: State) -> None:
        self._state = state
        self._renewed = 0.0
        self._free: int | None = None
        self._expired_since: dict[tuple[str, int], float] = {}
        self.others_are_up = state.db.shared

    def renew(self, now: int, free: int | None) -> None:
        """`free` is how many more runs this host would take, or None if this engine does not speak for it."""
        if self._state.db.shared and (time.monotonic() - self._renewed >= 0.9 or bool(free) != bool(self._free)):
            hosts.renew(self._state.db, self._state.host, now, free)
            self._renewed, self._free = time.monotonic(), free

    def lose_touch(self) -> None:
        self._expired_since.clear()

    def resign(self) -> None:
        if self._state.db.shared and self._free is not None:
            with self._state.db.write():
                hosts.renew(self._state.db, self._state.host, self._state.now(), -1)

    def expired(self, held: Iterable[Claim], term: int, now: int) -> list[Event]:
        """The end of each run whose host is dead. Call it every second."""
        if not self._state.db.shared:
            return []
        moment = time.monotonic()
        if moment - self._renewed > term / 1000 + 1:
            self.lose_touch()  # This host was itself away.
        others = [host for host in hosts.every(self._state.db) if host.id != self._state.host]
        silent = {(host.id, host.seen_at): host for host in others if host.seen_at + term < now}
        self.others_are_up = len(silent) < len(others)
        self._expired_since = {lease: self._expired_since.get(lease, moment) for lease in silent}
        dead = {key[0]: silent[key].name for key, since in self._expired_since.items() if moment - since >= term / 1000}
        return [lost(self._state, c, f"its host {dead[c.host]} stopped answering") for c in held if c.host in dead]
