"""The advance operation: takes the endings that are stored, and gives their pipelines' next steps a job each.

It follows the commit that recorded an ending, and locks the pipeline. So it sees all that any host has recorded, and a
join fires once. If the engine dies in between, the ending is still there for the next one.
"""

from collections.abc import Iterable, Sequence

from runner.config.inputs import with_defaults
from runner.engine.dispatcher.admission import task_block
from runner.engine.pipelines.backlog import Backlog
from runner.engine.pipelines.payloads import payload_for
from runner.engine.pipelines.steps import NewStep, decide
from runner.engine.registry import Registry
from runner.model.block_reason import Block, BlockReason
from runner.model.host import EACH_HOST
from runner.model.job import Job, JobState, Kind
from runner.model.json_text import MAX_JSON_BYTES
from runner.model.pipeline import Ending, Graph, Member
from runner.model.run import FAILURES, Claim, SkippedRun, Status
from runner.model.task import Task
from runner.store import hosts
from runner.store.queue import jobs, pipelines
from runner.store.records import runs
from runner.store.state import State

PIPELINES_PER_TRANSACTION = 100


def store_endings(state: State, graph: Graph, ended: Iterable[tuple[Task, Claim, Status]]) -> bool:
    """Call it in the transaction that finishes these jobs. True if any of them may matter to a step."""
    endings: dict[object, pipelines.NewEnding] = {}
    first_jobs = []
    for task, claim, status in ended if graph.steps else ():
        name, steps = task.spec.name, graph.after(task.spec.name)
        key: object = claim.pipeline, task.id  # A join needs only one look at the pipeline, however many jobs ended.
        if status is Status.SKIPPED and claim.pipeline == claim.job:
            continue  # Its pipeline never began.
        if status is Status.SUCCEEDED and steps and all(graph.merges(step, name) for step in steps):
            key = task.id
        elif any(name in graph.steps[step].after + graph.steps[step].after_failure for step in steps):
            key = claim.job, status in FAILURES, None
        elif not steps and not graph.has_joins:
            continue
        elif not steps and claim.pipeline == claim.job:
            first_jobs.append(claim.job)  # It matters only if it has posted jobs.
            continue
        endings[key] = pipelines.NewEnding(claim.pipeline, task.id, claim.job, status.value, claim.host)
    pipelines.add_endings(state.db, list(endings.values()))
    pipelines.look_again(state.db, first_jobs)
    return bool(endings or first_jobs)


