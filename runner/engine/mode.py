"""What an engine does in a step. `watch`, `tick` and `run` are the same engine in different modes."""

from collections.abc import Callable
from typing import NamedTuple

from runner.model.job import Job


class EngineMode(NamedTuple):
    """In every mode, it records the runs that end."""

    schedules: bool = False  # It makes jobs of due times and loops, and counts as its host's runner.
    is_tick: bool = False  # It runs briefly, so a time that passed since the last tick does not count as missed.
    accepts: Callable[[Job], bool] | None = None  # The jobs that it may start. None: it starts nothing.
    only_job: int | None = None  # It looks at no other job.


RECORD_ONLY = EngineMode()
WATCH = EngineMode(schedules=True, accepts=lambda job: True)
