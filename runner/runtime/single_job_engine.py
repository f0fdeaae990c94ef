"""Does a runner's work for one job, where no runner is up."""

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

from runner.engine.events import AlertsStored, Fault
from runner.engine.loop import Engine
from runner.engine.mode import EngineMode
from runner.model.text import printable
from runner.operations.project import Project
from runner.runtime import relay_server
from runner.runtime.rescanner import Rescanner

if TYPE_CHECKING:
    from runner.notify.outbox import Outbox


class SingleJobEngine:
    def __init__(self, project: Project, job: int) -> None:
        self._outbox: Outbox | None = None
        self._mode = EngineMode(accepts=lambda _: not project.is_watched, only_job=job)
        self._engine = Engine(project.state, project.settings)
        self._engine.events.subscribe(AlertsStored, self._start_outbox)
        self._engine.events.subscribe(Fault, _print_fault)
        Rescanner(project, self._engine)
        self._relay = ExitStack()
        self._relay.enter_context(relay_server.serving(project))

    def step(self, retry_faults: bool) -> None:
        """A fault is raised, unless `retry_faults` is set and there is a run to record."""
        self._engine.step(self._mode, 0.05)
        if self._engine.fault and not (retry_faults and self._engine.launchers.runs):
            raise self._engine.fault

    def close(self) -> None:
        self._engine.close()
        self._relay.close()
        if self._outbox:
            self._outbox.drain()

    def _start_outbox(self, _: AlertsStored) -> None:
        if self._outbox is None:
            from runner.runtime.alert_delivery import outbox_for  # Most runs raise no alert, and it is slow to import.

            self._outbox = outbox_for(self._engine)
            self._outbox.start()
            self._outbox.wake()


def _print_fault(fault: Fault) -> None:
    if fault.error and fault.source != "engine":  # `step` raises the engine's own.
        print(printable(f"scriptrunner: {fault.error}"), file=sys.stderr)
