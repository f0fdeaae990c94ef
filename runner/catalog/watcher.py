"""Keeps the catalog up to date. File events say where to look, and periodic rescans find changes that sent none."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from itertools import cycle, islice

from runner.catalog.catalog import Catalog
from runner.catalog.scan.fs_events import FolderEvents
from runner.catalog.scan.open_files import is_open_for_writing
from runner.catalog.scan.walk import roots
from runner.config.files import current_signature, status_of
from runner.model.file_signature import Signature
from runner.model.listing import Listing

DEBOUNCE_S = 0.04  # A file is read once it is closed and has had no event for this long.
OPEN_FILE_TIMEOUT_S = 60.0  # If the OS cannot say whether a file is open, assume it closed this long after a write.
SYMLINK_POLL_S = 0.1  # Symlinks are polled, since swapping one's target sends no event.
MAX_SYMLINKS_PER_POLL = 12
FALLBACK_POLL_S = 1.0  # How often the tasks' files are polled while file events are unavailable.
MISSING_FOLDER_GRACE_S = 5.0  # A task folder may be missing for this long, as in a deploy, and keep its tasks.


class Watcher:
    def __init__(
        self, catalog: Catalog, on_change: Callable[[Listing], None], on_fault: Callable[[Exception | None], None]
    ) -> None:
        """`on_fault` gets the error of each poll that fails, and None after each that works."""
        self._catalog, self._on_change, self._on_fault = catalog, on_change, on_fault
        self._events = FolderEvents(self._on_event)
        self._thread = threading.Thread(target=self._run, name="catalog", daemon=True)
        self._wake = threading.Event()
        self._lock = threading.Lock()
        self._stopping = False
        self._pending: dict[str | None, float] = {}  # When each path last had an event. None means all paths.
        self._open: dict[str, float] = {}  # When each file that is still open was last written.
        self._deferred: set[str] = set()  # Paths to scan again at the next poll.
        self._published: Listing | None = None
        self._missing_since: float | None = None
        self._polled_at = self._tasks_scanned_at = self._all_scanned_at = time.monotonic()
        self._note_symlinks()

    def start(self) -> None:
        self._published = self._catalog.listing or self._catalog.scan()
        self._events.watch(self._catalog.folders)
        self._note_symlinks()
        self.recheck()  # For the edits between that scan and the first event.
        self._thread.start()

    def recheck(self, path: str | None = None) -> None:
        with self._lock:
            self._pending.setdefault(path, time.monotonic() - DEBOUNCE_S)
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
        self._events.close()

    def _on_event(self, path: str | None, is_open: bool | None) -> None:
        now = time.monotonic()
        with self._lock:
            first = not self._pending
            self._pending[path] = now
            if path and is_open:
                self._open[path] = now
            elif path and is_open is not None:
                self._open.pop(path, None)
        if first:
            self._wake.set()

    def _run(self) -> None:
        while not self._stopping:
            try:
                self._poll()
                self._on_fault(None)
            except Exception as error:
                self._on_fault(error)
                self._wake.wait(FALLBACK_POLL_S)
            self._wake.wait(DEBOUNCE_S / 2 if self._pending else SYMLINK_POLL_S)
            self._wake.clear()

    def _poll(self) -> None:
        now, settings = time.monotonic(), self._catalog.settings
        paths = self._take_debounced(now) if self._pending else set()
        rescan, waited = False, now - self._tasks_scanned_at
        if now - self._polled_at >= SYMLINK_POLL_S * 0.9:
            self._polled_at = now
            paths.update(self._deferred, self._poll_links())
        if now - self._all_scanned_at >= settings.rescan_others / 1000:
            paths.add(None)
        elif waited >= settings.rescan_tasks / 1000 or (self._events.problem and waited >= FALLBACK_POLL_S):
            self._tasks_scanned_at, rescan = now, True  # Even if no file changed, a line may have left cron.
            paths.update(_changed(self._catalog.task_files().items()))
        if (paths or rescan) and not self._in_grace(now):
            self._scan(paths, now)

    def _take_debounced(self, now: float) -> set[str | None]:
        """The paths whose events have stopped. A short burst is taken whole, so that a rename makes one listing."""
        with self._lock:
            times = list(self._pending.values())
            if now - max(times) < DEBOUNCE_S and now - min(times) < DEBOUNCE_S * 2:
                return set()
            paths = {path for path, at in list(self._pending.items()) if now - at >= DEBOUNCE_S}
            for path in paths:
                del self._pending[path]
        return {path for path in paths if not (path and self._is_open(path))}  # Closing it sends another event.

    def _poll_links(self) -> Iterable[str | None]:
        """Checks the task folders and the next few symlinks. If one has changed, it checks all: a deploy swaps many."""
        folders = [*self._roots, *islice(self._linked_folders, self._folders_at_once)]
        if any(_identity(path) != identity for path, identity in folders):
            return [None]
        changed = _changed(islice(self._linked_files, self._files_at_once))
        if all(path in self._deferred or path in self._pending or self._is_open(path) for path in changed):
            return []
        return _changed(self._catalog.unwatchable_files().items())

    def _in_grace(self, now: float) -> bool:
        """Whether a task folder went missing so recently that it may come back."""
        if all(map(os.path.isdir, self._present)):
            self._missing_since = None
            return False
        self._missing_since = self._missing_since or now
        if now - self._missing_since >= MISSING_FOLDER_GRACE_S:
            return False
        self._deferred.update(self._present)
        return True

    def _scan(self, paths: set[str | None], now: float) -> None:
        self._deferred = set()
        if None in paths:
            self._all_scanned_at = self._tasks_scanned_at = now
        listing = self._catalog.scan(None if None in paths else filter(None, paths), self._is_busy)
        if self._in_grace(now):
            return
        if self._events.watch(self._catalog.folders):
            self.recheck()  # Files may have come into a new folder before its watch.
        if self._events.problem:
            listing = listing._replace(warnings=(*listing.warnings, self._events.problem))
        try:
            if listing is not self._published and listing != self._published:
                self._on_change(listing)
                self._published = listing
        finally:
            self._note_symlinks()

    def _is_busy(self, path: str, status: os.stat_result) -> bool:
        if 0 <= time.time() - status.st_ctime < DEBOUNCE_S * 0.75:
            self._deferred.add(path)
            return True
        return self._is_open(path)

    def _is_open(self, path: str) -> bool:
        if (is_open := is_open_for_writing(path)) is not None:
            return is_open
        return time.monotonic() - self._open.get(path, -OPEN_FILE_TIMEOUT_S) < OPEN_FILE_TIMEOUT_S

    def _note_symlinks(self) -> None:
        """Notes what `_poll_links` compares with."""
        folders, tops = self._catalog.folders, roots(self._catalog.settings)
        self._present = [root for root in tops if root in folders]
        self._roots = [(root, folders[root].identity if root in folders else _identity(root)) for root in tops]
        linked = [(path, folder.identity) for path, folder in folders.items() if folder.link]
        files = list(self._catalog.unwatchable_files().items())
        self._linked_folders, self._folders_at_once = cycle(linked), min(len(linked), MAX_SYMLINKS_PER_POLL)
        self._linked_files, self._files_at_once = cycle(files), min(len(files), MAX_SYMLINKS_PER_POLL)


def _identity(folder: str) -> tuple[int, int] | None:
    status = status_of(folder)
    return (status.st_dev, status.st_ino) if status else None


def _changed(files: Iterable[tuple[str, Signature]]) -> list[str]:
    return [path for path, seen in files if current_signature(path) != seen]
