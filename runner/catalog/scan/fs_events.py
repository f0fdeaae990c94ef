"""File events for the searched folders, through watchdog, under the names that the catalog knows the files by."""

import errno
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver, ObservedWatch

from runner.catalog.scan.walk import Folder
from runner.config.files import problem
from runner.model.task import Problem

# Up to this many folders get a watch each, which costs a thread. More get a recursive one, which also covers .git
# and virtual environments.
MAX_SINGLE_WATCHES = 24

# A path, or None if events were lost; and whether the file is now open for writing, if the event tells.
OnEvent = Callable[[str | None, bool | None], None]

_HAS_CLOSE_EVENTS = sys.platform == "linux"
_WANTED: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileAttribEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirAttribEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]

if sys.platform == "linux":
    from watchdog.observers.inotify_move_event_grouper import InotifyMoveEventGrouper

    # By default, a file that is moved out of a folder holds up all its events for half a second.
    InotifyMoveEventGrouper.delay = 0.01


class _WatchKey(NamedTuple):
    path: str
    identity: tuple[int, int]
    recursive: bool


class _Handler(events.FileSystemEventHandler):
    def __init__(self, folder: str, on_event: OnEvent) -> None:
        self.folder, self.real, self.on_event = folder, os.path.realpath(folder), on_event
        self.deleted = False  # Then the watch is dead, even if a new folder gets the same inode.

    def dispatch(self, event: events.FileSystemEvent) -> None:
        source = os.fsdecode(event.src_path)
        if isinstance(event, events.EventsLostEvent):
            self.on_event(None, None)
            return
        self.deleted |= source == self.real and isinstance(event, events.DirDeletedEvent)
        is_open: bool | None = False
        if isinstance(event, events.FileAttribEvent):
            is_open = None
        elif isinstance(event, events.FileModifiedEvent):
            is_open = _HAS_CLOSE_EVENTS
        elif isinstance(event, events.FileCreatedEvent):
            # A new file that is not empty may have been moved or linked here, and so be closed.
            with suppress(OSError):
                is_open = _HAS_CLOSE_EVENTS and os.lstat(source).st_size == 0
        for path in filter(None, (source, os.fsdecode(event.dest_path))):
            self.on_event(self.folder + path.removeprefix(self.real), is_open)


class FolderEvents:
    def __init__(self, on_event: OnEvent) -> None:
        self._on_event = on_event
        self._observer: BaseObserver | None = None
        self._watches: dict[_WatchKey, tuple[ObservedWatch, _Handler]] = {}
        self.problem: Problem | None = None  # Why some folder sends no events.

    def watch(self, folders: Mapping[str, Folder]) -> bool:
        """Watches these folders from now on. True if one of them was not watched before."""
        recursive = len(folders) > MAX_SINGLE_WATCHES
        wanted = {
            _WatchKey(path, folder.identity, recursive)
            for path, folder in folders.items()
            if not recursive or folder.link or path == folder.root
        }
        for key, (watch, handler) in list(self._watches.items()):
            if self._observer and (key not in wanted or handler.deleted or handler.real != os.path.realpath(key.path)):
                del self._watches[key]
                with suppress(KeyError, OSError):
                    self._observer.unschedule(watch)
        count, self.problem = len(self._watches), None
        for key in sorted(wanted - self._watches.keys()):
            try:
                self._watches[key] = self._add_watch(key.path, recursive)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (OSError, RuntimeError) as error:
                self.problem = self.problem or problem(key.path, None, _explain(error))
        return len(self._watches) > count

    def close(self) -> None:
        observer, self._observer = self._observer, None
        if observer:
            observer.stop()
            observer.join()

    def _add_watch(self, folder: str, recursive: bool) -> tuple[ObservedWatch, _Handler]:
        if not self._observer:
            observer = Observer()
            observer.start()
            self._observer = observer
        handler = _Handler(folder, self._on_event)
        return self._observer.schedule(handler, handler.real, recursive=recursive, event_filter=_WANTED), handler


def _explain(error: Exception) -> str:
    limits = {errno.ENOSPC: "fs.inotify.max_user_watches", errno.EMFILE: "fs.inotify.max_user_instances"}
    limit = limits.get(getattr(error, "errno", 0))
    message = f"sends no file events ({getattr(error, 'strerror', error)}), so an edit may take a second to be seen"
    return f"{message}; raise {limit} with sysctl" if limit else message
