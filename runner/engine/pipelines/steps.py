"""Decides which steps of one pipeline start, wait or are skipped. These are pure functions; `decide` is the way in.

@after and @afterFailure follow from the end of one job. Everything else follows from the pipeline's jobs as they are
now, so it does not matter how often, or on which host, the question is asked.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from runner.model.job import UNFINISHED, JobState, Kind
from runner.model.pipeline import RERUN, Ending, Graph, Member, reachable
from runner.model.run import FAILURES, Status
from runner.model.task import TaskSpec

_OUTCOMES = {JobState.FAILED: "failed", JobState.CANCELLED: "was stopped or did not run"}


class NewStep(NamedTuple):
    task: str
    trigger: Ending | None = None  # None for a join, and for a step that is skipped.
    skipped_because: str = ""


@dataclass
class Decisions:
    new: list[NewStep] = field(default_factory=list)
    replaced: list[int] = field(default_factory=list)  # Jobs of steps that are to be decided afresh.
    waiting: dict[str, list[str]] = field(default_factory=dict)  # For each step, the tasks that it waits for.


def decide(graph: Graph, members: Iterable[Member], endings: Sequence[Ending] = (), joins: bool = True) -> Decisions:
    """Without `joins`, only the endings' own triggers are decided. That is for when other endings are still to come."""
    pipeline = _Pipeline(graph, members)
    pipeline.reopen({ending.task for ending in endings if ending.status == RERUN})
    for ending in endings:
        pipeline.trigger(ending)
    if joins:
        pipeline.join()
    return pipeline.decisions


class _Pipeline:
    def __init__(self, graph: Graph, members: Iterable[Member]) -> None:
        self._graph, self.decisions = graph, Decisions()
        self._members: defaultdict[str, list[Member]] = defaultdict(list)
        self._caused: defaultdict[str, set[str]] = defaultdict(set)
        self._pending: set[str] = set()  # The tasks that have unfinished jobs, or may yet get some.
        for member in members:
            self._members[member.task].append(member)
            if member.parent_task:
                self._caused[member.parent_task].add(member.task)

    def _next(self, task: str) -> list[str]:
        return [*self._graph.after(task), *self._caused.get(task, ())]

    def _has_jobs(self, task: str) -> bool:
        return bool(self._members.get(task))

    def _own_job(self, step: str) -> Member | None:
        """The one that a join or a skip gave it."""
        return next((m for m in self._members.get(step, ()) if not m.parent_task), None)

    def _watched_by(self, spec: TaskSpec) -> set[str]:
        """What a @finally step waits for: the named tasks and all that follows them, except any @finally."""
        steps = self._graph.steps
        return reachable(
            spec.finally_, lambda task: [n for n in self._next(task) if not (n in steps and steps[n].finally_)]
        )

    def reopen(self, tasks: set[str]) -> None:
        """Jobs of these tasks are being done again. Steps that they held back may now start, and clean-ups repeat."""
        again = reachable(tasks, self._next)
        for step, spec in self._graph.steps.items() if tasks else ():
            own = self._own_job(step)
            if (
                own
                and step not in tasks
                and ((own.state == JobState.SKIPPED and step in again) or again & self._watched_by(spec))
            ):
                self._members[step].remove(own)
                self.decisions.replaced.append(own.job)

    def trigger(self, ending: Ending) -> None:
        for step in self._graph.after(ending.task):
            spec = self._graph.steps[step]
            named = (
                spec.after if ending.status == Status.SUCCEEDED else spec.after_failure * (ending.status in FAILURES)
            )
            if ending.task in named:
                self._add(NewStep(step, ending))

    def join(self) -> None:
        graph = self._graph
        self._expect(task for task, members in self._members.items() if any(m.state in UNFINISHED for m in members))
        ahead = reachable(filter(self._has_jobs, self._members), graph.after)
        for step in sorted(ahead & graph.steps.keys(), key=graph.order.__getitem__):
            spec = graph.steps[step]
            if self._own_job(step):
                continue
            if spec.needs or spec.finally_:
                self._join(spec)
            elif not self._has_jobs(step):
                self._skip_if_untriggered(spec)

    def _skip_if_untriggered(self, spec: TaskSpec) -> None:
        may_come = self._waits(spec.name, self._pending.intersection(spec.upstream))
        if not may_come and (cause := self._failure_among(spec.after)):
            self._add(NewStep(spec.name, skipped_because=cause))

    def _join(self, spec: TaskSpec) -> None:
        named = spec.needs + spec.finally_
        awaited = self._pending & {*spec.needs, *self._watched_by(spec)}
        if any(self._graph.is_queue(task) and not self._has_jobs(task) for task in named):
            # Nobody has posted to it so far, so any posted job might be the one that will.
            awaited |= {
                m.task for ms in self._members.values() for m in ms if m.kind == Kind.POSTED and m.state in UNFINISHED
            }
        if self._waits(spec.name, awaited - {spec.name}) or not any(map(self._has_jobs, named)):
            return
        absent = [task for task in spec.needs if not (self._has_jobs(task) or self._graph.is_queue(task))]
        cause = self._failure_among(spec.needs) or (self._absence(absent[0]) if absent else "")
        self._add(NewStep(spec.name, skipped_because=cause))

    def _absence(self, task: str) -> str:
        spec = self._graph.specs.get(task)
        return f"{task} never ran" + (" (it has @enabled false)" if spec and not spec.enabled else "")

    def _waits(self, step: str, awaited: set[str]) -> bool:
        if awaited:
            self.decisions.waiting[step] = sorted(awaited)
            self._expect([step])
        return bool(awaited)

    def _failure_among(self, tasks: Sequence[str]) -> str:
        """Names the task that failed, even if that is further upstream."""
        for member in (member for task in tasks for member in self._members.get(task, ())):
            if member.state == JobState.SKIPPED:
                return member.error or ""
            if member.state in _OUTCOMES:
                return f"{member.task} {_OUTCOMES[JobState(member.state)]}"
        return ""

    def _add(self, step: NewStep) -> None:
        self.decisions.new.append(step)
        state = JobState.SKIPPED if step.skipped_because else JobState.READY
        parent = step.trigger.task if step.trigger else None
        self._members[step.task].append(Member(step.task, parent, state, 0, Kind.AFTER, error=step.skipped_because))
        if state is JobState.READY:
            self._expect([step.task])

    def _expect(self, tasks: Iterable[str]) -> None:
        """These tasks have jobs to come, and so may all that follow them."""
        self._pending |= reachable(set(tasks) - self._pending, lambda task: set(self._next(task)) - self._pending)
