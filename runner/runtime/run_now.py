"""Follows jobs that were asked for by hand: through the runner if one is up, or else with an engine of its own."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from runner.model.errors import UserError
from runner.model.job import Job, JobState
from runner.model.run import Chunk, Run
from runner.model.task import Task
from runner.operations.actions import manual_jobs
from runner.operations.exclusion import ownership
from runner.operations.history.logs import Tail
from runner.operations.project import Project
from runner.operations.task_state import waiting
from runner.store.job_feed import JobFeed
from runner.store.queue import job_records
from runner.store.records import claims, runs

if TYPE_CHECKING:
    from runner.runtime.single_job_engine import SingleJobEngine

CHECK_INTERVAL_S = 0.2  # For an interrupt, and for the runner's end. News of the job wakes it at once.
_UNFINISHED = (JobState.DELAYED, JobState.READY, JobState.RUNNING)


class Follower:
    """Make it before the jobs are stored. `on_wait` is told what a job waits for. An interrupt withdraws them all."""

    def __init__(
        self, project: Project, on_output: Callable[[Chunk], None], on_wait: Callable[[str], None], here: bool = False
    ) -> None:
        self._project, self._db, self._here = project, project.state.db, here
        self._on_output, self._on_wait = on_output, on_wait
        self._last_earlier_run = runs.last_id(self._db)
        self._jobs: Sequence[int] = ()
        self._engine: SingleJobEngine | None = None
        self._feed = JobFeed(project.state)
        self.is_interrupted = False

    def follow(self, task: Task, jobs: Sequence[int]) -> Iterator[Run]:
        """Each job's last run, in order. A job that was withdrawn or removed before it started has none."""
        self._jobs = jobs
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._interrupt)
        try:
            yield from filter(None, (self._follow(task, job) for job in jobs))
        finally:
            self._feed.close()
            if self._engine:
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # Alerts that are being sent go on alone.
                self._engine.close()

    def follow_one(self, task: Task, job: int) -> Run:
        if ended := list(self.follow(task, [job])):
            return ended[0]
        raise UserError(f"{task.spec.name} was {'interrupted' if self.is_interrupted else 'removed'} before it started")

    def _interrupt(self, *_: object) -> None:
        self.is_interrupted = True

    def _follow(self, task: Task, id: int) -> Run | None:
        tail: Tail | None = None
        last: Run | None = None
        withdrawn: Job | None = None  # As it was then. If it has moved on since, it may have escaped.
        explain_at: float | None = time.monotonic() + 1
        while True:
            job = job_records.find(self._db, id)
            job = job if job and job.state in _UNFINISHED else None
            if self.is_interrupted and job and job != withdrawn:
                manual_jobs.withdraw(self._project, self._jobs, "interrupted")
                withdrawn = job
                continue
            under_way = job is not None or any(claim.job == id for claim in claims.every(self._db))
            seen = last.id if last else self._last_earlier_run
            if tail is None and (run := runs.of_job(self._db, task.id, id, seen)):
                tail, explain_at = Tail(self._project, run), None
            if tail:
                for chunk in tail.read():
                    self._on_output(chunk)
                if tail.ended:
                    last, tail = tail.run, None  # It may have asked to continue, or be retried.
                    continue
            elif not under_way:
                return last
            elif explain_at and job and job.state == JobState.READY and time.monotonic() > explain_at:
                explain_at = None
                self._on_wait(f"{task.spec.name} waits for {waiting.awaited(self._project, task, job)}")
            self._wait(id, is_for_this_host=job is None or job.host == self._project.state.host)

    def _wait(self, job: int, is_for_this_host: bool) -> None:
        if self._engine is None and is_for_this_host and (self._here or not self._project.is_watched):
            from runner.runtime.single_job_engine import SingleJobEngine

            if ownership.other_owner(self._project.settings) is not None:
                manual_jobs.withdraw(self._project, self._jobs, "interrupted")
                ownership.require_own(self._project.settings, "run --here" if self._here else "a run with no runner up")
            self._engine = SingleJobEngine(self._project, self._here)
        if self._engine:
            self._engine.step(job, retry_faults=not self.is_interrupted)
        else:
            self._feed.wait_for(job, CHECK_INTERVAL_S)
