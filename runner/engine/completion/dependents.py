"""Starts the tasks that name a task in their @after, once a job of it has succeeded."""

from runner.engine.dispatcher.admission import EARLIER_JOB_WAITING
from runner.engine.registry import Registry
from runner.model.host import scope_of
from runner.model.job import Kind
from runner.model.run import SkippedRun
from runner.model.task import Task
from runner.store import jobs, runs
from runner.store.state import State

MAX_WAITING_JOBS = 100  # For each dependent. Further triggers are recorded as skipped.


def start_dependents(state: State, registry: Registry, succeeded: Task, now: int) -> None:
    for dependent in registry.dependents.get(succeeded.spec.name, ()):
        if jobs.count_outside_lanes(state.db, dependent.id) >= MAX_WAITING_JOBS:
            skipped = SkippedRun(dependent.id, Kind.AFTER.value, str(EARLIER_JOB_WAITING), now, now)
            runs.record_skip(state.db, skipped, state.host, now)
        else:
            host = scope_of(dependent.spec, state.host) if dependent.id in registry.tasks else ""
            jobs.add(state.db, [jobs.new(dependent.id, Kind.AFTER, now, now, host=host)])
