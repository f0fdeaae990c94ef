"""Does a runner's work for one job, where no runner is up."""

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

from runner.engine.events import Observer
from runner.engine.loop import Engine, Remit
from runner.model.text import printable
from runner.operations.project import Site
from runner.runtime import relay_server
from runner.runtime.rescanner import Rescanner

if TYPE_CHECKING:
    from runner.notify.outbox import Courier


class StandIn(Observer):
    def __init__(self, site: Site, job: int) -> None:
        self._site = site
        self._courier: Courier | None = None
        remit = Remit(takes=lambda ready: ready.id == job and not site.is_watched)
        self._engine = Engine(site.state, site.settings, self, remit)
        Rescanner(site, self._engine)
        self._relay = ExitStack()
        self._relay.enter_context(relay_server.serving(site))

    def step(self, patiently: bool) -> None:
        """With patience, a fault is waited out while there is a run to record."""
        self._engine.step(0.05)
        if self._engine.fault and not (patiently and self._engine.launchers.runs):
            raise self._engine.fault

    def close(self) -> None:
        self._engine.close()
        self._relay.close()
        if self._courier:
            self._courier.drain()

    def alerts_stored(self) -> None:
        if self._courier is None:
            from runner.notify.outbox import Courier

            self._courier = Courier(self._site.state, lambda: self._engine.roster, _say_fault)
            self._courier.start()
        self._courier.wake()


def _say_fault(_source: str, error: BaseException | str | None) -> None:
    if error:
        print(printable(f"scriptrunner: {error}"), file=sys.stderr)
