"""Closes an application's SQLite connections before it forks. Each is opened again when it is next used.

A child inherits SQLite's belief that it holds file locks, but not the locks. Once its parent had gone, another process
would take itself for the last one and delete the log, and the child's later commits would be lost.

This is imported before the rest of the store, so it imports none of it.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from runner.store.backends.database import Database

_IN_USE_TIMEOUT_S = 2  # A fork is not held up for longer by a thread that is waiting for the database.
_OPENING_TIMEOUT_S = 5


class ForkGuard:
    """Hold its `lock` while using the connection."""

    def __init__(self, db: Database) -> None:
        self.db, self.lock = db, threading.Lock()
        if not db.shared:
            with _guards_lock:
                _guards.add(self)


_guards: WeakSet[ForkGuard] = WeakSet()
_guards_lock = threading.Condition()
_held: list[ForkGuard] = []
_opening: set[object] = set()


@contextmanager
def opening() -> Iterator[None]:
    """For importing the store, or opening a connection that has no guard yet. A fork waits until that is done.

    Otherwise the child would hang in its own import of any module that another thread had only half imported.
    """
    with _guards_lock:
        _opening.add(token := object())
    try:
        yield
    finally:
        with _guards_lock:
            _opening.discard(token)
            _guards_lock.notify_all()


def _close_all() -> None:
    _guards_lock.acquire()
    _guards_lock.wait_for(lambda: not _opening, _OPENING_TIMEOUT_S)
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
    _opening.clear()
    _guards_lock = threading.Condition()


os.register_at_fork(before=_close_all, after_in_parent=_release_all, after_in_child=_start_afresh)
