"""The profile function for one import. It skips work of the standard library's that has no bearing on the verdict.

Python runs at half speed under a profile function, and most of an import's calls are spent on finding modules,
executing standard ones and compiling regular expressions. What a package does while it calls other parts of the
standard library is always watched.
"""

from __future__ import annotations

import _thread
import os
import sys

from ...imports import is_standard
from ..process_state import Setting, live_list
from ..step import NotAhead
from .activity import WATCHED_MODULES, Activity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import FrameType
    from typing import Any

# Each import of a new module is a `with` block of one of these.
_LockManager: Any = sys.modules["_frozen_importlib"]._ModuleLockManager
_IMPORTERS = ("_frozen_importlib", "importlib._bootstrap")
_NOTED_MODULES = frozenset((*WATCHED_MODULES, *_IMPORTERS, "re"))
_FINAL_CALLS = {"fork", "forkpty", "setprofile", "settrace", "enable", "use_tool_id"}
_WARNINGS_ARE_ERRORS = ("error", None, Warning, None, 0)
_RE_DEBUG = 128


class ImportProfile:
    def __init__(
        self,
        load: FrameType,
        activity: Activity,
        on_loaded: Callable[[bool], None],
        on_error: Callable[[FrameType, Exception], None],
    ) -> None:
        """It calls `on_loaded` when the frame `load` returns, with whether the import succeeded."""
        self._activity = activity
        self._encode_key: Any = None  # That of os.environ, while paused.
        note_module, ignored_calls, resume = activity.modules.add, activity.ignored_calls, self._resume

        def on_event(frame: FrameType, event: str, argument: Any) -> None:  # It gets many, so it does little.
            try:
                if event == "call":
                    note_module(module := frame.f_globals.get("__name__"))
                    if module in _NOTED_MODULES:
                        self._on_call(frame, module)
                elif event == "c_call":
                    if argument.__name__ not in ignored_calls:
                        self._on_builtin(frame, argument)
                elif frame is load and event == "return":
                    on_loaded(argument is not None)
            except RecursionError:  # There is no room to stop in, either.
                pass
            except Exception as error:
                on_error(load, error)

        class ResumingLockManager(_LockManager):  # type: ignore[misc]
            def __exit__(self, *error: object) -> None:
                super().__exit__(*error)
                resume()

        self.function, self._resuming = on_event, ResumingLockManager

    def _on_call(self, frame: FrameType, module: str) -> None:
        if module in WATCHED_MODULES:
            self._activity.note_call(frame, module)
        elif module == "re":
            if frame.f_code.co_name == "_compile":
                _compile_into_cache(frame)
        elif frame.f_code is _LockManager.__init__.__code__:
            frame.f_locals["self"].__class__ = self._resuming
            self._pause()

    def _on_builtin(self, frame: FrameType, builtin: Any) -> None:
        if builtin.__name__ not in _FINAL_CALLS:
            self._activity.note_builtin(frame, builtin)
        elif builtin.__name__ != "enable" or builtin.__qualname__.startswith("Profile"):  # Not gc.enable, say.
            raise NotAhead("it forks, or starts a profiler or a debugger, as it is imported")

    def _pause(self) -> None:
        """Until the nested import ends, or loads code that is not standard. Reads of variables are still noted."""
        self._encode_key = encode_key = os.environ.encodekey

        def noting(key: str) -> Any:
            self._activity.note_call(sys._getframe(1), "os")
            return encode_key(key)

        os.environ.encodekey = noting
        sys.setprofile(None)

    def note_code(self, path: str, names: Iterable[str] = ()) -> None:
        """The code in that file is about to be executed or loaded. A name in angle brackets is no file."""
        if not path.startswith("<") and not is_standard(path):
            self._resume()
        elif self._encode_key:
            self._activity.unwatched_names.update(names)

    def _resume(self) -> None:
        if self._encode_key:
            self.end()
            sys.setprofile(self.function)

    def end(self) -> None:
        if self._encode_key:
            os.environ.encodekey, self._encode_key = self._encode_key, None


def _compile_into_cache(frame: FrameType) -> None:
    """What a profile function calls is not profiled, and the call in that frame then finds the pattern in the cache.

    A pattern with an error or a warning is left to that call, so that the message names the right line.
    """
    pattern, flags = frame.f_locals["pattern"], frame.f_locals["flags"]
    if type(pattern) in (str, bytes) and isinstance(flags, int) and not int(flags) & _RE_DEBUG and not _thread._count():
        (filters := live_list(Setting.WARNINGS)).insert(0, _WARNINGS_ARE_ERRORS)
        try:
            frame.f_globals["_compile"](pattern, flags)
        except Exception:
            pass
        finally:
            filters.remove(_WARNINGS_ARE_ERRORS)
