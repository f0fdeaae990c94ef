"""Snapshots of what an import can depend on or change: the process's settings, and the contents of its modules."""

from __future__ import annotations

import _locale
import _warnings
import gc
import os
import sys
from _operator import is_

from ..imports import RunnerFinder, is_installed, is_standard
from .step import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_MODULE = type(sys)
_CODE_TYPES = (_MODULE, type(lambda: None), type(len))
_CLASS_DICT = vars(type)["__dict__"]
_NO_CONFIGURATION = (0, True, (), 0)


class Setting:
    """The names of the settings. A variable is `$NAME`, and a logger is `logger NAME`."""

    PATH = "sys.path"
    FINDERS = "sys.meta_path"
    PATH_HOOKS = "sys.path_hooks"
    WARNINGS = "the warning filters"
    FOLDER = "the working folder"
    STREAMS = "a standard stream"
    LOCALE = "the locale"
    ARGUMENTS = "sys.argv"
    LISTS = (PATH, FINDERS, PATH_HOOKS, WARNINGS)  # What an import adds to these can be taken out and put back.


def live_list(setting: str) -> list[Any]:
    if setting == Setting.WARNINGS:
        return getattr(sys.modules.get("warnings"), "filters", _warnings.filters)
    return getattr(sys, setting.removeprefix("sys."))  # type: ignore[no-any-return]


def loggers() -> dict[str, Any]:
    root = getattr(sys.modules.get("logging"), "root", None)
    found = {"": root, **root.manager.loggerDict} if root else {}
    return {name: logger for name, logger in found.items() if hasattr(logger, "level")}  # Others are placeholders.


class Settings:
    def __init__(self) -> None:
        self.variables: dict[bytes, bytes] = dict(os.environ._data)  # type: ignore[attr-defined]
        self.values: dict[str, tuple[Any, ...]] = {setting: tuple(live_list(setting)) for setting in Setting.LISTS}
        self.values[Setting.PATH] = tuple(entry for entry in sys.path if entry != RunnerFinder.lib)
        self.values[Setting.FOLDER] = (os.getcwd(),)
        self.values[Setting.STREAMS] = id(sys.stdin), id(sys.stdout), id(sys.stderr)
        self.values[Setting.LOCALE] = (_locale.setlocale(_locale.LC_ALL),)
        self.values[Setting.ARGUMENTS] = tuple(sys.argv)
        for name, logger in loggers().items():
            handlers = tuple(kind for each in logger.handlers if (kind := type(each).__name__) != "NullHandler")
            level = 0 if not name and logger.level == 30 else logger.level  # WARNING is the root's default.
            if (configuration := (level, logger.propagate, handlers, len(logger.filters))) != _NO_CONFIGURATION:
                self.values[f"logger {name}"] = configuration

    def changed_variables(self, before: Settings) -> set[bytes]:
        return {name for name, _ in self.variables.items() ^ before.variables.items()}

    def changes(self, before: Settings) -> set[str]:
        names = {name for name in {*self.values, *before.values} if self.values.get(name) != before.values.get(name)}
        return names | {f"${os.fsdecode(name)}" for name in self.changed_variables(before)}

    def digest_of_changes(self, before: Settings) -> str:
        """Equal for two runs that changed the same. A variable's value does not count: no later import reads it."""
        described = []
        for name in sorted(self.changes(before)):
            old, new = before.values.get(name, ()), self.values.get(name, ())
            items = [item for item in (*old, *new) if (item in old) != (item in new)] if name in Setting.LISTS else new
            described.append((name, [_plain(item) for item in items]))
        return digest(described)


def digest_of_effects(changes: set[str], added: Iterable[str]) -> str:
    """Of an import: the settings that it changed, and which copy of each third-party package it found."""
    packages = [file_of(sys.modules[name]) for name in added if "." not in name and is_third_party(name)]
    return digest((sorted(changes), sorted(packages)))


def _plain(item: object) -> object:
    """Without what differs between two processes, such as addresses."""
    if isinstance(item, tuple):
        return item[:1]  # A warning filter's action, or a logger's first handler.
    return item if isinstance(item, (str, int)) else type(item).__name__


def loaded_modules() -> dict[str, Any]:
    """Without the second name that multiprocessing gives the script."""
    modules = dict(sys.modules)
    modules.pop("__mp_main__", None)
    return modules


