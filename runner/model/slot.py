"""A slot: one place under one limit. A worker holds its slots from its first claim until its last run has ended."""

from enum import StrEnum
from typing import NamedTuple


class Expiry(StrEnum):
    """When other hosts may free a slot whose host has gone silent. See engine/cluster/leases.py."""

    LEASE = "lease"
    LOCK_LEASE = "lock_lease"  # Its runs must never overlap others, so its launcher has to end them first.
    NEVER = "never"


class Slot(NamedTuple):
    resource: str
    number: int
    # Who holds it:
    task: int
    scope: str
    worker: int
    host: str
    launcher: str
    run: int  # The worker's current run.
    kind: str
    queue: str
    lock: str
    expiry: str = Expiry.LEASE.value
    due_at: int | None = None  # When another host is due to want it: 0 is at any moment, and None is never.
    version: str = ""  # For a loop's worker, the fingerprint of the script that its iteration began with.

    @property
    def key(self) -> tuple[str, int]:
        return self.resource, self.number

    @property
    def is_worker(self) -> bool:
        """Each busy worker has exactly one such slot."""
        return self.resource.startswith("workers:")
