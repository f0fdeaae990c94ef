"""Batches: runs that the engine has claimed together, for one worker to do one after another.

Each run names the one before it in `follows`, and starts as soon as that has succeeded, with no round trip to the
engine. If a run ends in any other way, is slow, or leaves its job to be continued, the rest of its batch is returned.
So other workers can take those, and none overtakes an unfinished job with the same key.

Only the first run of a batch is a `Run`. The others wait in its `followers`, as the requests that they came in.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Mapping

from runner.launcher.child.handout import following_variables
from runner.launcher.event_loop import EventLoop
from runner.launcher.protocol import Ended, Returned, Start
from runner.launcher.run.execution import Run, WorkerKey

_MAX_ENGINE_SILENCE_S = 2  # An engine that works acknowledges each run. One that is frozen may have lost its claims.


class Batches:
    def __init__(
        self,
        loop: EventLoop,
        runs: Mapping[int, Run],
        make_ready: Callable[[Start], Run],
        give_back: Callable[[int], None],
    ) -> None:
        self._loop = loop
        self._runs = runs
        self._make_ready = make_ready
        self._give_back = give_back
        # The variables and the end of each worker's last success, for a follower that arrives after that.
        self._last_success: dict[WorkerKey, tuple[dict[str, str], Ended]] = {}
        self.engine_heard_at = 0.0

    def add(self, request: Start) -> deque[Start] | None:
        """Returns where the runs that follow this one are to wait; None if it was returned."""
        for run in self._runs.values():
            if request.follows == (run.followers[-1].run if run.followers else run.id):
                run.followers.append(request)
                self._loop.wake_by(run.slow_at)
                return run.followers
        variables, success = self._last_success.get(WorkerKey(request.program.task, request.worker), ({}, None))
        if success and success.run == request.follows:
            return self._make_ready(inherit([request], variables, success)).followers
        self._give_back(request.run)
        return None

    def return_rest_if_slow(self, run: Run, now: float) -> None:
        if self._loop.is_due(run.slow_at, now):
            self.return_rest(run)

    def advance(self, run: Run, outcome: Ended | Returned) -> bool:
        """The run is over. True if the next one of its batch is now ready."""
        if isinstance(outcome, Ended) and outcome.status == "succeeded" and not outcome.continues:
            self._last_success[run.worker] = run.variables, outcome
            if run.followers and time.monotonic() < self.engine_heard_at + _MAX_ENGINE_SILENCE_S:
                self._make_ready(inherit([run.followers.popleft()], run.variables, outcome)).followers = run.followers
                return True
        self.return_rest(run)
        return False

    def return_rest(self, run: Run) -> None:
        while run.followers:
            self._give_back(run.followers.popleft().run)

    def return_from(self, id: int) -> None:
        """Return the follower with that id, if there is one, and those behind it."""
        for run in self._runs.values():
            ids = [request.run for request in run.followers]
            for _ in range(len(ids) - ids.index(id) if id in ids else 0):
                self._give_back(run.followers.pop().run)

    def forget(self, task: str) -> None:
        self._last_success = {key: last for key, last in self._last_success.items() if key.task != task}


def inherit(requests: list[Start], variables: dict[str, str], success: Ended) -> Start:
    """The last of these requests, with all its variables.

    They follow one another, behind a run that had `variables`. `success` is the end of the run just before the last.
    """
    iterations = int(variables.get("TASK_ITERATIONS", 0)) + len(requests)
    variables = dict(variables)
    for request in requests:
        if request.variables:
            variables.update(request.variables)
    ids = request.run, request.job, request.pipeline
    variables.update(following_variables(*ids, iterations, success.started_at, success.ended_at))
    return request._replace(variables=variables)
