"""Which forkserver serves a command, and how many forkservers there may be."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from runner.launcher.forkserver.connection import Forkserver
from runner.launcher.forkserver.preload_policy import is_standard
from runner.launcher.process.command import Command
from runner.launcher.process.spawn import Setting

# Each kind of forkserver is started only while there are fewer than so many in all.
MAX_FOR_TAILORED = 6  # One that imports exactly what a script does.
MAX_FOR_PACKAGES = 9  # One that imports only a script's third-party packages.
MAX_FORKSERVERS = 12  # One that imports nothing, and so can serve any script.
_MIN_IDLE_TO_EVICT_S = 10

Modules = tuple[str, ...]


class _Key(NamedTuple):
    """What must be the same for two commands to share a forkserver."""

    python: tuple[str, ...]
    setting: Setting
    environment: frozenset[tuple[str, str]]
    preload_py: str
    preload: Modules
    folders: tuple[str, ...]  # Those that the preloading can import from.
    imports: frozenset[str]
    held_imports: frozenset[str]


class Forkservers:
    def __init__(self, start: Callable[[Command, Modules, Modules], Forkserver], max_idle_processes: float) -> None:
        self._start = start
        self._max_idle_processes = max_idle_processes
        self._by_key: dict[_Key, Forkserver] = {}
        self.all: list[Forkserver] = []  # Retired ones too, until they have exited.

    def choose(self, command: Command, imports: Modules, held_imports: Modules, since: float) -> Forkserver | None:
        """A forkserver that has imported nothing but what this command would. Its child imports the rest."""
        preload_py = command.program.hooks.preload_py
        folders = (*command.folders, *command.last_folders) if command.preload else ()
        folders += (command.program.root,) if preload_py else ()
        shared = command.find_python(), command.setting, command.environment, preload_py, command.preload, folders
        options: list[tuple[Modules, Modules, int]] = []
        if not preload_py:  # Scripts share one forkserver for each _preload.py, so that it really runs once.
            options.append((imports, held_imports, MAX_FOR_TAILORED))
            if packages := tuple(module for module in imports if not is_standard(module)):
                options.append((packages, (), MAX_FOR_PACKAGES))
        for modules, held, limit in [*options, ((), (), MAX_FORKSERVERS)]:
            key = _Key(*shared, frozenset(modules), frozenset(held))
            forkserver = self._by_key.get(key)
            if not forkserver or not forkserver.is_current(since, check_installed=True):
                if not self._make_room(limit):
                    continue
                forkserver = self._by_key[key] = self._start(command, modules, held)
                self.all.append(forkserver)
            if not forkserver.is_unusable and not forkserver.is_shadowed_for(command):
                return forkserver
        return None

    def _make_room(self, limit: int) -> bool:
        living = [forkserver for forkserver in self.all if not (forkserver.is_retired or forkserver.is_unusable)]
        limit = int(min(limit, self._max_idle_processes))
        if len(living) != limit:
            return len(living) < limit
        evictable = (forkserver for forkserver in living if not forkserver.preload_py)
        oldest = min(evictable, key=lambda forkserver: forkserver.needed_at, default=None)
        if not oldest or oldest.queue or oldest.needed_at > time.monotonic() - _MIN_IDLE_TO_EVICT_S:
            return False
        oldest.retire()
        return True

    def forget_retired(self) -> None:
        self._by_key = {key: forkserver for key, forkserver in self._by_key.items() if not forkserver.is_retired}
        self.all = [each for each in self.all if not each.is_retired or each.process.code is None]
