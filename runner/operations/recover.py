"""Records what became of runs that outlived their runner, without starting anything."""

import time
from collections.abc import Callable
from contextlib import closing

from runner.engine.loop import Engine
from runner.engine.mode import RECORD_ONLY
from runner.operations.project import Project

REPLAY_TIME_S = 0.1  # Enough for an adopted launcher to report what happened while no engine listened.


def collect(project: Project, until: Callable[[], bool] = lambda: True) -> None:
    with closing(Engine(project.state, project.settings)) as engine:
        began = time.monotonic()
        engine.step(RECORD_ONLY, 0)
        while not engine.fault and (engine.launchers.runs or engine.launchers.filenos()):
            engine.step(RECORD_ONLY, 0.02)
            if time.monotonic() - began > REPLAY_TIME_S and (until() or not engine.launchers.runs):
                break
