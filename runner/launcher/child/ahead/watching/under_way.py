"""An import that is being watched: what it does that raises no event, and what it costs."""

from __future__ import annotations

import gc
import os
import sys
import time

from ...hazards import descriptors, shared_descriptor
from ..process_state import is_third_party
from .activity import Act, Activity
from .call_probes import CallProbes
from .import_profile import ImportProfile
from .native_code import Library, loaded_libraries

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import FrameType
    from typing import Any

_LIST_READERS = ["__getitem__", "__iter__", "__reversed__", "__contains__", "__len__", "__eq__", "__ne__", "__repr__"]
_LIST_READERS += ["copy", "count", "index"]
_LISTS = {"argv": Act.ARGUMENTS, "orig_argv": Act.ARGUMENTS, "path": Act.PATH}


class ImportUnderWay:
    """Holds all that watches one import, until `end`: its profile function, its probes, and parts of `sys`.

    A forkserver has another command line, script and sys.path, so each use of those is noted.
    """

    def __init__(
        self,
        module: str,
        own_changes: str,
        activity: Activity,
        profile: ImportProfile,
        on_probe: Callable[[str, FrameType], None],
    ) -> None:
        """A module may keep a probe and call it after `end`, so `on_probe` can outlast `activity`."""
        self.module, self.own_changes, self._activity, self.profile = module, own_changes, activity, profile
        self.libraries = loaded_libraries()
        self._descriptors, self._threads, self._draws = descriptors(), _threads(), _draws()
        self._cpu_s, self._memory_kb = time.process_time(), _memory_kb()
        self._script = sys.modules["__main__"]
        self._script_holders = self._count_script_holders()
        self._script.__class__ = self._noting(type(sys), Act.SCRIPT, ["__getattribute__"])
        # A list cannot change its class, so a copy takes its place.
        self._originals = {name: items for name in _LISTS if type(items := getattr(sys, name, None)) is list}
        self._copies = {
            name: self._noting(list, _LISTS[name], _LIST_READERS)(items) for name, items in self._originals.items()
        }
        vars(sys).update(self._copies)
        self._probes = CallProbes(on_probe)

    def _noting(self, base: type, act: str, methods: Iterable[str]) -> Any:
        activity = self._activity

        def noting(name: str) -> Any:
            def method(*args: object) -> Any:
                caller = sys._getframe(1)
                if act == Act.ARGUMENTS or is_third_party(caller.f_globals.get("__name__")):
                    activity.note(act, caller)
                return getattr(base, name)(*args)

            return method

        return type(base.__name__, (base,), {"__slots__": (), **{name: noting(name) for name in methods}})

    def _count_script_holders(self) -> int:
        return sys.getrefcount(self._script) - ("__mp_main__" in sys.modules)

    def end(self) -> None:
        self._restore_sys()
        self._probes.remove()
        self.profile.end()

    def _restore_sys(self) -> None:
        self._script.__class__ = type(sys)
        if self._count_script_holders() > self._script_holders:
            self._activity.acts.add(Act.SCRIPT)
        for name, original in self._originals.items():
            copy = self._copies.pop(name)
            for method in _LIST_READERS:
                delattr(type(copy), method)
            original[:] = copy
            is_in_place = vars(sys).get(name) is copy
            vars(sys).update({name: original} if is_in_place else {})
            unheld: list[str] = []
            if sys.getrefcount(copy) > sys.getrefcount(unheld):  # As after `from sys import argv`.
                _replace_in_dicts(copy, original)
            if sys.getrefcount(copy) > sys.getrefcount(unheld) and is_in_place:  # As a default argument.
                _replace_in_dicts(original, copy)
                setattr(sys, name, copy)

    def costs(self) -> tuple[int, int]:
        return int((time.process_time() - self._cpu_s) * 1000), _memory_kb() - self._memory_kb

    def leftovers(self, libraries: dict[str, Library]) -> set[str]:
        """What the import has left behind, as far as it shows. OpenBLAS ends its threads for a fork."""
        found = {
            Act.THREAD: _threads() > self._threads and not any("openblas" in path for path in libraries),
            Act.OPEN_FILE: shared_descriptor(self._descriptors),
            Act.RANDOM: any(now not in (before, None) for before, now in zip(self._draws, _draws())),
        }
        return {act for act, is_found in found.items() if is_found}


def _replace_in_dicts(old: object, new: object) -> None:
    """That includes the namespaces of the modules that this process has imported."""
    for holder in gc.get_referrers(old):
        if type(holder) is dict:
            holder.update({key: new for key, value in holder.items() if value is old})


def _threads() -> int:
    return len(os.listdir("/proc/self/task"))


def _memory_kb() -> int:
    """Without the pages of files, which processes share."""
    with open("/proc/self/statm", "rb") as file:
        _, resident, shared, *_ = map(int, file.read().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE") // 1024


def _draws() -> list[int | None]:
    """The positions of the generators of `random` and numpy, which C may draw from. None before the first draw."""
    standard = getattr(sys.modules.get("random"), "_inst", None)
    numpys = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    positions = [
        standard.getstate()[1][-1] if standard else 623,
        numpys.get_state(legacy=False)["state"].get("pos", 623) if numpys else 623,
    ]
    return [position if position < 623 else None for position in positions]
