"""Batches: runs that the engine has claimed together, for one worker to do one after another.

Each run names the one before it in `follows`, and starts as soon as that has succeeded, with no round trip to the
engine. If a run ends in any other way, or is slow, the rest of its batch is returned for other workers to take.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import lru_cache

from runner.launcher.event_loop import EventLoop
from runner.launcher.protocol import Ended, Returned
from runner.launcher.run.execution import Run, WorkerKey

_MAX_ENGINE_SILENCE_S = 2  # An engine that works acknowledges each run. One that is frozen may have lost its claims.


class Batches:
    def __init__(
        self, loop: EventLoop, runs: Mapping[int, Run], ready: deque[Run], give_back: Callable[[Run], None]
    ) -> None:
        self._loop = loop
        self._runs = runs
        self._ready = ready
        self._give_back = give_back
        self._next: dict[int, Run] = {}  # By the id of the run that it waits for.
        self._last_success: dict[WorkerKey, tuple[Run, Ended]] = {}  # For a run that arrives after that has ended.
        self.engine_heard_at = 0.0

    def add(self, run: Run) -> None:
        previous = self._runs.get(run.follows)
        if previous and previous.id not in self._next:
            self._next[previous.id] = run
            self._loop.wake_by(previous.begun + run.max_wait_s)
        elif (success := self._last_success.get(run.worker)) and success[0].id == run.follows:
            self._start_after(run, *success)
        else:
            self._give_back(run)

    def return_rest_if_slow(self, run: Run, now: float) -> None:
        if (following := self._next.get(run.id)) and self._loop.is_due(run.begun + following.max_wait_s, now):
            self._return_rest(run)

    def advance(self, run: Run, outcome: Ended | Returned) -> bool:
        """The run is over. True if the next one of its batch is now ready."""
        if isinstance(outcome, Ended) and outcome.status == "succeeded":
            self._last_success[run.worker] = run, outcome
            following = self._next.get(run.id)
            is_engine_awake = time.monotonic() < self.engine_heard_at + _MAX_ENGINE_SILENCE_S
            if following and following.id in self._runs and is_engine_awake:
                self._start_after(self._next.pop(run.id), run, outcome)
                return True
        self._return_rest(run)
        return False

    def forget(self, task: str) -> None:
        self._last_success = {key: last for key, last in self._last_success.items() if key.task != task}

    def _return_rest(self, run: Run) -> None:
        following = self._next.pop(run.id, None)
        while following:
            run, following = following, self._next.pop(following.id, None)
            self._give_back(run)

    def _start_after(self, run: Run, previous: Run, success: Ended) -> None:
        run.variables = inherited_variables(run.id, previous.variables, success) | run.variables
        self._ready.append(run)


def inherited_variables(run: int, previous: dict[str, str], success: Ended) -> dict[str, str]:
    """The variables of a run, from those of the one before it and from how that went."""
    second, ms = divmod(success.started_at, 1000)
    return previous | {
        "TASK_RUN_ID": str(run),
        "TASK_ITERATIONS": str(int(previous.get("TASK_ITERATIONS", 0)) + 1),
        "TASK_CONSECUTIVE_ERRORS": "0",
        "TASK_LAST_EXECUTION_DATE": f"{_iso_time(second)}.{ms:03}+00:00",
        "TASK_LAST_EXECUTION_TIME": str(success.ended_at - success.started_at),
    }


@lru_cache(maxsize=1)
def _iso_time(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
