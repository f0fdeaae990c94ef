"""A host: one state folder, among those that share a database."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from runner.model.task import Problem, TaskSpec


class Host(NamedTuple):
    id: str
    name: str
    folder: str
    stamp: str  # Of the task folder, when its tasks were last stored.
    boot: str
    seen_at: int
    free: int  # How many more runs it would take. -1 once its runner has left.
    problems: tuple[Problem, ...]


EACH_HOST = "each"


def belongs_on(spec: TaskSpec, host_name: str) -> bool:
    return spec.host in ("", EACH_HOST) or fnmatchcase(host_name.lower(), spec.host.lower())


def scope_of(spec: TaskSpec, host: str) -> str:
    """Whose workers and clock the task uses: each host's own, or (empty) those that all hosts share."""
    return host if spec.host == EACH_HOST else ""
