"""Closes an application's SQLite connections before it forks. Each is opened again when it is next used.

A child inherits SQLite's belief that it holds file locks, but not the locks. Once its parent had gone, another process
would take itself for the last one and delete the log, and the child's later commits would be lost.
"""

import os
import threading
from weakref import WeakSet

from runner.store.backends.database import Database

_IN_USE_TIMEOUT_S = 2  # A fork is not held up for longer by a thread that is waiting for the database.


class ForkGuard:
    """Hold its `lock` while using the connection."""

    def __init__(self, db: Database) -> None:
        self.db, self.lock = db, threading.Lock()
        if not db.shared:
            with _guards_lock:
                _guards.add(self)


_guards: WeakSet[ForkGuard] = WeakSet()
_guards_lock = threading.RLock()
_held: list[ForkGuard] = []


def _close_all() -> None:
    _guards_lock.acquire()
    for guard in list(_guards):
        if guard.lock.acquire(timeout=_IN_USE_TIMEOUT_S):
            _held.append(guard)
            guard.db.close()


def _release_all() -> None:
    while _held:
        _held.pop().lock.release()
    _guards_lock.release()


def _start_afresh() -> None:
    """A child opens connections of its own."""
    global _guards_lock
    _guards.clear()
    _held.clear()
    _guards_lock = threading.RLock()


os.register_at_fork(before=_close_all, after_in_parent=_release_all, after_in_child=_start_afresh)
