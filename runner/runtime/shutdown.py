"""How a runner stops: it waits for each run as long as its task says, and then leaves it or ends it."""

import os
import signal
import time
from types import TracebackType
from typing import Any

from runner.engine.loop import Engine
from runner.model.run import Claim
from runner.model.task import Origin, Source, TaskSpec
from runner.model.text import counted
from runner.runtime.log import Log
from runner.runtime.pid1 import UNDER_INIT
from runner.schedule.durations import format_duration

_KILL_TAKES = 7  # Seconds: KILL follows TERM after 5.


class Shutdown:
    def __init__(self, engine: Engine, log: Log, handle_signals: bool = True) -> None:
        self._engine, self._log = engine, log
        self._numbers = (signal.SIGINT, signal.SIGTERM) if handle_signals else ()
        self._before: dict[int, Any] = {}
        self.requested = 0

    def __enter__(self) -> "Shutdown":
        self._before = {number: signal.signal(number, self._request) for number in self._numbers}
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _request(self, *_: object) -> None:
        self.requested += 1
        self._engine.wakeup_pipe.ring()

    def wind_down(self) -> None:
        engine, began = self._engine, time.monotonic()
        engine.mode.plans, engine.mode.takes = False, None
        # Under our own init, in a container, no run can outlive the runner.
        last_process = os.environ.get(UNDER_INIT) == str(os.getppid())
        engine.step(0)
        if engine.launchers.runs and not last_process:
            self._say_what_runs()
        ending: dict[int, float] = {}
        while True:
            waited, awaited = time.monotonic() - began, False
            for claim in list(engine.launchers.runs.values()):
                wait, force = self._terms(claim)
                if last_process or self.requested > 1 or (force and waited * 1000 >= wait):
                    engine.launchers.stop(claim.run, "the runner was stopped")
                    ending.setdefault(claim.run, waited + _KILL_TAKES)
                awaited |= waited < ending.get(claim.run, wait / 1000)
            if not awaited:
                break
            engine.launchers.flush()
            engine.step(0.05)
        if left := len(engine.launchers.runs):
            self._log.info(f"leaving {counted(left, 'run')} to finish; the next runner or command records the outcome")

    def _terms(self, claim: Claim) -> tuple[int, bool]:
        task = self._engine.registry.tasks.get(claim.task)
        spec = task.spec if task else TaskSpec("", Source(Origin.SCRIPT, "", ""))
        return spec.stop_wait, spec.force_stop

    def _say_what_runs(self) -> None:
        claims = {(claim.task, claim.worker): claim for claim in reversed(self._engine.launchers.runs.values())}
        tasks = self._engine.registry.tasks
        named = [
            f"{tasks[c.task].spec.name} (run {c.run})" if c.task in tasks else f"run {c.run}" for c in claims.values()
        ]
        more = f" and {len(named) - 5} more" if len(named) > 5 else ""
        longest = format_duration(max(self._terms(claim)[0] for claim in claims.values()))
        self._log.info(
            f"stopping: waiting up to {longest} for {', '.join(named[:5])}{more}; Ctrl-C again ends the runs"
        )
