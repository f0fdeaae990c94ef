"""Makes a plan's imports ahead of a run. Those that follow code of the task's are hidden until that code asks for them.

Just before it gives one out, it checks that the code has changed the same things as in the run that was watched.
If not, the remaining modules are dropped, and the run imports them itself.
"""

from __future__ import annotations

import _thread
import os
import sys
import time

from ..channel import Fault
from ..hazards import captured_output
from ..imports import is_installed, is_standard, loaded_files, machinery
from .process_state import (
    Setting,
    Settings,
    digest_of_effects,
    is_own,
    is_third_party,
    live_list,
    loaded_modules,
    loggers,
    namespace,
)
from .step import NO_CODE, Mode, Sharing, Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

_MODULE_SPEC = sys.modules["_frozen_importlib"].ModuleSpec
_OFTEN_PATCHED = ("builtins", "socket", "ssl")  # By libraries, on behalf of code that never names them.


class PlanFault(Exception):
    def __init__(self, kind: str, index: int) -> None:
        super().__init__(f"{kind} {index}")


class _OwnCodeGuard:
    """Keeps the task's own modules from running early."""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> None:
        spec = machinery.PathFinder.find_spec(name, path)
        if spec and spec.has_location and not is_installed(spec.origin) and name.partition(".")[0] != "runner":
            self.was_asked = True
            raise ImportError(name)

    was_asked = False


class _Held:
    """All that one import added to the process."""

    def __init__(
        self, step: Step, modules: dict[str, Any], before: Settings, after: Settings, new_loggers: Any
    ) -> None:
        self.step, self.modules, self._loggers = step, modules, new_loggers
        changed = after.changed_variables(before)
        self._variables = [(name, before.variables.get(name), after.variables.get(name)) for name in changed]
        self._lists = {
            name: (before.values[name], after.values[name]) for name in after.changes(before) & {*Setting.LISTS}
        }
        self._attributes: list[tuple[Any, str, Any]] = []

    def hide(self) -> None:
        for setting, (before, after) in self._lists.items():
            live = live_list(setting)
            live[:] = [item for item in live if item in before or item not in after]
        _set_variables((name, old) for name, old, _ in self._variables)
        for name in self.modules:
            sys.modules.pop(name, None)
        self._attributes = []
        for name, module in self.modules.items():
            parent, _, child = name.rpartition(".")
            if (names := namespace(sys.modules.get(parent))).get(child) is module:
                self._attributes.append((names, child, names.pop(child)))

    def show(self) -> None:
        sys.modules.update(self.modules)
        for names, child, module in self._attributes:
            names[child] = module
        _set_variables((name, new) for name, _, new in self._variables)
        for setting, (before, after) in self._lists.items():
            _add_same_items(live_list(setting), before, after)
        if Setting.WARNINGS in self._lists and (warnings := sys.modules.get("warnings")):
            warnings._filters_mutated()

    def reset_loggers(self) -> None:
        """In a cold run they would be new: enabled, and of the class that the task's code has chosen."""
        logging = sys.modules.get("logging")
        for name, logger in self._loggers.items() if logging else ():
            logger.disabled = False
            if logging and logging.getLoggerClass() is not logging.Logger:
                logging.root.manager.loggerDict.pop(name, None)


def _set_variables(pairs: Iterable[tuple[bytes, bytes | None]]) -> None:
    for name, value in pairs:
        if value is None:
            os.environb.pop(name, None)
        else:
            os.environb[name] = value


def _add_same_items(live: list[Any], before: Sequence[Any], after: Sequence[Any]) -> None:
    """Each goes to the end of the list that the import put it at."""
    first_old = next((index for index, item in enumerate(after) if item in before), len(after))
    front = list(after[:first_old])
    live[:] = front + [item for item in live if item not in front]
    live += [item for item in after[first_old:] if item not in before and item not in live]


