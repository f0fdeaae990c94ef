"""For an engine with no watcher: looks at the folder now and then, so that it never goes on with old tasks."""

import time

from runner.catalog.digest import folder_digest
from runner.engine.loop import Engine
from runner.model.errors import UserError
from runner.operations.project import Project


class Rescanner:
    def __init__(self, project: Project, engine: Engine) -> None:
        self._project, self._engine = project, engine
        self._stamp = folder_digest(project.settings)
        self._next_look = time.monotonic() + 0.1
        engine.mode.recheck = lambda script: self.scan()
        engine.mode.before_turn = self._look

    def scan(self) -> None:
        from runner.catalog.catalog import Catalog

        listing = Catalog(self._project.flags).scan()
        self._engine.offer(listing, self._stamp)
        if listing.unread:
            self._stamp = ""  # Closing a file changes no stamp.

    def _look(self) -> None:
        began = time.monotonic()
        if began < self._next_look:
            return
        try:
            if self._stamp != (stamp := folder_digest(self._project.settings)):
                self._stamp = stamp
                self.scan()
        except UserError:
            pass  # A broken scriptrunner.toml keeps its last good tasks, as under `watch`.
        self._next_look = time.monotonic() + max(0.1, 20 * (time.monotonic() - began))
