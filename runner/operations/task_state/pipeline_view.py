"""One pipeline as it stands: its steps in order, how they are linked, and the state of each."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from runner.engine.dispatcher.admission import task_block
from runner.engine.pipelines.steps import Decisions, decide
from runner.model.errors import NotFound
from runner.model.job import BY_HAND, UNFINISHED, Job, JobState, Kind
from runner.model.pipeline import Graph, Member, reachable
from runner.model.text import iso
from runner.operations.project import Project
from runner.operations.task_state import waiting
from runner.operations.task_state.pipelines import Pipelines
from runner.store import tasks
from runner.store.queue import pipelines
from runner.store.records import history, runs


class LinkKind(StrEnum):
    AFTER = "after"
    NEEDS = "needs"
    AFTER_FAILURE = "after_failure"
    FINALLY = "finally"
    POSTED_BY = "posted_by"


class StepState(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"
    SUCCEEDED = "succeeded"
    NOT_NEEDED = "not_needed"
    NO_RECORD = "no_record"


# A step with jobs in several states is in the first of these that applies.
_STEP_STATES = {
    JobState.RUNNING: StepState.RUNNING,
    JobState.READY: StepState.WAITING,
    JobState.DELAYED: StepState.WAITING,
    JobState.FAILED: StepState.FAILED,
    JobState.CANCELLED: StepState.CANCELLED,
    JobState.SKIPPED: StepState.SKIPPED,
    JobState.SUCCEEDED: StepState.SUCCEEDED,
}


class Link(NamedTuple):
    kind: LinkKind
    task: str  # The one that it comes from.


class Step(NamedTuple):
    """A task, with all its jobs in the pipeline."""

    task: str
    state: StepState
    reason: str | None = None
    waits_for: Sequence[str] = ()  # Other steps.
    jobs: Mapping[str, int] = {}  # By state.
    run: int | None = None  # Set if it has just one job, and that has a run.
    links: Sequence[Link] = ()


class PipelineView(NamedTuple):
    id: int
    state: StepState
    steps: list[Step]  # Each comes after those that it is linked from, unless posts form a cycle.


def _leading(members: Iterable[Member]) -> Member:
    """The one whose state stands for all."""
    return min(members, key=lambda member: list(_STEP_STATES).index(JobState(member.state)))


def _state(members: Iterable[Member]) -> StepState:
    return _STEP_STATES[JobState(_leading(members).state)]


def states(project: Project, ids: Collection[int]) -> dict[int, StepState]:
    """Newest first. A single job that no step follows is left out, since there is nothing to draw."""
    known = Pipelines(project)
    return {
        id: _state(members)
        for id, (members, _) in reversed(known.progress(ids).items())
        if id in ids and (len(members) > 1 or members[0].is_one_of_several or known.graph.after(members[0].task))
    }


def view(project: Project, id: int) -> PipelineView:
    with project.state.db.snapshot():
        return _Reader(project, id).view()


class _Reader:
    def __init__(self, project: Project, id: int) -> None:
        self._project, self._db, self._id = project, project.state.db, id
        known = Pipelines(project)
        self._graph, self._tasks = known.graph, known.tasks
        # The engine may add or take an ending at any moment, so they are read on both sides of the jobs.
        endings = dict(pipelines.endings(self._db, [id]))
        self._members = pipelines.by_pipeline(pipelines.members(self._db, [id]))[id]
        endings.update(pipelines.endings(self._db, [id]))
        if not self._members:
            raise NotFound(f"there is no pipeline {id}; one is kept as long as its runs")
        self._is_under_way = bool(endings) or any(member.state in UNFINISHED for member in self._members)
        self._next = decide(self._graph, self._members, list(endings.values())) if self._is_under_way else Decisions()
        self._counts = history.job_counts(self._db, id)
        self._jobs = {job.id: job for job in history.bare_jobs(self._db, [member.job for member in self._members])}
        self._steps: dict[str, Step] = {}

    def view(self) -> PipelineView:
        by_task = defaultdict(list)
        for member in self._members:
            by_task[member.task].append(member)
        links = _links(self._graph, self._members)
        for name in _in_order(links):
            step = self._with_jobs(name, by_task[name]) if name in by_task else self._without_jobs(name, links[name])
            self._steps[name] = step._replace(links=links[name])
        state = _state(self._members)
        if state is not StepState.RUNNING and any(step.state is StepState.WAITING for step in self._steps.values()):
            state = StepState.WAITING
        return PipelineView(self._id, state, list(self._steps.values()))

    def _with_jobs(self, name: str, members: Sequence[Member]) -> Step:
        counts, leading = self._counts.get(name, Counter()), _leading(members)
        step = Step(name, _state(members), jobs={state: counts[state] for state in _STEP_STATES if counts[state]})
        if not (job := self._jobs.get(leading.job)):
            return step
        run = runs.get(self._db, job.run) if job.run else None
        if step.state in (StepState.SKIPPED, StepState.CANCELLED) and not run:
            run = history.skip_of_job(self._db, job.task, job.id)
        if step.state is StepState.WAITING:
            reason: str | None = f"waits for {self._awaited(name, job)}"
        else:
            reason = job.error if step.state is StepState.SKIPPED else run.reason if run else None
        return step._replace(reason=reason, run=run.id if run and counts.total() == 1 else None)

    def _awaited(self, name: str, job: Job) -> str:
        if not (task := self._tasks.get(name)):
            return "its task, which was deleted"
        is_paused = job.kind not in BY_HAND and bool(tasks.paused_among(self._db, [task.id]))
        if block := task_block(task, is_paused, self._project.state.now()):
            return f"its task ({block})"
        if job.state == JobState.DELAYED:
            return f"its {'next attempt' if job.run else 'time'}, at {iso(job.run_at)}"
        return "its turn in the queue" if job.is_in_lane else waiting.awaited(self._project, task, job)

    def _without_jobs(self, name: str, links: Sequence[Link]) -> Step:
        if name in self._next.waiting:
            return Step(name, StepState.WAITING, waits_for=self._next.waiting[name])
        if any(new.task == name for new in self._next.new):
            return Step(name, StepState.WAITING, "waits for a runner to take it")
        if not links:
            if self._graph.is_queue(name) and self._is_under_way:
                return Step(name, StepState.WAITING, "no job has been posted to it so far")
            return Step(name, StepState.NOT_NEEDED, "it has no job in this pipeline")
        causes = [self._why_untriggered(link) for link in links]
        if all(causes):
            return Step(name, StepState.NOT_NEEDED, causes[0])
        cause = "its trigger was merged or cancelled, its history was pruned, or it was not a step at the time"
        return Step(name, StepState.NO_RECORD, cause)

    def _why_untriggered(self, link: Link) -> str:
        """Empty if the link should have given its step a job."""
        before = self._steps.get(link.task)
        if before is None or before.state is StepState.NO_RECORD:
            return ""
        if before.state is StepState.NOT_NEEDED:
            return f"{link.task} did not run"
        if link.kind is LinkKind.AFTER_FAILURE:
            return "" if JobState.FAILED in before.jobs else f"{link.task} did not fail"
        return "" if JobState.SUCCEEDED in before.jobs else f"{link.task} did not succeed"


def _links(graph: Graph, members: Sequence[Member]) -> dict[str, list[Link]]:
    """For each task that has jobs, follows one that has, or is needed by such a step."""
    names = reachable({member.task for member in members}, graph.after)
    names |= {needed for name in names & graph.steps.keys() for needed in graph.steps[name].needs}
    links: dict[str, list[Link]] = {name: [] for name in names}
    for name in names & graph.steps.keys():
        spec = graph.steps[name]
        named = {
            LinkKind.AFTER: spec.after,
            LinkKind.NEEDS: spec.needs,
            LinkKind.AFTER_FAILURE: spec.after_failure,
            LinkKind.FINALLY: spec.finally_,
        }
        links[name] = [Link(kind, task) for kind, some in named.items() for task in some if task in names]
    for member in members:
        if member.parent_task in names and all(link.task != member.parent_task for link in links[member.task]):
            kind = LinkKind.AFTER if member.kind == Kind.AFTER else LinkKind.POSTED_BY
            links[member.task].append(Link(kind, member.parent_task))
    return links


def _in_order(links: Mapping[str, Sequence[Link]]) -> list[str]:
    """Depth first, so that a chain stays together, and with @finally steps as late as can be."""
    blockers = {name: {link.task for link in own} - {name} for name, own in sorted(links.items())}
    followers = defaultdict(list)
    for name, before in blockers.items():
        for task in before:
            followers[task].append(name)
    ready = [name for name in reversed(blockers) if not blockers[name]]
    order: list[str] = []
    while blockers:
        name = ready.pop() if ready else next(iter(blockers))  # None is ready if posts form a cycle.
        order.append(name)
        del blockers[name]
        for follower in reversed([task for task in followers[name] if task in blockers]):
            blockers[follower].remove(name)
            if not blockers[follower]:
                is_last = any(link.kind is LinkKind.FINALLY for link in links[follower])
                ready.insert(0 if is_last else len(ready), follower)
    return order
