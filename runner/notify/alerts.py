"""Decides which changes are worth telling someone, and stores those alerts."""

from collections.abc import Sequence

from runner.model.records import Change
from runner.model.settings import Settings
from runner.store.database import Database


def note_changes(db: Database, settings: Settings, changes: Sequence[Change], now: int) -> bool:
    """Call it in the transaction that records the changes. True if there is something to send."""
    return False
