"""What an engine announces to the rest of its process: the log, alert delivery, retention and the folder's watcher.

Events about tasks and runs are published after their transaction is committed.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from runner.engine.registry import Difference, Registry
from runner.launcher.protocol import Output
from runner.model.run import Change, SkippedRun
from runner.model.task import Task

E = TypeVar("E")


class CycleStarting:
    """The last moment to offer the engine a newer listing."""


class AlertsStored:
    """There is something new to send."""


class TasksChanged(NamedTuple):
    registry: Registry
    difference: Difference


class FileOutdated(NamedTuple):
    """It has changed since the catalog read it."""

    path: str


class RunsChanged(NamedTuple):
    changes: list[Change]


class OutputStored(NamedTuple):
    task: Task
    output: Output


class TimeSkipped(NamedTuple):
    task: Task
    skipped: SkippedRun


class RunStuck(NamedTuple):
    """See stuck_runs.py."""

    task: str
    run: int
    duration: int
    reason: str


class PlaceKept(NamedTuple):
    """The run's host has long been silent, but the run may still be going, so no other may take its place."""

    run: int
    host: str


class Fault(NamedTuple):
    """A part of the runner failed, and will try again. It may be published from any thread."""

    source: str
    error: BaseException | str | None  # None: it works again.


class Events:
    def __init__(self) -> None:
        self._handlers: defaultdict[type, list[Callable[[Any], object]]] = defaultdict(list)

    def subscribe(self, kind: type[E], handler: Callable[[E], object]) -> None:
        self._handlers[kind].append(handler)

    def publish(self, event: object) -> None:
        for handler in self._handlers.get(type(event), ()):
            handler(event)
