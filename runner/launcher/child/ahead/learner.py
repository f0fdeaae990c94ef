"""Watches a run's imports, and reports each that later runs can have made ahead, up to the first that they cannot.

It is the interpreter's profile function, so it adds no frame to a traceback. It stops early in the run: once the
task's own code has made `MAX_CALLS` calls, or has started a thread or a process of its own kind.
"""

from __future__ import annotations

import _thread
import fcntl
import os
import sys

from ..channel import CHANNEL, Channel, Record
from ..imports import is_installed, is_standard
from ..inputs import Aspect, report_search_path
from .judge import Import, OwnCode
from .known_packages import SETTERS
from .process_state import Contents, Settings, digest_of_effects, file_of, is_own, is_third_party, loaded_modules
from .step import NO_CODE, Mode, NotAhead, Step, digest
from .watching import statements
from .watching.activity import EVENTS, IMPORT_SYSTEM, WATCHED_MODULES, Act, Activity
from .watching.files import Files
from .watching.import_profile import ImportProfile
from .watching.native_code import Library, loaded_libraries
from .watching.under_way import ImportUnderWay
from .watching.variation import VARYING_VALUES, Variation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import FrameType
    from typing import Any

MAX_CALLS = 20_000
MAX_STEPS = 200
_HIGH_DESCRIPTOR = 200  # So that the run's own files get the numbers that they would have.
_LOAD = sys.modules["_frozen_importlib"]._load_unlocked.__code__
# After these, the process is no longer ours to watch. A signal handler could raise its exception inside our code.
_FINAL_CALLS = {
    **dict.fromkeys(("fork", "forkpty"), "forks"),
    **dict.fromkeys(("start_new_thread", "start_joinable_thread"), Act.THREAD),
    **dict.fromkeys(("signal", "alarm", "setitimer", "raise_signal", "kill"), "uses signals"),
    **dict.fromkeys(("setprofile", "settrace", "enable", "use_tool_id"), "may start a profiler or a debugger"),
    "closerange": "closes its descriptors",
}


