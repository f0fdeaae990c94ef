"""For an engine with no watcher: checks the folder before a cycle, so that it never goes on with old tasks."""

import time

from runner.catalog.digest import folder_digest
from runner.engine.events import CycleStarting, FileOutdated
from runner.engine.loop import Engine
from runner.model.errors import UserError
from runner.operations.project import Project

MIN_INTERVAL_S = 0.1
MAX_SHARE_OF_TIME = 0.05


class Rescanner:
    def __init__(self, project: Project, engine: Engine) -> None:
        self._project, self._engine = project, engine
        began = time.monotonic()
        self._digest = folder_digest(project.settings)
        self._next_check = _next_check_after(began)
        engine.events.subscribe(FileOutdated, lambda _: self.scan())
        engine.events.subscribe(CycleStarting, lambda _: self._check())

    def scan(self, may_fork: bool = False) -> None:
        from runner.catalog.catalog import Catalog

        listing = Catalog(self._project.flags, may_fork).scan()
        self._engine.offer(listing, self._digest)
        if listing.unread:
            self._digest = ""  # A file is still being written, and closing it will not change the digest.

    def _check(self) -> None:
        began = time.monotonic()
        if began < self._next_check:
            return
        try:
            if self._digest != (digest := folder_digest(self._project.settings)):
                self._digest = digest
                self.scan()
        except UserError:
            pass  # A broken scriptrunner.toml keeps its last good tasks, as under `watch`.
        self._next_check = _next_check_after(began)


def _next_check_after(began: float) -> float:
    """The longer a check took, the later the next."""
    return time.monotonic() + max(MIN_INTERVAL_S, (time.monotonic() - began) / MAX_SHARE_OF_TIME)
