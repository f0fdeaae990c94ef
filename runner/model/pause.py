"""Pauses, and which tasks they hold. A task is paused for as long as any pause holds it."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class Scope(StrEnum):
    TASK = "task"
    NEW = "start_paused"  # One task, which that setting paused when it arrived.
    GROUP = "group"  # With its subgroups, and the tasks that join them later.
    ALL = "all"


class Pause(NamedTuple):
    scope: Scope
    task: int = 0  # 0 for a wide pause: that of a group, or of all tasks.
    group: str = ""
    who: str = ""  # Empty if it is not known.
    reason: str = ""
    at: int = 0  # 0 if it is not known.
    until: int | None = None
    exempt: frozenset[int] = frozenset()  # The tasks that were resumed during this wide pause.
    id: int = 0

    def has_ended(self, now: int) -> bool:
        return self.until is not None and self.until <= now

    def has_target_of(self, other: "Pause") -> bool:
        return (self.scope, self.task, self.group) == (other.scope, other.task, other.group)


class PausedSpan(NamedTuple):
    """A task's latest unbroken time under pauses."""

    start: int
    end: int | None  # None: it lasts until it is lifted.

    def includes(self, moment: int) -> bool:
        return self.start <= moment and (self.end is None or moment < self.end)


class Pauses:
    """Those that are in force."""

    def __init__(self, every: Iterable[Pause], now: int) -> None:
        self.wide: list[Pause] = []
        self._by_task: defaultdict[int, list[Pause]] = defaultdict(list)
        for pause in every:
            if not pause.has_ended(now):
                (self._by_task[pause.task] if pause.task else self.wide).append(pause)

    def of_task(self, task: int) -> list[Pause]:
        return self._by_task.get(task, [])

    def over(self, group: str) -> list[Pause]:
        """The wide pauses that cover the tasks of this group, whether or not they are exempt."""
        return [pause for pause in self.wide if is_within(group, pause.group)]

    def holding(self, task: int, group: str) -> list[Pause]:
        """The task's own come first."""
        return self.of_task(task) + [pause for pause in self.over(group) if task not in pause.exempt]


def end_of(pauses: Iterable[Pause]) -> int | None:
    """When the last of them ends. None if one lasts until it is lifted."""
    ends = [pause.until for pause in pauses]
    return None if None in ends else max(filter(None, ends), default=None)


def is_within(group: str, outer: str) -> bool:
    """Whether it is that group or one of its subgroups. Every group is within the empty one."""
    return not outer or f"{group}/".startswith(f"{outer}/")


def enclosing_groups(group: str) -> list[str]:
    """Each group that this one `is_within`."""
    parts = group.split("/") if group else []
    return ["/".join(parts[:length]) for length in range(len(parts) + 1)]


def group_in_words(group: str) -> str:
    return f"group {group}" if group else "all tasks"
