"""Stores what has changed in the task folder, and follows what other hosts have stored.

This is the only part of a cycle that takes the project's lock.
"""

from typing import NamedTuple

from runner.engine import registry
from runner.engine.cluster.leases import Leases
from runner.engine.mode import EngineMode
from runner.engine.registry import Difference, Registry
from runner.engine.scheduler.scheduler import Scheduler
from runner.model.listing import Listing
from runner.store import hosts, tasks
from runner.store.state import State


class Offer(NamedTuple):
    listing: Listing
    digest: str


class CatalogSync:
    def __init__(self, state: State, scheduler: Scheduler, leases: Leases) -> None:
        self._state, self._scheduler, self._leases = state, scheduler, leases
        self.offers: list[Offer] = []  # Any thread may append one. Only the latest counts.
        self._version = 0  # The stored catalog's, when this host last looked.

    def update(self, old: Registry, mode: EngineMode) -> tuple[Registry, Difference | None]:
        """The difference is None unless the folder's listing was compared with what is stored."""
        db, scheduler, leases, offers = self._state.db, self._scheduler, self._leases, self.offers[:]
        scheduler.clock.was_interrupted |= leases.is_forgotten and mode.schedules
        if not (offers or leases.catalog_version > self._version or (mode.schedules and scheduler.needs_reconciling)):
            return old, None
        with db.write(durable=False):
            now, version = self._state.now(), db.counter(hosts.CATALOG_VERSION)
            new, difference = self._apply(old, offers[-1] if offers else None, now)
            if others_changed := db.shared and version != self._version:
                new = new.with_elsewhere(tasks.only_elsewhere(db, self._state.host))
            if mode.schedules and scheduler.reconcile(new, difference, others_changed, now):
                db.set_counter(hosts.CATALOG_VERSION, version := version + 1)
        self._version = leases.catalog_version = version
        leases.is_forgotten = scheduler.clock.was_interrupted = False
        del self.offers[: len(offers)]
        if mode.schedules:
            scheduler.on_reconciled(now)
        return new, difference

    def _apply(self, old: Registry, offer: Offer | None, now: int) -> tuple[Registry, Difference | None]:
        if self._scheduler.clock.was_interrupted and old.listing:
            # The database may have been restored, or other hosts may have forgotten this one: compare afresh.
            offer = offer or Offer(old.listing, "")
            old = registry.stored(self._state, old.settings, old.listing._replace(entries={}))
        return registry.apply_listing(self._state, old, offer.listing, offer.digest, now) if offer else (old, None)
