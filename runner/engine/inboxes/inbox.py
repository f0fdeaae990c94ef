"""Looks at one task's inbox, again and again. File events only say that it is time for another look."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from runner.catalog.scan.arrivals import SETTLE_S, Arrivals
from runner.catalog.scan.file_identity import stamp_of, version_of
from runner.catalog.scan.file_patterns import Matches
from runner.catalog.scan.fs_events import FolderEvents
from runner.config.files import status_of
from runner.engine.inboxes import intake
from runner.engine.inboxes.shared_state import SharedState
from runner.model.seen_file import FileVersion
from runner.model.task import Task
from runner.store import seen_files
from runner.store.state import State

FILES_PER_TRANSACTION = 500
MIN_PAUSE_S = 0.1
POLL_INTERVAL_S = 2.0  # Network file systems send no events, and neither does a mount that comes back.
# In a large inbox the pauses grow, so that listing it takes at most these shares of a processor.
BUSY_SHARE, IDLE_SHARE = 0.1, 0.01

P = ParamSpec("P")
T = TypeVar("T")


class Inbox:
    """It has a thread of its own, so that a mount that hangs holds up nothing else."""

    def __init__(self, task: Task, shared: SharedState, report: Callable[[Exception | str | None], None]) -> None:
        self.task = task
        self.has_caught_up = False  # The files that were there at its start are taken, unless they are being written.
        self.busy_since: float | None = None  # Since when it has waited for the file system.
        self._shared, self._report = shared, report
        self._arrivals, self._events = Arrivals(), FolderEvents(self._on_event)
        self._taken: dict[str, tuple[int, ...]] | None = None  # By key, the stamps of the taken files that are there.
        self._changed, self._stopping = threading.Event(), threading.Event()
        self._listing_cost_s = 0.0
        self._started_at = time.time()
        self.thread = threading.Thread(target=self._run, name=f"inbox of {task.spec.name}", daemon=True)

    def stop(self) -> None:
        self._stopping.set()
        self._changed.set()

    def _on_event(self, path: str | None, is_open: bool | None) -> None:
        self._arrivals.note_event(path, is_open)
        self._changed.set()

    def _note_progress(self) -> None:
        self.busy_since = time.monotonic()

    def _in_store(self, work: Callable[Concatenate[State, P], T], *args: P.args, **options: P.kwargs) -> T:
        self.busy_since = None  # The database has timeouts of its own.
        result = self._shared.call(work, *args, **options)
        self._note_progress()
        return result

    def _run(self) -> None:
        while not self._stopping.is_set():
            next_look = self._try_to_look()
            self._stopping.wait(max(MIN_PAUSE_S, self._listing_cost_s / BUSY_SHARE))
            self._changed.wait(next_look - time.monotonic())
            self._changed.clear()
        self._try_to_look()  # For the files that the last runs moved away, in case they are back by the next start.
        self._events.close()

    def _try_to_look(self) -> float:
        """Returns when to look again, even if there is no event."""
        self._note_progress()
        waits = []
        try:
            waits = self._look()
        except Exception as error:
            self._report(error)
            self.has_caught_up = True
        self.busy_since = None
        return min([time.monotonic() + max(POLL_INTERVAL_S, self._listing_cost_s / IDLE_SHARE), *waits])

    def _look(self) -> list[float]:
        """Returns when each file that is not complete yet may be."""
        if self._taken is None:
            known = self._in_store(lambda state: seen_files.present(state.db, self.task.id, state.host))
            self._taken = {file.key: file.version.stamp for file in known}
        taken, began = self._taken, time.thread_time()
        self._arrivals.start_look()
        matches = Matches(self.task.spec.on_file, self._note_progress)
        paths = {intake.key_of(path): path for path in matches.files}
        new = {path: status for key, path in paths.items() if taken.get(key) != stamp_of(status := matches.files[path])}
        self._listing_cost_s = time.thread_time() - began
        for keys in _batches(list(taken.keys() - paths.keys())):
            self._in_store(intake.note_gone, self.task, keys)
            for key in keys:
                del taken[key]
        if self._stopping.is_set():
            return []
        if self._events.watch(matches.folders):
            self._changed.set()  # Files may have come into a new folder before its watch.
        waiting = self._take_complete(new, taken)
        self._arrivals.end_look(waiting)
        self._in_store(intake.take_over, self.task)
        self._report(f"{self.task.spec.name}: {matches.problems[0]}" if matches.problems else None)
        self.has_caught_up |= not any(at and new[path].st_ctime <= self._started_at for path, at in waiting.items())
        return [at or time.monotonic() + SETTLE_S for at in waiting.values()]

    def _take_complete(
        self, new: dict[str, os.stat_result], taken: dict[str, tuple[int, ...]]
    ) -> dict[str, float | None]:
        """In the order of their arrival. Returns when each of the others may be complete, or None while it is open."""
        waiting: dict[str, float | None] = {}
        for paths in _batches(sorted(new, key=lambda path: (new[path].st_ctime_ns, path))):
            complete: dict[str, FileVersion] = {}
            for path in paths:
                self._note_progress()
                if (left := self._arrivals.seconds_left(path, new[path])) != 0:
                    waiting[path] = left and time.monotonic() + left
                elif version := _version_if_unchanged(path, new[path]):
                    complete[path] = version
                else:
                    waiting[path] = None
            if complete:
                self._in_store(intake.take, self.task, complete)
                taken.update((intake.key_of(path), version.stamp) for path, version in complete.items())
        return waiting


def _version_if_unchanged(path: str, listed: os.stat_result) -> FileVersion | None:
    """A stalled writer may have finished, and closed the file, since it was listed."""
    version, status = version_of(path, listed), status_of(path)
    return version if status and stamp_of(status) == version.stamp else None


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[first : first + FILES_PER_TRANSACTION] for first in range(0, len(items), FILES_PER_TRANSACTION))
