"""Does a runner's work for one job at a time: where no runner is up, and for `run --here`."""

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

from runner.engine import registry
from runner.engine.events import AlertsStored, Fault, FileOutdated
from runner.engine.loop import Engine
from runner.engine.mode import EngineMode
from runner.launcher.snapshot import import_from_snapshot
from runner.model.text import printable
from runner.operations.project import Project
from runner.runtime import relay_server
from runner.runtime.rescanner import Rescanner
from runner.store.state import LAUNCHERS_FOLDER

if TYPE_CHECKING:
    from runner.notify.outbox import Outbox


class SingleJobEngine:
    def __init__(self, project: Project, here: bool) -> None:
        """With `here`, its runs get this process's input and variables, and it does not give way to a runner."""
        self._project, self._here = project, here
        self._outbox: Outbox | None = None
        self._mode = EngineMode(accepts=lambda _: here or not project.is_watched)
        self._engine = Engine(project.state, project.settings._replace(inherit_env=True) if here else project.settings)
        import_from_snapshot(project.state.path(LAUNCHERS_FOLDER))
        if here and sys.stdin:
            self._engine.launchers.stdin = sys.stdin.fileno()
        self._engine.events.subscribe(AlertsStored, self._start_outbox)
        self._engine.events.subscribe(Fault, _print_fault)
        if project.is_watched:
            self._engine.events.subscribe(FileOutdated, self._reload_tasks)
        else:
            Rescanner(project, self._engine)
        self._was_idle = False
        self._relay = ExitStack()
        self._relay.enter_context(relay_server.serving(project))

    def step(self, job: int, retry_faults: bool) -> None:
        """A fault is raised, unless `retry_faults` is set and there is a run to record."""
        # A runner does not know of the job of `run --here`, so it does not say when a lock is free.
        if job != self._mode.only_job or (self._here and not self._engine.launchers.runs and self._was_idle):
            self._mode = self._mode._replace(only_job=job)
            self._engine.wake()
        self._was_idle = not self._engine.step(self._mode, 0.05)
        if self._engine.fault and not (retry_faults and self._engine.launchers.runs):
            raise self._engine.fault

    def close(self) -> None:
        self._engine.close()
        self._relay.close()
        if self._here:
            self._project.state.wake()  # The run may have freed a lock, or made jobs for the runner.
        if self._outbox:
            self._outbox.drain()

    def _reload_tasks(self, _: FileOutdated) -> None:
        """The runner stores each edit."""
        self._engine.registry = registry.stored(self._project.state, self._project.settings)

    def _start_outbox(self, _: AlertsStored) -> None:
        if self._outbox is None:
            from runner.runtime.alert_delivery import outbox_for  # Most runs raise no alert, and it is slow to import.

            self._outbox = outbox_for(self._engine)
            self._outbox.start()
            self._outbox.wake()


def _print_fault(fault: Fault) -> None:
    if fault.error and fault.source != "engine":  # `step` raises the engine's own.
        print(printable(f"scriptrunner: {fault.error}"), file=sys.stderr)
