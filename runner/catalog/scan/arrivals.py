"""Decides when a file that is arriving in an inbox has been completely written."""

import os
import time
from collections.abc import Collection

from runner.catalog.scan.file_identity import stamp_of
from runner.catalog.scan.open_files import is_open_for_writing

SETTLE_S = 1.0  # Even a closed file must be left alone for this long, since some programs create it and open it again.
QUIET_S = 10.0  # The same, where nothing tells whether it is still open.
OPEN_TIMEOUT_S = 3600.0  # The same, where only a file event says that it is open. A new hard link is never closed.


class Arrivals:
    """`note_event` may be called from another thread."""

    def __init__(self) -> None:
        self._is_open: dict[str, bool] = {}  # By the latest file event that told.
        self._unchanged: dict[str, tuple[tuple[int, ...], float]] = {}  # Each file's stamp, and when it was first seen.
        self.start_look()

    def start_look(self) -> None:
        """Call it before listing the files. All are judged as of this moment, so that none overtakes an older one."""
        self._wall_time, self._monotonic_time = time.time(), time.monotonic()
        self._noted_before = list(self._is_open)

    def note_event(self, path: str | None, is_open: bool | None) -> None:
        if path is None:
            self._is_open.clear()
        elif is_open is not None:
            self._is_open[path] = is_open

    def seconds_left(self, path: str, status: os.stat_result) -> float | None:
        """0 if the file is complete. Otherwise how much longer it must stay as it is, or None while it is open."""
        stamp = stamp_of(status)
        if self._unchanged.get(path, (None,))[0] != stamp:
            self._unchanged[path] = stamp, time.monotonic()
        watched = self._monotonic_time - self._unchanged[path][1]  # For a file server whose clock is ahead.
        age = max(self._wall_time - status.st_ctime, watched)
        if age < SETTLE_S:
            return SETTLE_S - age
        is_open = is_open_for_writing(path)
        if is_open is None and age < OPEN_TIMEOUT_S:
            is_open = self._is_open.get(path)
        if is_open is None:
            return max(QUIET_S - age, 0)
        return None if is_open else 0

    def end_look(self, waiting: Collection[str]) -> None:
        """Drops what is known of the files that are done with, or that no pattern matches."""
        self._unchanged = {path: seen for path, seen in self._unchanged.items() if path in waiting}
        for path in self._noted_before:
            if path not in waiting and not (self._is_open.get(path) and os.path.lexists(path)):
                self._is_open.pop(path, None)
