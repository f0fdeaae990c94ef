"""A test's queue: its jobs run one at a time and in order, and no delay is ever waited for.

No time passes in it, so all starts fall in one window of a `@rate` until `run_delayed` begins the next.
"""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from runner.engine.completion.retries import Step, Transition
from runner.model.job import Kind
from runner.model.run import FAILURES, Status
from runner.model.task import Rate
from runner.testing.ordering import starting_order

MAX_RUNS = 10_000
_FINAL_STATES = {Status.SUCCEEDED.value: "completed", Status.SKIPPED.value: "skipped"}


@dataclass(frozen=True, slots=True)
class Result:
    """How one run went."""

    task: str
    status: str
    exit_code: int | None
    stdout: str
    stderr: str
    error: str  # The failure in one line, as TASK_LAST_ERROR has it.
    progress: float | None
    cursor: Any  # The last one that it saved.
    continues: bool
    result: Any  # What it reported or returned, as it comes back from JSON.
    retry: str = ""  # What a failed run asked for, as its `retry=` line has it.
    # The rest is for the sandbox.
    id: int = field(default=0, repr=False, compare=False)
    started_at: int | None = field(default=None, repr=False, compare=False)
    ended_at: int | None = field(default=None, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return self.status == Status.SUCCEEDED


@dataclass(slots=True, eq=False)
class Job:
    id: int
    task: str
    payload: Any  # As it comes back from JSON.
    name: str | None
    queue: str
    delay: int  # Milliseconds.
    state: str = "queued"  # Or delayed, running, completed, failed or cancelled. In a pipeline, also skipped.
    attempt: int = 1
    runs: list[Result] = field(default_factory=list)
    skipped_because: str = ""  # For a step that an earlier one held back.
    key: str | None = None
    priority: int = 0
    # The rest is for the sandbox.
    kind: Kind = field(default=Kind.POSTED, repr=False)
    parent_task: str | None = field(default=None, repr=False)
    args: Sequence[str] = field(default=(), repr=False)
    payload_text: str | None = field(default=None, repr=False)

    @property
    def result(self) -> Any:
        """That of its last run."""
        return self.runs[-1].result if self.runs else None

    @property
    def error(self) -> str:
        """Why its last run failed, or why it was skipped."""
        return self.runs[-1].error if self.runs else self.skipped_because


def decoded(text: str | None) -> Any:
    return json.loads(text or "null")


class Queue:
    def __init__(self, perform: Callable[[Job], Transition], rate_of: Callable[[str], Rate | None]) -> None:
        self.jobs: list[Job] = []  # All that were accepted, in order.
        self.immediate = True  # False: jobs wait for `run_queued`.
        self._perform, self._rate_of = perform, rate_of
        self._waiting: deque[Job] = deque()
        self._plans: defaultdict[str, dict[str, deque[Job]]] = defaultdict(dict)  # What starts next, by task and queue.
        self._starts = Counter[str]()  # By task, in the current window of its rate.
        self._replaced_while_running: set[Job] = set()

    def __repr__(self) -> str:
        counts = ", ".join(f"{self._count(state)} {state}" for state in ("queued", "delayed", "completed", "failed"))
        last = [f"; {job.task}: {job.runs[-1].error}" for job in self.jobs if job.state == "failed"][-1:]
        return f"<Queue: {counts}{''.join(last)}>"

    @property
    def queued(self) -> int:
        return self._count("queued")

    @property
    def delayed(self) -> int:
        return self._count("delayed")

    @property
    def completed(self) -> int:
        return self._count("completed")

    @property
    def failed(self) -> int:
        """Jobs that used up their retries."""
        return self._count("failed")

    @property
    def cancelled(self) -> int:
        """Jobs that a later post has replaced."""
        return self._count("cancelled")

    @property
    def retries(self) -> int:
        """Runs that followed a failed one."""
        return sum(run.status in FAILURES for job in self.jobs for run in job.runs[:-1])

    def _count(self, state: str) -> int:
        return sum(job.state == state for job in self.jobs)

    def add(self, job: Job) -> None:
        self.jobs.append(job)
        if job.delay:
            job.state = "delayed"
        else:
            self._enqueue(job)

    def cancel_key(self, task: str, key: str | None) -> None:
        """For a post with `replace`. A job that is running goes on, but gets no further run."""
        for job in [job for job in self.jobs if (job.task, job.key) == (task, key)]:
            if job.state == "running":
                self._replaced_while_running.add(job)
            elif job.state in ("queued", "delayed"):
                self._cancel(job)

    def _cancel(self, job: Job) -> None:
        if job.state == "queued":
            self._waiting.remove(job)
        job.state = "cancelled"
        self._plans[job.task].clear()
        self._on_end(job)

    def _enqueue(self, job: Job) -> None:
        job.state = "queued"
        self._waiting.append(job)
        self._plans[job.task].clear()

    def _on_end(self, job: Job) -> None:
        """It has had its last run."""

    def run_queued(self) -> None:
        """Run the waiting jobs, with their retries, their continuations and the jobs that they post."""
        self._run_while(lambda: True, lambda job: True)

    def run_through(self, last: Job) -> None:
        """Run this job to its end, delayed or not, and those of its task that are ahead of it."""
        if last.state == "delayed":
            self._enqueue(last)
        self._run_while(lambda: last.state == "queued", lambda job: job.task == last.task)

    def _run_while(self, goes_on: Callable[[], bool], may_run: Callable[[Job], bool]) -> None:
        self._plans.clear()  # A run that waits for a job holds its key meanwhile.
        for _ in range(MAX_RUNS):
            if not (goes_on() and (job := self._next(may_run))):
                self._plans.clear()
                return
            self._waiting.remove(job)
            self._starts[job.task] += 1
            job.state = "running"
            transition = self._perform(job)
            if transition.step in (Step.DONE, Step.GIVE_UP):
                job.state = _FINAL_STATES.get(job.runs[-1].status, "failed")
                self._on_end(job)
            elif job in self._replaced_while_running:
                self._cancel(job)
            elif job.runs[-1].status == Status.SKIPPED:
                job.state, job.delay = "delayed", transition.delay
                self._plans[job.task].clear()
            else:
                job.attempt = transition.attempt
                self._enqueue(job)
        if self._waiting:
            raise RuntimeError(f"{self._waiting[0].task} has jobs left after {MAX_RUNS:,} runs; does it ever end?")

    def _next(self, may_run: Callable[[Job], bool]) -> Job | None:
        """From the task and queue with the longest wait, among those that can start a job."""
        tried = set()
        for oldest in filter(may_run, self._waiting):
            if (lane := (oldest.task, oldest.queue)) in tried:
                continue
            tried.add(lane)
            if (rate := self._rate_of(oldest.task)) and self._starts[oldest.task] >= rate.starts:
                continue
            plans = self._plans[oldest.task]
            if not plans.get(oldest.queue):
                in_lane = [job for job in self._waiting if (job.task, job.queue) == lane]
                plans[oldest.queue] = deque(starting_order(in_lane, (j for j in self.jobs if j.task == oldest.task)))
            if plans[oldest.queue]:
                return plans[oldest.queue].popleft()
        return None

    def run_delayed(self) -> None:
        """Run the jobs that are delayed now, shortest delay first, and as many more as one window of each rate allows.

        Those that they post with a delay stay.
        """
        self._starts.clear()
        for job in sorted((job for job in self.jobs if job.state == "delayed"), key=lambda job: job.delay):
            self._enqueue(job)
        self.run_queued()