def namespace(module: object) -> dict[str, Any]:
    """A lazy module stays unloaded."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), _MODULE) else {}


def file_of(module: object) -> str:
    """For a namespace package, its first folder. Empty for a module that is built in, or made by a program."""
    names = namespace(module)
    folders = getattr(names.get("__path__"), "_path", None) or [""]
    return path if isinstance(path := names.get("__file__"), str) else folders[0] and f"{folders[0]}/"


def is_own(module: object) -> bool:
    return bool(path := file_of(module)) and not is_installed(path)


def is_third_party(name: object) -> bool:
    top = sys.modules.get(str(name).partition(".")[0])
    return bool(path := file_of(top)) and is_installed(path) and not is_standard(path)


class Contents:
    """What each installed module and its classes refer to. For third-party ones, what their data refers to as well.

    It asks the garbage collector, so no code of those objects runs.
    """

    def __init__(self) -> None:
        self._modules: dict[str, Any] = {}
        self._holders: dict[str, list[Any]] = {}  # By module, the dicts and other objects that are watched.
        self._referents: dict[str, list[Any]] = {}
        self.added: list[str] = []  # The modules that came since the update before.
        self.replaced: set[str] = set()  # The modules that lost a function or a class, or their place in sys.modules.
        self.extended: set[str] = set()  # Those that gained a function or a class.
        self.changed: set[str] = set()  # Those that differ in any way, other than by a new submodule.
        self.update()

    def update(self) -> None:
        modules = loaded_modules()
        self.replaced = {name for name, module in self._modules.items() if modules.get(name, self) is not module}
        self.extended, self.changed = set(), set()
        for name, holders in self._holders.items():
            old = self._referents[name]
            if self._read(name, holders):
                gone, new = _missing(old, self._referents[name]), _missing(self._referents[name], old)
                for found, group in ((gone, self.replaced), (new, self.extended)):
                    group.update([name] if any(map(callable, found)) else [])
                if gone or any(not issubclass(type(item), _MODULE) for item in new):
                    self.changed.add(name)
        self.added, self._modules = [name for name in modules if name not in self._modules], modules
        for name in self.added:
            # The script may be an installed one, as for `call`. Each Cython module adds its types to a common module.
            if name == "__main__" or name.startswith("_cython_"):
                continue
            if not is_own(modules[name]) and namespace(modules[name]).get("__name__") == name:
                self._holders[name] = _holders_of(name, namespace(modules[name]))
                self._read(name, self._holders[name])

    def has_changed(self, name: str) -> bool:
        """Since the last update."""
        return name not in self._holders or _differ(self._referents[name], gc.get_referents(*self._holders[name]))

    def accept_changes(self, name: str) -> None:
        self._read(name, self._holders[name])

    def _read(self, name: str, holders: list[Any]) -> bool:
        """True if they have changed."""
        old = self._referents.get(name, [])
        new = self._referents[name] = gc.get_referents(*holders)
        return _differ(old, new)


def _differ(old: list[Any], new: list[Any]) -> bool:
    return len(old) != len(new) or not all(map(is_, old, new))  # Not by `id`, which calls each audit hook.


def _missing(objects: Iterable[Any], others: Iterable[Any]) -> list[Any]:
    known = set(map(id, others))
    return [item for item in objects if id(item) not in known]


def _holders_of(name: str, names: dict[str, Any]) -> list[Any]:
    values = [value for key, value in list(names.items()) if not key.startswith("__")]
    classes = [_CLASS_DICT.__get__(value) for value in values if issubclass(type(value), type)]
    holders = [names, *gc.get_referents(*(each for each in classes if each.get("__module__") == name))]
    if is_third_party(name):
        data = [value for value in values if gc.is_tracked(value) or type(value) is dict]
        data = [value for value in data if not issubclass(type(value), (type, *_CODE_TYPES)) and _is_own_data(value)]
        instances = [value for value in data if type(value) not in (dict, list, set)]
        holders += data + [item for item in gc.get_referents(*instances) if type(item) is dict]
    return holders


def _is_own_data(value: object) -> bool:
    """False for the standard library's objects, such as a logger, a lock or a cache, which change with mere use."""
    kind = type(value)
    origin = _CLASS_DICT.__get__(kind).get("__module__")
    is_container = issubclass(kind, (dict, list, set)) and value is not sys.modules and value is not sys.path
    return is_container or (isinstance(origin, str) and is_third_party(origin))