class Replay:
    def __init__(self) -> None:
        self.count = 0  # Of the plan's steps that have been made.
        self.output: list[tuple[int, bytes]] = []
        self._held: list[_Held] = []
        self._hidden: dict[str, Any] = {}
        self._contents: dict[str, dict[str, Any]] = {}  # A copy of each module's namespace, to find patches by.
        self._dates: object = None

    def module(self, name: str) -> Any:
        """Whether or not it is hidden; None if it is not loaded."""
        return sys.modules.get(name) or self._hidden.get(name)

    def hidden_names(self) -> frozenset[str]:
        return frozenset(self._hidden)

    def all_modules(self, but: set[str]) -> list[Any]:
        return [module for name, module in {**sys.modules, **self._hidden}.items() if name not in but]

    def make(self, steps: Sequence[str], learned_at_ns: int) -> None:
        """Make those steps that have not been made. Raises PlanFault, and this process is then of no use."""
        for held, step in zip(self._held, steps[self.count - len(self._held) :]):
            held.step = Step.parse(step)  # Another task's plan may have led to the same imports.
        if len(steps) == self.count:
            return
        for held in self._held:
            held.show()
        sys.meta_path.insert(sys.meta_path.index(machinery.PathFinder), guard := _OwnCodeGuard())
        for step in steps[self.count :]:
            self._import(Step.parse(step), learned_at_ns)
            if guard.was_asked:
                raise PlanFault(Fault.DIFFERS, self.count)
            self.count += 1
        sys.meta_path.remove(guard)
        if any(held.step.mode == Mode.LIKELY for held in self._held):
            self._contents = {name: dict(namespace(module)) for name, module in list(sys.modules.items())}
        for held in reversed(self._held):
            held.hide()
            self._hidden |= held.modules

    def _import(self, step: Step, learned_at_ns: int) -> None:
        known, before, old_loggers = set(sys.modules), Settings(), loggers()
        self._dates = self._dates or (step.sharing == Sharing.DATED and _dates())
        output: list[tuple[int, bytes]] = []
        try:
            with captured_output(output):
                __import__(step.module)
        except BaseException:
            raise PlanFault(Fault.DIFFERS, self.count) from None
        modules = {name: module for name, module in loaded_modules().items() if name not in known}
        files = [path for path in loaded_files(modules.values())[1] if not is_standard(path)]
        if any(_changed_at_ns(path) > learned_at_ns for path in files):
            raise PlanFault(Fault.OUTDATED, self.count)
        after = Settings()
        if globals().pop("__warningregistry__", None) is not None:  # It blamed the importing line, which here is ours.
            raise PlanFault(Fault.WARNS, self.count)
        if digest_of_effects(after.changes(before), modules) != step.effects or (output and step.mode != Mode.FIRST):
            raise PlanFault(Fault.DIFFERS, self.count)
        self.output += output
        if step.mode != Mode.FIRST:
            new_loggers = {name: logger for name, logger in loggers().items() if name not in old_loggers}
            self._held.append(_Held(step, modules, before, after, new_loggers))

    def touch(self) -> None:
        """In a child that waits: use what giving out modules will use, so that those memory pages are copied now."""
        if self._held:
            Settings()
            for held in self._held:
                held.show()
            if self._held[-1].step.mode == Mode.LIKELY:
                self._is_anything_patched()
            for held in reversed(self._held):
                held.hide()

    def is_of_another_day(self) -> bool:
        return bool(self._dates) and self._dates != _dates()

    def begin(self) -> None:
        """Call it just before the task's first code."""
        if self._held:
            sys.meta_path.insert(0, self)
            self._threads = _thread._count()
            self._settings = Settings()

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        # A caller that only looks for a module gets the real answer.
        if name not in self._hidden or not self._held or sys._getframe(2).f_code.co_name != "_find_and_load_unlocked":
            return None
        step = self._held[0].step
        is_raced = _thread._count() > self._threads  # Two threads could ask for modules of one step at once.
        if name != step.module or is_raced or (step.own_changes != NO_CODE and self._has_own_code_differed(step)):
            if all(held.step.mode == Mode.LIKELY for held in self._held):
                while self._held:
                    self._held.pop().reset_loggers()
                return None
            message = f"{name} was imported ahead, but the code before it went another way; give the task @warm false"
            os.write(2, f"scriptrunner: {message}\n".encode())
        return _MODULE_SPEC(name, self)

    def _has_own_code_differed(self, step: Step) -> bool:
        try:
            if Settings().digest_of_changes(self._settings) != step.own_changes:
                return True
        except OSError:
            return True
        return self._held[-1].step.mode == Mode.LIKELY and self._is_anything_patched()

    def _is_anything_patched(self) -> bool:
        """It looks at the modules that the task's own modules name."""
        named = set(_OFTEN_PATCHED)
        for name in reversed(list(sys.modules)):
            if name not in self._contents or name == "__main__":
                if not is_own(sys.modules[name]) and is_third_party(name):
                    return True  # The watched run did not import it here.
                values = list(namespace(sys.modules[name]).values())
                named.update(namespace(value).get("__name__", "") for value in values)
        for name in named.intersection(self._contents, sys.modules) - {"__main__"}:
            now = namespace(sys.modules[name])
            if any(now.get(key, old) is not old and callable(old) for key, old in self._contents[name].items()):
                return True
        logging = sys.modules.get("logging")
        return bool(logging and logging.getLoggerClass() is not logging.Logger)

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, placeholder: Any) -> None:
        """The import system gives out whatever this leaves in sys.modules."""
        name = placeholder.__name__
        while self._held and sys.modules.get(name) is placeholder:
            (held := self._held.pop(0)).show()
            if "logging.config" in sys.modules:
                held.reset_loggers()
        sys.meta_path[:] = [self] * bool(self._held) + [finder for finder in sys.meta_path if finder is not self]
        if self._held and self._held[0].step.own_changes != NO_CODE:
            self._settings = Settings()


def _dates() -> object:
    return time.localtime()[:3], time.gmtime()[:3]


def _changed_at_ns(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:  # It is in an archive.
        return 0