class Learner:
    """Enter it round each piece of the task's code: the bootstrap, `active()` and the script."""

    def __init__(self, run_variables: set[str], volatile_paths: Sequence[str]) -> None:
        self._channel = _SpareChannel()
        report_search_path(self._channel)
        self._files = Files(self._channel)
        self._volatile_paths = set(volatile_paths)
        self._own_code = OwnCode(run_variables)
        self._activity = Activity(is_import=False)
        self._settings, self._contents = Settings(), Contents()
        self._calls_left, self._steps_left = MAX_CALLS, MAX_STEPS
        self._calls_at_last_step = MAX_CALLS - 1  # Entering the first file is a call.
        self._last_import = 0, 0  # The id of the frame that asked for it, and the place in that frame's code.
        self._unreported: dict[tuple[str, str], str] = {}  # The files that the task's code has read.
        self._import: ImportUnderWay | None = None
        self._variation: Variation | None = None
        self._is_learning = True
        self._profile: Any = None
        self._thread = _thread.get_ident()
        sys.addaudithook(lambda event, args: self._on_audit(event, args) if event in _AUDITED else None)

    def __enter__(self) -> None:
        if self._is_learning:
            self._files.is_recording = True
            self._set_profile(self._on_own_code)

    def __exit__(self, *_: object) -> None:
        if sys.getprofile() is not self._profile:  # Python removes it at the recursion limit. So does a profiler.
            self.stop()
        elif self._is_learning:
            self._set_profile(None)
            self._files.is_recording = False

    def _set_profile(self, function: Any) -> None:
        self._profile = function
        sys.setprofile(function)

    def stop(self) -> None:
        if self._is_learning:
            self._is_learning = False
            if sys.getprofile() is self._profile:
                self._set_profile(None)
            self._end_import()
            self._files.remove_probes()
            self._channel.close()
            del self._contents

    def _on_own_code(self, frame: FrameType, event: str, argument: Any) -> None:
        if event not in ("call", "c_call"):
            return
        module = frame.f_globals.get("__name__")
        try:
            if module in IMPORT_SYSTEM:
                if event == "call" and frame.f_code is _LOAD:
                    self._on_load(frame)
            elif not str(module).startswith("child.") and not _is_under_import_system(frame):
                self._note_own_call(frame, module, argument)
        except RecursionError:  # There is no room to stop in, either.
            pass
        except Exception as error:
            self._give_up(frame, error)

    def _note_own_call(self, frame: FrameType, module: Any, builtin: Any) -> None:
        activity = self._activity
        self._calls_left -= 1
        if builtin is None and (module, frame.f_code.co_name) in SETTERS:
            activity.note_call(frame, module)
            self._skip(frame)
        elif builtin is None:
            activity.modules.add(module)
            if module in WATCHED_MODULES:
                activity.note_call(frame, module)
        else:
            owner = getattr(builtin, "__module__", None) or type(getattr(builtin, "__self__", None)).__module__
            activity.modules.add(owner)
            if builtin.__name__ not in activity.ignored_calls:
                activity.note_builtin(frame, builtin)
            if is_third_party(owner):
                activity.acts.add(Act.NATIVE)
        if not self._variation and not VARYING_VALUES.isdisjoint(activity.acts):
            self._variation = Variation(frame, self._files.count())
        elif self._variation and builtin is None:
            self._variation.note_call(frame)
        cause = _FINAL_CALLS.get(builtin and builtin.__name__, "")
        if cause := cause or (f"makes {MAX_CALLS:,} calls" if self._calls_left < 0 else ""):
            if package := statements.next_import(frame):
                self._report_rest(package, f"the code before it {cause}; move the import up", package)
            self.stop()

    def _skip(self, setter: FrameType) -> None:
        """What that function calls and changes is not put down to the task's code."""
        package = setter.f_globals["__name__"]
        is_untouched = not self._contents.has_changed(package)

        def on_event(frame: FrameType, event: str, _: object) -> None:
            if frame is setter and event == "return":
                if is_untouched:
                    self._contents.accept_changes(package)
                self._set_profile(self._on_own_code)

        self._set_profile(on_event)

    def _on_load(self, frame: FrameType) -> None:
        spec = frame.f_locals["spec"]
        places = [spec.origin] if spec.has_location else [f"{p}/" for p in spec.submodule_search_locations or ()]
        if not all(map(is_installed, places)) or is_own(sys.modules.get(spec.name.partition(".")[0])):
            self._calls_left -= 1
            return
        own_changes = self._end_own_code(frame) if self._has_own_code_run(frame) else NO_CODE
        self._files.has_read_relative_path = False
        self._activity = activity = Activity(is_import=True)
        profile = ImportProfile(frame, activity, self._on_loaded, self._give_up)
        self._import = ImportUnderWay(
            spec.name, own_changes, activity, profile, on_probe=lambda act, caller: self._activity.note(act, caller)
        )
        self._set_profile(profile.function)

    def _has_own_code_run(self, load: FrameType) -> bool:
        """False if nothing but import statements lies between the last step and this one."""
        frame = statements.importer(load)
        (last_frame, start), self._last_import = self._last_import, (id(frame), frame.f_lasti)
        if self._calls_left != self._calls_at_last_step or last_frame not in (0, id(frame)) or start > frame.f_lasti:
            return True
        return not statements.has_only_imported(frame, start)

    def _end_own_code(self, frame: FrameType) -> str:
        before, self._settings = self._settings, Settings()
        self._contents.update()
        own = {name: file_of(module) for name in self._contents.added if is_own(module := sys.modules[name])}
        self._channel.send(Record.PROJECT_FILE, *(path for path in own.values() if not path.endswith("/")))
        for name in set(self._contents.added) - own.keys():
            raise NotAhead(f"the code before it puts {name} in sys.modules")
        count, read = self._files.count(), self._files.take()
        values_matter = not self._variation or self._variation.may_matter(frame, before, self._settings, count)
        self._own_code.add(self._activity, before, self._settings, self._contents, values_matter)
        for path in self._files.volatile(read, self._volatile_paths):
            self._own_code.varies_because = self._own_code.varies_because or f"reads {path}, which keeps changing"
        if not self._own_code.varies_because:  # After that, no import can count on those files.
            self._unreported |= read
        self._channel.send(Record.VARIABLE, *self._activity.variables)
        return self._settings.digest_of_changes(before)

    def _end_import(self) -> ImportUnderWay | None:
        under_way, self._import = self._import, None
        if under_way:
            under_way.end()
        return under_way

    def _on_loaded(self, has_succeeded: bool) -> None:
        if not (under_way := self._end_import()) or not has_succeeded:
            raise NotAhead("it failed")
        self._channel.send(Record.STEP, str(self._judge(under_way)))
        self._activity, self._calls_at_last_step = Activity(is_import=False), self._calls_left
        self._steps_left -= 1
        self._set_profile(self._on_own_code)
        if not self._steps_left:
            self.stop()

    def _judge(self, under_way: ImportUnderWay) -> Step:
        activity = self._activity
        for folder in activity.folders if Act.RANDOM not in activity.acts else ():  # Not one with a random name.
            self._files.note(Aspect.EXISTENCE, folder)
        read = self._files.take()
        self._files.is_recording = False
        cpu_ms, memory_kb = under_way.costs()
        activity.end()
        before, self._settings = self._settings, Settings()
        self._contents.update()
        self._channel.send(Record.VARIABLE, *activity.variables)
        self._files.report_searches()
        for name in self._contents.added:
            if is_own(sys.modules[name]):
                raise NotAhead(f"it imports your own {name}")
        if sources := {path for aspect, path in read if aspect == Aspect.CONTENT and path.endswith(".py")}:
            for path in sources.difference(map(file_of, loaded_modules().values())):  # Those are read for tracebacks.
                raise NotAhead(f"it reads your own {path}, and may run it")
        for path in self._files.volatile(read, self._volatile_paths):
            raise NotAhead(f"it reads {path}, which keeps changing")
        libraries = {path: Library(path) for path in loaded_libraries() - under_way.libraries}
        activity.acts |= under_way.leftovers(libraries)
        activity.acts.update([Act.FOLDER] if self._files.has_read_relative_path else [])
        seen = Import(activity, self._settings.changes(before), self._contents, libraries)
        mode = self._own_code.mode_for(seen)
        # A module that can be dropped does not depend on the code before it going the same way again.
        self._files.report(read | self._unreported if mode == Mode.CERTAIN else read)
        self._files.is_recording = True
        return Step(
            module=under_way.module,
            mode=mode,
            sharing=seen.sharing(),
            effects=digest_of_effects(seen.effects, self._contents.added),
            inputs=digest(sorted(read.items())),
            own_changes=under_way.own_changes,
            cpu_ms=cpu_ms,
            memory_kb=memory_kb,
        )

    def _give_up(self, load: FrameType, error: Exception) -> None:
        """The error is a verdict on that import, or such as a working folder that is gone. Neither may fail the run."""
        if isinstance(error, NotAhead):
            self._files.report(self._unreported)  # So that a change to one of them gives the import another chance.
            module = load.f_locals["spec"].name
            is_lost = _is_of_package(load.f_locals["spec"]) and statements.is_own_code(statements.importer(load))
            self._report_rest(module, str(error), module if is_lost else statements.next_import(load))
        self.stop()

    def _report_rest(self, module: str, cause: str, package: str) -> None:
        self._channel.send(Record.NOT_AHEAD, f"{module} {cause}")
        self._channel.send(Record.PACKAGE_LEFT, package)

    def _on_audit(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._is_learning or not self._files.is_recording or _thread.get_ident() != self._thread:
            return
        if event == "exec":
            names, path = getattr(args[0], "co_names", ()), getattr(args[0], "co_filename", "")
            self._activity.names.update(names)
            if self._import:
                self._import.profile.note_code(path, names)
        elif event == "import":
            if self._import and args[1]:  # Only a native module's event has a path.
                self._import.profile.note_code(args[1])
        else:
            self._activity.note_event(sys._getframe(2), event, args)


_AUDITED = {*EVENTS, "exec", "import"}


def _is_of_package(spec: Any) -> bool:
    return not is_standard(spec.origin) if spec.has_location else spec.origin is None  # A namespace package has none.


def _is_under_import_system(frame: FrameType) -> bool:
    """Whether a finder is at work in it, rather than the task's code."""
    for _ in range(4):
        if frame.f_code.co_name == "<module>" or not (caller := frame.f_back):
            return False
        if caller.f_globals.get("__name__") in IMPORT_SYSTEM or str(caller.f_globals.get("__name__")).startswith(
            "child."
        ):
            return caller.f_code.co_name != "_is_active"
        frame = caller
    return False


class _SpareChannel(Channel):
    """A copy of the channel, which is closed before the script starts. The script may close this one too."""

    def __init__(self) -> None:
        super().__init__()
        self.fd = fcntl.fcntl(CHANNEL, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
        self._inode = os.fstat(self.fd).st_ino

    def _is_open(self) -> bool:
        try:
            return os.fstat(self.fd).st_ino == self._inode
        except OSError:
            return False

    def send(self, kind: str, *texts: str) -> None:
        if texts and self._is_open():
            super().send(kind, *texts)

    def close(self) -> None:
        if self._is_open():
            os.close(self.fd)
