"""A test's pipeline: a queue of its own, to which the engine's rules add the steps that follow each job."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime

from runner.config.inputs import with_defaults
from runner.engine.completion.retries import Transition
from runner.engine.pipelines.payloads import payload_for
from runner.engine.pipelines.steps import decide
from runner.model.errors import UserError
from runner.model.job import JobState, Kind
from runner.model.pipeline import RERUN, Ending, Graph, Member
from runner.model.task import Rate
from runner.testing.jobs import Job, Queue, decoded

_STATES = {
    "completed": JobState.SUCCEEDED,
    "failed": JobState.FAILED,
    "skipped": JobState.CANCELLED,
    "cancelled": JobState.CANCELLED,
}


class Pipeline(Queue):
    def __init__(
        self,
        perform: Callable[[Job, "Pipeline"], Transition],
        rate_of: Callable[[str], Rate | None],
        graph: Callable[[], Graph],
        full_name: Callable[[str], str],
        ids: Iterator[int],
    ) -> None:
        super().__init__(lambda job: perform(job, self), rate_of)
        self.env: dict[str, str] = {}  # For all its runs.
        self.scheduled_for: datetime | None = None
        self._graph, self._full_name, self._ids = graph, full_name, ids
        self._replaced: set[Job] = set()  # Those that no longer count, after a rerun.

    def __repr__(self) -> str:
        shown = (f"{job.task} {job.state}" + (f" ({job.error})" if job.error else "") for job in self._current())
        return f"<Pipeline: {', '.join(shown)}>"

    def __getitem__(self, task: str) -> Job:
        """The task's latest job."""
        if not (found := self._of_task(task)):
            raise KeyError(f"{task} has no job in {self!r}")
        return found[-1]

    def __contains__(self, task: str) -> bool:
        return bool(self._of_task(task))

    @property
    def ok(self) -> bool:
        """Whether all its jobs have completed. One that was rerun does not count."""
        return all(job.state == "completed" for job in self._current())

    def rerun(self, task: str, env: Mapping[str, str] | None = None) -> None:
        """Repeat the task's failed jobs, and carry the pipeline on. `env` changes variables from here on."""
        if not (failed := [job for job in self._of_task(task) if job.state == "failed"]):
            raise UserError(f"{task} has no failed job in {self!r}")
        self.env |= env or {}
        self._replaced.update(failed)
        for job in failed:
            self.add(replace(job, id=next(self._ids), kind=Kind.MANUAL, delay=0, attempt=1, runs=[]))
        self._advance(Ending(0, failed[0].task, 0, RERUN, ""))
        self.run_queued()

    def _current(self) -> list[Job]:
        return [job for job in self.jobs if job not in self._replaced]

    def _of_task(self, task: str) -> list[Job]:
        name = self._full_name(task)
        return [job for job in self._current() if job.task == name]

    def _on_end(self, job: Job) -> None:
        self._advance(Ending(0, job.task, job.id, "" if job.state == "cancelled" else job.runs[-1].status, ""))

    def _advance(self, ending: Ending) -> None:
        graph, first = self._graph(), self.jobs[0]
        members = [_member(index, job) for index, job in enumerate(self.jobs) if job not in self._replaced]
        decisions = decide(graph, members, [ending])
        self._replaced.update(self.jobs[index] for index in decisions.replaced)
        inputs = with_defaults(graph.specs.get(first.task), first.payload_text)
        for step in decisions.new:
            text, parent = payload_for(step, graph, members, inputs), step.trigger.task if step.trigger else None
            job = Job(next(self._ids), step.task, decoded(text), None, "", 0, kind=Kind.AFTER, parent_task=parent)
            job.payload_text, job.skipped_because = text, step.skipped_because
            if step.skipped_because:
                job.state = "skipped"
                self.jobs.append(job)
                continue
            if parent and graph.merges(step.task, parent):
                self._drop_waiting_triggers(step.task, parent)
            self.add(job)

    def _drop_waiting_triggers(self, step: str, parent: str) -> None:
        for job in list(self._waiting):
            if (job.task, job.parent_task, job.kind) == (step, parent, Kind.AFTER) and not job.runs:
                self._waiting.remove(job)
                self.jobs.remove(job)


def _member(index: int, job: Job) -> Member:
    """The rules know it by its place in the list of jobs."""
    state = JobState.SKIPPED if job.skipped_because else _STATES.get(job.state, JobState.READY)
    return Member(job.task, job.parent_task, state, index, job.kind, False, json.dumps(job.result), job.skipped_because)
