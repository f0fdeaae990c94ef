"""Records what became of runs that outlived their runner, without starting anything."""

import time
from collections.abc import Callable
from contextlib import closing

from runner.engine.events import Observer
from runner.engine.loop import Engine, EngineMode
from runner.operations.project import Project

_REPLAY = 0.1  # A launcher that is reached again has had its say once it is quiet for this many seconds.


def collect(project: Project, until: Callable[[], bool] = lambda: True) -> None:
    with closing(Engine(project.state, project.settings, Observer(), EngineMode())) as engine:
        began = time.monotonic()
        engine.step(0)
        while not engine.fault and (engine.launchers.runs or engine.launchers.any_alive):
            engine.step(0.02)
            if time.monotonic() - began > _REPLAY and (until() or not engine.launchers.runs):
                break
