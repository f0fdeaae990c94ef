"""What the readers in sources/ are given, and what they return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from runner.catalog.header.comments import WrittenTag
from runner.config.files import problem
from runner.model.file_signature import Signature
from runner.model.task import Entry, Problem


class Defaults(NamedTuple):
    """The settings that a task takes from outside its own file."""

    timezone: str
    cwd: str
    overrides: Mapping[str, list[WrittenTag]]  # By task name: the tags that its [tasks.NAME] table replaces.
    tags: tuple[WrittenTag, ...] = ()  # Those of [defaults].


class TaskFile(NamedTuple):
    root: str  # The task folder that it was found in.
    path: str
    name: str  # Its path below `root`.
    distrust: str  # Why a runner that is root must not run it. Empty if it may.


@dataclass(slots=True)
class ParsedFile:
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # Those that belong to no entry.
    warnings: list[Problem] = field(default_factory=list)
    ignored: str = ""  # Why the file is ignored. Empty if it is not.
    ignored_tasks: list[Entry] = field(default_factory=list)  # See Listing.ignored_tasks.
    unread: bool = False  # The file is still being written.
    inputs: dict[str, Signature] = field(default_factory=dict)  # A change to one of these files means parsing again.
    step_tags: dict[str, dict[str, WrittenTag]] = field(default_factory=dict)  # By task and field, to locate problems.

    def warn(self, path: str, line: int | None, message: str) -> None:
        self.warnings.append(problem(path, line, message))
