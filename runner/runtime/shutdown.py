"""How a runner stops: it waits for each run as long as its task says, and then leaves it or ends it."""

import os
import signal
import time
from types import TracebackType
from typing import Any

from runner.engine.loop import Engine
from runner.engine.mode import RECORD_ONLY
from runner.model.run import Claim
from runner.model.task import Origin, Source, TaskSpec
from runner.model.text import counted
from runner.runtime.log import Log
from runner.runtime.pid1 import UNDER_INIT
from runner.schedule.durations import format_duration

STOP_TIMEOUT_S = 7  # KILL follows TERM after 5.


class Shutdown:
    def __init__(self, engine: Engine, log: Log, handle_signals: bool = True) -> None:
        self._engine, self._log = engine, log
        self._signals = (signal.SIGINT, signal.SIGTERM) if handle_signals else ()
        self._old_handlers: dict[int, Any] = {}
        self.requests = 0  # How many signals have come.

    def __enter__(self) -> "Shutdown":
        self._old_handlers = {number: signal.signal(number, self._request) for number in self._signals}
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)

    def _request(self, *_: object) -> None:
        self.requests += 1
        self._engine.wake()

    def wind_down(self) -> None:
        engine, began = self._engine, time.monotonic()
        # Under our own init, in a container, no run can outlive the runner.
        runs_end_with_us = os.environ.get(UNDER_INIT) == str(os.getppid())
        engine.step(RECORD_ONLY, 0)
        if engine.launchers.runs and not runs_end_with_us:
            self._log_runs()
        deadlines: dict[int, float] = {}  # For the runs that were told to stop.
        while True:
            waited, awaited = time.monotonic() - began, False
            for claim in list(engine.launchers.runs.values()):
                spec = self._spec(claim)
                if runs_end_with_us or self.requests > 1 or (spec.force_stop and waited * 1000 >= spec.stop_wait):
                    engine.launchers.stop(claim.run, "the runner was stopped")
                    deadlines.setdefault(claim.run, waited + STOP_TIMEOUT_S)
                awaited |= waited < deadlines.get(claim.run, spec.stop_wait / 1000)
            if not awaited:
                break
            engine.launchers.flush()
            engine.step(RECORD_ONLY, 0.05)
        if left := len(engine.launchers.runs):
            self._log.info(f"leaving {counted(left, 'run')} to finish; the next runner or command records the outcome")

    def _spec(self, claim: Claim) -> TaskSpec:
        task = self._engine.registry.tasks.get(claim.task)
        return task.spec if task else TaskSpec("", Source(Origin.SCRIPT, "", ""))

    def _log_runs(self) -> None:
        claims = {(claim.task, claim.worker): claim for claim in reversed(self._engine.launchers.runs.values())}
        tasks = self._engine.registry.tasks
        named = [
            f"{tasks[c.task].spec.name} (run {c.run})" if c.task in tasks else f"run {c.run}" for c in claims.values()
        ]
        more = f" and {len(named) - 5} more" if len(named) > 5 else ""
        longest = format_duration(max(self._spec(claim).stop_wait for claim in claims.values()))
        self._log.info(
            f"stopping: waiting up to {longest} for {', '.join(named[:5])}{more}; Ctrl-C again ends the runs"
        )
