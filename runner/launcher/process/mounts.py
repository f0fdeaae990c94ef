"""Keeps the launcher from blocking on a hung network mount, where it could no longer watch or end any run."""

from __future__ import annotations

import _thread
import os
import time
from contextlib import suppress

_TIMEOUT_S = 0.02
_RECHECK_S = 0.1


class MountProbe:
    """Asks a folder's file system for its status, in a thread that can hang in the launcher's place."""

    def __init__(self) -> None:
        self._pending: set[str] = set()
        self._answered_at: dict[str, float] = {}

    def responds(self, folder: str, now: float) -> bool:
        """An error, such as that of a missing folder, is a response too."""
        if folder not in self._pending and now > self._answered_at.get(folder, 0) + _RECHECK_S:
            (answered := _thread.allocate_lock()).acquire()
            self._pending.add(folder)
            try:
                _thread.start_new_thread(self._ask, (folder, answered))
                answered.acquire(timeout=_TIMEOUT_S)
            except RuntimeError:  # No more threads are allowed. Starting the run will report the shortage.
                self._pending.remove(folder)
        return folder not in self._pending

    def _ask(self, folder: str, answered: _thread.LockType) -> None:
        with suppress(OSError, ValueError):
            os.statvfs(folder)  # Unlike stat, it is not answered from a cache.
        self._answered_at[folder] = time.monotonic()
        self._pending.remove(folder)
        answered.release()
