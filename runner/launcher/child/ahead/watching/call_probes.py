"""Notices calls of `os.urandom` and `os.getpid` that come from compiled code, which a profile function does not see."""

from __future__ import annotations

import os
import sys

from ..process_state import namespace
from .activity import Act

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_ACTS = {"urandom": Act.RANDOM, "getpid": Act.PID}


class _Probe:
    def __init__(self, function: Any, note: Callable[[str, FrameType], None]) -> None:
        self.__wrapped__, self.__name__, self._note = function, function.__name__, note

    @property
    def __call__(self) -> Any:
        """As a property, it has returned before the function runs, and so is in no traceback."""
        self._note(_ACTS[self.__name__], sys._getframe().f_back or sys._getframe())
        return self.__wrapped__

    def __reduce__(self) -> Any:
        return next, (iter([self.__wrapped__]),)


class CallProbes:
    """They take the functions' places from the start of an import until `remove`."""

    def __init__(self, note: Callable[[str, FrameType], None]) -> None:
        self._known = set(sys.modules)
        self._probes = {name: _Probe(getattr(os, name), note) for name in _ACTS}
        vars(os).update(self._probes)

    def remove(self) -> None:
        """Also from the new modules that have imported them by name."""
        for names in [vars(os), *(namespace(sys.modules.get(name)) for name in set(sys.modules) - self._known)]:
            for name, probe in self._probes.items():
                names.update({key: probe.__wrapped__ for key in (name, f"_{name}") if names.get(key) is probe})
