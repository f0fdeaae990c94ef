"""Starts the tasks that name a task in their @after, once a job of it has succeeded."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from runner.engine.dispatcher.admission import EARLIER_JOB_WAITING
from runner.engine.registry import Registry
from runner.model.host import scope_of
from runner.model.job import Job, Kind
from runner.model.run import SkippedRun
from runner.model.task import Task
from runner.store import jobs, runs
from runner.store.state import State

MAX_WAITING_JOBS = 100  # For each dependent. Further triggers are recorded as skipped.


class Dependents:
    """For one transaction, which records runs of the given tasks."""

    def __init__(self, state: State, registry: Registry, tasks: Iterable[Task]) -> None:
        self._state, self._registry = state, registry
        ids = {dependent.id for task in tasks for dependent in registry.dependents.get(task.spec.name, ())}
        self._counts = jobs.counts_outside_lanes(state.db, ids)
        self._new: list[Job] = []

    @cached_property
    def _waiting(self) -> Counter[int]:
        return Counter(dict(self._counts))

    def start(self, succeeded: Task, now: int) -> None:
        state = self._state
        for dependent in self._registry.dependents.get(succeeded.spec.name, ()):
            if self._waiting[dependent.id] >= MAX_WAITING_JOBS:
                skipped = SkippedRun(dependent.id, Kind.AFTER.value, str(EARLIER_JOB_WAITING), now, now)
                runs.record_skip(state.db, skipped, state.host, now)
            else:
                host = scope_of(dependent.spec, state.host) if dependent.id in self._registry.tasks else ""
                self._new.append(jobs.new(dependent.id, Kind.AFTER, now, now, host=host))
                self._waiting[dependent.id] += 1

    def save(self) -> None:
        jobs.add(self._state.db, self._new)
