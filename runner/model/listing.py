"""All that was found in the task folders at one moment."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from runner.model.settings import Settings
from runner.model.task import Entry, Problem


class Ignored(NamedTuple):
    file: str
    reason: str


class Listing(NamedTuple):
    settings: Settings
    entries: Mapping[str, Entry]  # By name. An unchanged entry is the same object as in the listing before.
    problems: tuple[Problem, ...] = ()  # Those that belong to no entry.
    warnings: tuple[Problem, ...] = ()
    ignored: tuple[Ignored, ...] = ()
    # Ignored files that look like tasks, as broken entries by name. A task that was running shows as broken, not gone.
    ignored_tasks: Mapping[str, Entry] = MappingProxyType({})
    unread: frozenset[str] = frozenset()  # Files that are still being written. Their tasks stay as they were.
