"""How hosts that share a database know each other to be alive, and what becomes of the runs of one that is not.

Each host writes the database's time to its row every second, which renews its lease. Once that has expired, the other
hosts add up its silence, leaving out any time when the database was down.

- After twice the `lease`, its claims lapse, and their jobs go on elsewhere. The runs themselves may still be going.
- That will not do for a run that `@lock`, `@overlap` or a key keeps apart from others. Its launcher has a deadline, at
  which it ends the run: `lock_lease` after the last renewal, or when another host is due to want its place, if that is
  later. The other hosts work out the same deadline from the database, and wait for a margin beyond it.

So the launcher's deadline must never be later than the stored one. It is brought forward before the commit, and put
back only after it.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from runner.engine.cluster.rivals import Rivals, expiry_of
from runner.engine.events import Events, PlaceKept
from runner.engine.launchers import Launchers
from runner.engine.registry import Registry
from runner.model.run import Claim
from runner.model.slot import Expiry, Slot
from runner.store import hosts
from runner.store.dispatch import slots
from runner.store.dispatch.workers import WorkerKey
from runner.store.hosts import Lease
from runner.store.records import claims
from runner.store.state import State

MIN_MARGIN_MS = 7000  # KILL follows TERM after 5 seconds.
MIN_RENEWAL_INTERVAL_S = 0.1


class Lapse(NamedTuple):
    claim: Claim
    reason: str


class Leases:
    def __init__(self, state: State, launchers: Launchers, events: Events) -> None:
        self._state, self._db, self._launchers, self._events = state, state.db, launchers, events
        self._reported: set[int] = set()  # The runs that keep their places although their hosts are silent.
        self.rivals = Rivals(state)
        self.silent_hosts: frozenset[str] = frozenset()  # Those whose lease has expired.
        self.others_are_up = state.db.shared
        self.position = 0.0  # This host's among those with a runner up, from 0 to below 1.
        self.is_forgotten = False
        self.catalog_version = 0
        self._renewed_at = -math.inf
        self._lock_term = 0  # As it is stored.
        self._checked: Lease | None = None  # This host's own, from `check_others` until the next renewal.
        self._free: int | None = None  # As it is stored. None if this engine is not its host's runner.
        self._due_times: dict[Slot, int | None] = {}  # For the workers of our launchers whose runs are kept apart.

    def check_others(self, registry: Registry, interrupted_at: int) -> list[Lapse]:
        """Call it every second, and `renew` after it. Returns the claims that lapse."""
        db, host, now = self._db, self._state.host, self._state.now()
        with db.transaction():
            hosts.count_silence(db, host, now, since=max(interrupted_at, db.up_since()))
            found, taken = hosts.leases(db), slots.every(db)
            at_risk, given_up = claims.of_silent_hosts(db, host), claims.lapsed_on(db, host)
            version = db.values("SELECT value FROM counters WHERE name = ?", (hosts.CATALOG_VERSION,))
        leases, workers = {lease.host: lease for lease in found}, [slot for slot in taken if slot.is_worker]
        self._checked = own = leases.pop(host, None)
        self.is_forgotten, self.catalog_version = bool(own and own.is_forgotten), next(version)
        self.silent_hosts = frozenset(id for id, lease in leases.items() if lease.seen_at + lease.term < now)
        self.others_are_up = len(self.silent_hosts) < len(leases)
        runners = [id for id, lease in leases.items() if lease.free >= 0 and id not in self.silent_hosts]
        self.position = sum(id < host for id in runners) / (len(runners) + 1)
        ours = [s for s in workers if s.expiry == Expiry.LOCK_LEASE and self._launchers.is_attached(s.launcher)]
        self.rivals.refresh(registry, leases.values(), self.catalog_version, ours)
        self._due_times = {slot: self.rivals.due_at(slot) for slot in ours}
        self._take_back(registry, [run for run in given_up if run in self._launchers.runs])
        self._report_kept_places([slot for slot in workers if slot.host in leases], leases)
        return list(_lapses(at_risk, leases, {WorkerKey.of(slot): slot for slot in workers}))

    def _report_kept_places(self, workers: list[Slot], leases: Mapping[str, Lease]) -> None:
        """Nothing but their hosts' return, or someone's word, will free these."""
        reported, self._reported = self._reported, set()
        for slot in workers:
            lease = leases[slot.host]
            if lease.silence >= lease.lock_term and lapses_after(lease, slot) == math.inf:
                self._reported.add(slot.run)
                if slot.run not in reported:
                    self._events.publish(PlaceKept(slot.run, lease.name))

    def _take_back(self, registry: Registry, runs: list[int]) -> None:
        """These runs were given up as lost while this host was silent, but their launcher has reported no end."""
        if not runs:
            return
        for claim in map(self._launchers.runs.__getitem__, runs):
            task = registry.tasks.get(claim.task)
            if task and expiry_of(task.spec, claim.kind, claim.key) is Expiry.LOCK_LEASE:
                self._launchers.stop(claim.run, "its place was given to another host")
        with self._db.transaction():
            claims.revive(self._db, runs)

    def renew(self, registry: Registry, free: int | None) -> None:
        """`free` is how many more runs this host would take, or None if this engine is not its runner."""
        settings, checked, due_times = registry.settings, self._checked, self._due_times
        self._checked, self._due_times = None, {}
        lock_term = max(settings.lock_lease, 2 * settings.lease)
        if self._lock_term and not checked:
            lock_term = self._lock_term  # It changes only together with the deadlines.
        if free is None and self._free is not None:
            free = 0  # It is shutting down.
        began, now = time.monotonic(), self._state.now()
        # The commit may succeed without our hearing of it.
        earlier = {
            slot: due
            for slot, due in due_times.items()
            if checked and _ends(now + lock_term, due) < _ends(checked.seen_at + checked.lock_term, slot.due_at)
        }
        self._set_deadlines(earlier, began + lock_term / 1000)
        with self._db.transaction():
            hosts.renew(self._db, self._state.host, now, free, settings.lease, lock_term)
            slots.set_due_times(self._db, {slot: due for slot, due in due_times.items() if due != slot.due_at})
        self._renewed_at, self._lock_term, self._free = began, lock_term, free
        self._set_deadlines(due_times, self._expires_at)

    def is_outdated(self, free: int | None) -> bool:
        """Whether this host has filled up, or has room again, since it last said."""
        return bool(free) != bool(self._free) and time.monotonic() > self._renewed_at + MIN_RENEWAL_INTERVAL_S

    @property
    def _expires_at(self) -> float:
        """When `lock_lease` has passed since the last renewal, on the monotonic clock."""
        return self._renewed_at + self._lock_term / 1000

    @property
    def allows_claims(self) -> bool:
        return not self._db.shared or time.monotonic() < self._expires_at

    def deadline(self, due_at: int | None) -> float:
        """For the launcher: a time on the monotonic clock, or 0 for none."""
        return self._deadline(due_at, self._expires_at)

    def _deadline(self, due_at: int | None, expires_at: float) -> float:
        return 0 if due_at is None else max(expires_at, time.monotonic() + (due_at - self._state.now()) / 1000)

    def _set_deadlines(self, due_times: Mapping[Slot, int | None], expires_at: float) -> None:
        if deadlines := {WorkerKey.of(slot): self._deadline(due, expires_at) for slot, due in due_times.items()}:
            self._launchers.set_deadlines(deadlines)

    def resign(self, registry: Registry) -> None:
        if self._free is not None:
            self._checked, self._due_times = None, {}
            self.renew(registry, -1)


def _ends(expires_at: int, due_at: int | None) -> float:
    """A run's deadline, by the database's clock."""
    return math.inf if due_at is None else max(expires_at, due_at)


def lapses_after(lease: Lease, slot: Slot | None) -> float:
    """After how much of its host's silence a worker's claims lapse, in milliseconds."""
    if slot is None or slot.expiry == Expiry.LEASE:
        return 2 * lease.term
    if slot.due_at is None:
        return math.inf
    return max(lease.lock_term, slot.due_at - lease.seen_at) + max(lease.lock_term // 5, MIN_MARGIN_MS)


def _lapses(found: Iterable[Claim], leases: Mapping[str, Lease], workers: Mapping[WorkerKey, Slot]) -> Iterator[Lapse]:
    for claim in sorted(found):
        lease, slot = leases[claim.host], workers.get(WorkerKey.of(claim))
        if lease.silence >= lapses_after(lease, slot if slot and slot.launcher == claim.launcher else None):
            yield Lapse(claim, f"its host {lease.name} stopped answering")
