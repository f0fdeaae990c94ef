"""Reads a run's output as it comes, from any host."""

from runner.model.errors import NotFound
from runner.model.run import Chunk, Run, Status
from runner.operations.project import Project
from runner.store import tasks
from runner.store.records import output, runs


def latest_run(project: Project, task: int) -> Run:
    db = project.state.db
    with db.snapshot():
        stats = tasks.stats_by_id(db, [task])[task]
        candidates = [run for run in runs.running(db) if run.task_id == task] + runs.by_ids(db, [stats.last_run or 0])
    if not candidates:
        raise NotFound(f"{stats.name} has not run yet; `scriptrunner why {stats.name}` says why")
    return max(candidates, key=lambda run: run.id)


class Tail:
    def __init__(self, project: Project, run: Run, offset: int = 0) -> None:
        self._db, self.run, self.offset = project.state.db, run, offset

    def read(self) -> list[Chunk]:
        """The output since the last call. If `ended` is true afterwards, no more will come."""
        self.run = runs.get(self._db, self.run.id) or self.run._replace(status=Status.SKIPPED.value)
        chunks = output.read(self._db, self.run.id, self.offset)
        if chunks:
            self.offset = chunks[-1].offset + len(chunks[-1].data)
        return chunks

    @property
    def ended(self) -> bool:
        return self.run.status != Status.RUNNING
