"""For an engine with no watcher: reads the folder again when a script turns out to have changed."""

from collections.abc import Callable

from runner.engine.engine import Engine
from runner.operations.site import Site


def rescanner(site: Site, engine: Engine) -> Callable[[str], None]:
    def rescan(_script: str) -> None:
        from runner.catalog.folder import Catalog

        engine.offer(Catalog(site.flags).scan())

    return rescan
