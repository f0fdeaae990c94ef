"""A host: one state folder, among those that share a database."""

from typing import NamedTuple

from runner.model.task import Problem


class Host(NamedTuple):
    id: str
    name: str
    folder: str
    stamp: str  # Of the task folder, when its tasks were last stored.
    boot: str
    seen_at: int
    free: int  # How many more runs it would take. -1 once its runner has left.
    expired_at: int | None  # When another host first found its lease expired.
    problems: tuple[Problem, ...]