class Advance:
    """For one transaction."""

    def __init__(self, state: State, registry: Registry, backlog: Backlog) -> None:
        self._backlog = backlog
        self._state, self._db, self._registry, self._graph = state, state.db, registry, registry.graph
        self._jobs: list[Job] = []
        self._merged: dict[tuple[int, int], Job] = {}  # By step and triggering task.
        self._refused: set[int] = set()  # Pipelines with a step that was to start, and was skipped after all.
        self.skipped: list[tuple[Task, SkippedRun]] = []
        self.has_more = False

    def advance(self) -> bool:
        """True if a step got a job."""
        db = self._db
        if not (oldest := pipelines.with_endings(db, PIPELINES_PER_TRANSACTION)):
            return False
        ids = sorted(set(oldest))
        with db.transaction(durable=False):
            db.lock_numbers(ids)
            before = pipelines.endings(db, ids)
            found, firsts = pipelines.members(db, ids), pipelines.first_jobs(db, ids)
            after = pipelines.endings(db, ids)

            endings, members, first_jobs = dict(before), pipelines.by_pipeline(found), {job.id: job for job in firsts}
            # A job that ended between the two reads may be among the members, with its triggers still to come.
            unsettled = {ending.pipeline for id, ending in after if id not in endings}
            own_endings = pipelines.by_pipeline((ending.pipeline, ending) for ending in endings.values())
            for id, its_endings in own_endings.items():
                self._advance(id, first_jobs.get(id), members[id], its_endings, id not in unsettled)
            self._write()
            pipelines.look_again(db, self._refused)
            pipelines.delete_endings(db, endings)
        self.has_more = len(oldest) == PIPELINES_PER_TRANSACTION or bool(unsettled or self._refused)
        return bool(self._jobs or self._merged)

    def _advance(
        self, id: int, first: Job | None, members: list[Member], endings: Sequence[Ending], joins: bool
    ) -> None:
        decisions = decide(self._graph, members, endings, joins)
        pipelines.mark_replaced(self._db, decisions.replaced)
        # The jobs of a bulk post are all first jobs, and none speaks for the others.
        posted = sum(1 + m.is_one_of_several for m in members if m.kind == Kind.POSTED and not m.parent_task)
        inputs = None
        if first and posted < 2 and decisions.new:
            task = self._registry.everywhere.get(first.task)
            inputs = with_defaults(task.spec if task else None, first.payload)
        for step in decisions.new:
            payload = payload_for(step, self._graph, members, inputs)
            is_too_large = len((payload or "").encode()) > MAX_JSON_BYTES
            if not step.skipped_because and (cause := self._refusal(step.task, is_too_large)):
                step = NewStep(step.task, skipped_because=cause)
                self._refused.add(id)
            job = self._job(id, first, step, None if is_too_large else payload)
            if step.trigger and self._graph.merges(step.task, step.trigger.task):
                self._merged[job.task, job.parent_task] = job
            else:
                self._jobs.append(job)

    def _refusal(self, step: str, is_payload_too_large: bool) -> str:
        """Why the step gets no run although its turn has come, if so."""
        block = task_block(self._registry.by_name[step], False, self._state.now())
        if block and block.reason in (BlockReason.BEFORE_FROM, BlockReason.PAST_UNTIL):
            return f"{step} is {block}"
        if self._backlog.is_full(self._db, self._registry.by_name[step].id):
            return f"{step} has too many triggers waiting"
        return f"the results for {step} add up to more than 1 MB" if is_payload_too_large else ""

    def _job(self, pipeline: int, first: Job | None, step: NewStep, payload: str | None) -> Job:
        by_name, now, cause = self._registry.by_name, self._state.now(), step.skipped_because
        task, parent = by_name[step.task], by_name.get(step.trigger.task) if step.trigger else None
        job = jobs.new(task.id, Kind.AFTER, now, now, payload=payload, pipeline=pipeline, error=cause or None)
        return job._replace(
            state=JobState.SKIPPED.value if cause else job.state,
            scheduled_for=first.scheduled_for if first else None,
            host=self._host_for(task, first, step),
            parent=step.trigger.job if step.trigger else None,
            parent_task=parent.id if parent else 0,
            must_run=not task.spec.sets_overlap,
        )

    def _host_for(self, task: Task, first: Job | None, step: NewStep) -> str:
        """Under `@host each`, where its trigger ran. A file's job is tied to a host, and so are the steps after it."""
        host = ""
        if task.spec.host == EACH_HOST:
            host = step.trigger.host if step.trigger else self._state.host
        elif first and first.is_in_lane and not task.spec.host:
            host = first.host
        if not host or host == self._state.host:
            return host if task.id in self._registry.tasks else ""
        return host if any(having.id == host for having in hosts.having(self._db, task.id)) else ""

    def _write(self) -> None:
        db, now = self._db, self._state.now()
        pipelines.drop_waiting_triggers(db, self._merged)
        new = [*self._jobs, *self._merged.values()]
        ids = jobs.add(db, new)
        if any(job.state == JobState.SKIPPED for job in new):
            for id, job in zip(ids, new, strict=True):
                if job.state == JobState.SKIPPED:
                    reason, time = str(Block(BlockReason.EARLIER_STEP, job.error or "")), job.scheduled_for or now
                    skipped = SkippedRun(job.task, job.kind, reason, time, time, job=id, pipeline=job.pipeline)
                    runs.record_skip(db, skipped, self._state.host, now)
                    self.skipped.append((self._registry.everywhere[job.task], skipped))
