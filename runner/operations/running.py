"""Runs a task now and follows it: through the runner if one is up, and otherwise with an engine of its own."""

import signal
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from runner.model.errors import Refused
from runner.model.records import Chunk, JobState, Run, Task
from runner.model.text import printable
from runner.operations import steering
from runner.operations.following import Tail
from runner.operations.site import Site
from runner.store import claims, jobs, runs

if TYPE_CHECKING:
    from runner.engine.engine import Engine
    from runner.notify.courier import Courier

_POLL = 0.01


def _say_fault(source: str, error: BaseException | str | None) -> None:
    if error:
        print(printable(f"scriptrunner: {error}"), file=sys.stderr)


class ManualRun:
    def __init__(self, site: Site, task: Task, payload: str | None) -> None:
        self._site, self._db, self._task = site, site.state.db, task
        self._seen = runs.last_id(self._db)
        self._job = steering.request_run(site, task, payload)
        self._engine: Engine | None = None
        self._courier: Courier | None = None
        self._interrupts = 0

    def follow(self, on_output: Callable[[Chunk], None], on_wait: Callable[[], None]) -> Run:
        """Returns the job's last run. An interrupt stops it."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._interrupt)
        try:
            return self._follow(on_output, on_wait)
        finally:
            if self._engine:
                self._engine.close()
            if self._courier:
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # What is being sent goes on alone.
                self._courier.drain()

    def _send_alerts(self) -> None:
        """With no runner up, nobody else would."""
        if self._courier is None and (engine := self._engine):
            from runner.notify.courier import Courier

            self._courier = Courier(self._site.state, lambda: engine.roster, _say_fault)
            self._courier.start()
        elif self._courier:
            self._courier.wake()

    def _interrupt(self, *_: object) -> None:
        self._interrupts += 1

    def _follow(self, on_output: Callable[[Chunk], None], on_wait: Callable[[], None]) -> Run:
        tail: Tail | None = None
        last: Run | None = None
        patient_until: float | None = time.monotonic() + 1
        cancelled = False
        while True:
            if self._interrupts and not cancelled:
                cancelled = self._cancel()
            job = jobs.get(self._db, self._job)
            under_way = job is not None or any(claim.job == self._job for claim in claims.every(self._db))
            if tail is None and (run := runs.of_job(self._db, self._task.id, self._job, self._seen)):
                tail, self._seen, patient_until = Tail(self._site, run), run.id, None
            if tail:
                for chunk in tail.read():
                    on_output(chunk)
                if tail.ended:
                    last, tail = tail.run, None  # It may have asked to continue.
                    continue
            elif not under_way:
                if last is None:
                    raise Refused(
                        f"{self._task.spec.name} was {'interrupted' if cancelled else 'removed'} before it started"
                    )
                return last
            elif patient_until and job and job.state == JobState.READY and time.monotonic() > patient_until:
                patient_until = None
                on_wait()
            self._pass_time(for_us=job is None or bool(job.host))

    def _cancel(self) -> bool:
        with self._db.write():
            claims.ask_to_stop(self._db, [c.run for c in claims.every(self._db) if c.job == self._job], "interrupted")
            jobs.delete(self._db, [self._job])
        self._site.state.wake()
        return True

    def _pass_time(self, for_us: bool) -> None:
        if self._engine is None and for_us and not self._site.is_watched:
            from runner.engine.engine import Engine, Remit
            from runner.engine.observer import Observer
            from runner.operations.rescanning import rescanner

            remit = Remit(takes=lambda job: job.id == self._job and not self._site.is_watched)
            observer = Observer()
            observer.alerts_stored = self._send_alerts  # type: ignore[method-assign]
            self._engine = Engine(self._site.state, self._site.settings, observer, remit)
            remit.recheck = rescanner(self._site, self._engine)
        if self._engine is None:
            time.sleep(_POLL)
        else:
            self._engine.step(_POLL if self._site.is_watched else 0.1)
            if self._engine.fault and (self._interrupts or not self._engine.launchers.runs):
                raise self._engine.fault
