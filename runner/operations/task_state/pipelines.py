"""What a pipeline's steps are waiting for. It asks the same function as the engine does."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from runner.engine.dispatcher.admission import task_block
from runner.engine.pipelines.steps import decide
from runner.model.job import UNFINISHED
from runner.model.pipeline import Graph, Member, reachable
from runner.model.task import Task
from runner.operations.project import Project
from runner.store import tasks
from runner.store.queue import jobs, pipelines, queues
from runner.store.records import claims

MAX_PIPELINES_EXPLAINED = 20


class Progress(NamedTuple):
    members: list[Member]
    waiting: dict[str, list[str]]  # For each step that has no job yet, the tasks that it waits for.


class Pipelines:
    """For one request."""

    def __init__(self, project: Project) -> None:
        self._state, self._db = project.state, project.state.db
        self.tasks = {task.spec.name: task for task in tasks.anywhere(self._db, project.state.host).values()}
        self.graph = Graph(task.spec for task in self.tasks.values() if task.good)

    def progress(self, ids: Collection[int]) -> dict[int, Progress]:
        """Pipelines that have no jobs left are left out."""
        found = pipelines.by_pipeline(pipelines.members(self._db, ids) if ids else ())
        return {id: Progress(members, decide(self.graph, members).waiting) for id, members in sorted(found.items())}

    def awaited_by(self, step: Task) -> dict[int, list[str]]:
        """For the oldest pipelines in which the step waits, the unfinished tasks that it waits for, in words."""
        name, awaited = step.spec.name, {}
        for id, (members, waiting) in self.progress(self._under_way(name)).items():
            if name in waiting:
                unfinished = {member.task for member in members if member.state in UNFINISHED}
                causes = reachable(waiting[name], defaultdict(list, waiting).__getitem__)
                awaited[id] = [self._describe(task) for task in sorted(causes & unfinished) or waiting[name]]
        return awaited

    def _under_way(self, step: str) -> list[int]:
        """The pipelines with a run under way, or with a job waiting in a task that is linked to the step."""
        linked = reachable([step], lambda task: [*self.graph.before(task), *self.graph.after(task)])
        ids = list(filter(None, (tasks.id_named(self._db, name) for name in linked)))
        waiting = jobs.outside_lanes(self._db, ids)
        for lane in (lane for id in ids for lane in queues.depths(self._db, id) if lane.state in UNFINISHED):
            waiting += queues.front(self._db, lane, MAX_PIPELINES_EXPLAINED)
        # A first job that has yet to run has not begun its pipeline.
        begun = sorted({job.pipeline or job.id for job in waiting if job.pipeline or job.run})
        running = sorted({claim.pipeline for claim in claims.every(self._db) if claim.started_at})
        return sorted({*begun[:MAX_PIPELINES_EXPLAINED], *running[:MAX_PIPELINES_EXPLAINED]})

    def _describe(self, name: str) -> str:
        if not (task := self.tasks.get(name)):
            return f"{name} (deleted)"
        block = task_block(task, bool(tasks.paused_among(self._db, [task.id])), self._state.now())
        return f"{name} ({block})" if block else name
