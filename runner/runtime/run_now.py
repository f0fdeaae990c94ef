"""Runs a task now and follows it: through the runner if one is up, and otherwise with an engine of its own."""

import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from runner.model.errors import UserError
from runner.model.job import JobState
from runner.model.run import Chunk, Run
from runner.model.task import Task
from runner.operations import control, waiting
from runner.operations.exclusion import ownership
from runner.operations.logs import Tail
from runner.operations.project import Project
from runner.store import claims, jobs, runs

if TYPE_CHECKING:
    from runner.runtime.single_job_engine import SingleJobEngine

POLL_INTERVAL_S = 0.01


class ManualRun:
    def __init__(self, project: Project, task: Task, payload: str | None) -> None:
        self._project, self._db, self._task = project, project.state.db, task
        self._seen = runs.last_id(self._db)
        self._job = control.request_run(project, task, payload)
        self._engine: SingleJobEngine | None = None
        self._interrupts = 0

    def follow(self, on_output: Callable[[Chunk], None], on_wait: Callable[[str], None]) -> Run:
        """Returns the job's last run. An interrupt stops it. `on_wait` is told what the job waits for."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._interrupt)
        try:
            return self._follow(on_output, on_wait)
        finally:
            if self._engine:
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # Alerts that are being sent go on alone.
                self._engine.close()

    def _interrupt(self, *_: object) -> None:
        self._interrupts += 1

    def _follow(self, on_output: Callable[[Chunk], None], on_wait: Callable[[str], None]) -> Run:
        tail: Tail | None = None
        last: Run | None = None
        explain_at: float | None = time.monotonic() + 1
        cancelled = False
        while True:
            if self._interrupts and not cancelled:
                cancelled = self._cancel()
            job = jobs.get(self._db, self._job)
            under_way = job is not None or any(claim.job == self._job for claim in claims.every(self._db))
            if tail is None and (run := runs.of_job(self._db, self._task.id, self._job, self._seen)):
                tail, self._seen, explain_at = Tail(self._project, run), run.id, None
            if tail:
                for chunk in tail.read():
                    on_output(chunk)
                if tail.ended:
                    last, tail = tail.run, None  # It may have asked to continue.
                    continue
            elif not under_way:
                if last is None:
                    raise UserError(
                        f"{self._task.spec.name} was {'interrupted' if cancelled else 'removed'} before it started"
                    )
                return last
            elif explain_at and job and job.state == JobState.READY and time.monotonic() > explain_at:
                explain_at = None
                on_wait(waiting.awaited(self._project, self._task, job))
            self._wait(is_for_this_host=job is None or bool(job.host))

    def _cancel(self) -> bool:
        control.cancel_jobs(self._project, [self._job], "interrupted")
        self._project.state.wake()
        return True

    def _wait(self, is_for_this_host: bool) -> None:
        if self._engine is None and is_for_this_host and not self._project.is_watched:
            from runner.runtime.single_job_engine import SingleJobEngine

            if ownership.other_owner(self._project.settings) is not None:
                self._cancel()
                ownership.require_own(self._project.settings, "a run with no runner up")
            self._engine = SingleJobEngine(self._project, self._job)
        if self._engine:
            self._engine.step(retry_faults=not self._interrupts)
        else:
            time.sleep(POLL_INTERVAL_S)
