"""A pipeline: a first job, with all the jobs that it caused. Its id is that of the first job."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from runner.model.task import TaskSpec

MAX_STEPS = 1000  # Tasks that are linked to each other.
RERUN = "rerun"  # The status of an `Ending` that says that a job is being done again.


class Member(NamedTuple):
    """The latest of a pipeline's jobs of one task, in one state, that came from one task."""

    task: str
    parent_task: str | None  # Its job posted or triggered this one. None for a first job, a join or a skipped step.
    state: str
    job: int
    kind: str
    is_one_of_several: bool = False
    result: str | None = None  # JSON.
    error: str | None = None


class Ending(NamedTuple):
    """A job has ended, and what follows from that has yet to be decided."""

    pipeline: int
    task: str  # Empty: no job has ended, but the tasks have changed.
    job: int
    status: str  # That of its last run.
    host: str


class Graph:
    """How the tasks name each other. Those that are turned off are no steps."""

    def __init__(self, specs: Iterable[TaskSpec]) -> None:
        self.specs = {spec.name: spec for spec in specs}
        self.steps = {name: spec for name, spec in self.specs.items() if spec.enabled and spec.upstream}
        self.followers: defaultdict[str, list[str]] = defaultdict(list)  # By task, the steps that name it.
        for name, spec in self.steps.items():
            for named in spec.upstream:
                self.followers[named].append(name)
        self.has_joins = any(spec.needs or spec.finally_ for spec in self.steps.values())
        self._merging: dict[str, bool] = {}

    def after(self, task: str) -> list[str]:
        return self.followers.get(task, [])

    def before(self, task: str) -> tuple[str, ...]:
        return self.steps[task].upstream if task in self.steps else ()

    def is_queue(self, task: str) -> bool:
        return task in self.specs and self.specs[task].queue is not None

    @cached_property
    def order(self) -> dict[str, int]:
        """Each step's place. It comes after the tasks that it names, and a @finally step after all that it can."""
        try:
            names = list(TopologicalSorter({name: self.before(name) for name in self.steps}).static_order())
        except CycleError:  # `check` refuses one, but tasks on different hosts may still form it.
            names = list(self.steps)
        last = reachable([name for name, spec in self.steps.items() if spec.finally_], self.after)
        return {name: place for place, name in enumerate(sorted(names, key=last.__contains__))}

    def merges(self, step: str, task: str) -> bool:
        """Whether the step's waiting triggers from that task merge into the newest, since nothing depends on each."""
        if step not in self._merging:
            upstream = reachable([step], self.before)
            is_watched = any(upstream.intersection(spec.finally_) for spec in self.steps.values())
            self._merging[step] = not (self.after(step) or is_watched or self.steps[step].sets_overlap)
        return self.is_queue(task) and task in self.steps[step].after and self._merging[step]


def reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """The starts are included."""
    found = set(starts)
    to_visit = list(found)
    while to_visit:
        new = set(neighbours(to_visit.pop())) - found
        found |= new
        to_visit += new
    return found
