"""Does a runner's work for one job, where no runner is up."""

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

from runner.engine.events import Observer
from runner.engine.loop import Engine, EngineMode
from runner.model.text import printable
from runner.operations.project import Project
from runner.runtime import relay_server
from runner.runtime.rescanner import Rescanner

if TYPE_CHECKING:
    from runner.notify.outbox import Outbox


class SingleJobEngine(Observer):
    def __init__(self, project: Project, job: int) -> None:
        self._project = project
        self._outbox: Outbox | None = None
        mode = EngineMode(takes=lambda ready: ready.id == job and not project.is_watched)
        self._engine = Engine(project.state, project.settings, self, mode)
        Rescanner(project, self._engine)
        self._relay = ExitStack()
        self._relay.enter_context(relay_server.serving(project))

    def step(self, patiently: bool) -> None:
        """With patience, a fault is waited out while there is a run to record."""
        self._engine.step(0.05)
        if self._engine.fault and not (patiently and self._engine.launchers.runs):
            raise self._engine.fault

    def close(self) -> None:
        self._engine.close()
        self._relay.close()
        if self._outbox:
            self._outbox.drain()

    def alerts_stored(self) -> None:
        if self._outbox is None:
            from runner.notify.outbox import Outbox

            self._outbox = Outbox(self._project.state, lambda: self._engine.registry, _say_fault)
            self._outbox.start()
        self._outbox.wake()


def _say_fault(_source: str, error: BaseException | str | None) -> None:
    if error:
        print(printable(f"scriptrunner: {error}"), file=sys.stderr)
