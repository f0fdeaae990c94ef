"""A script's imports, made ahead of time but hidden from sys.modules while its bootstrap runs.

If the bootstrap turns out to affect imports, the modules are dropped and the script imports them again. So only
modules that can be imported twice in one process are held.
"""

from __future__ import annotations

import sys

from .imports import import_ahead, machinery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

# Native code is loaded only once in a process. That is harmless for these packages, and for the standard library
# except for the modules in _STATEFUL, which keep references to the classes of their Python halves.
_STATELESS = ("charset_normalizer", "markupsafe")
_STATEFUL = ("_asyncio", "_ctypes")


class _CannotBeHeld(BaseException):
    """Not an Exception, or a package would take its native part for missing and carry on without it."""


class _NativeGuard:
    def find_spec(self, name: str, path: Any = None, target: object = None) -> None:
        if name in _STATEFUL:
            raise _CannotBeHeld
        spec = machinery.PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, machinery.ExtensionFileLoader) and "/lib-dynload/" not in spec.origin:
            is_shared_part = name.endswith("__mypyc") and "charset_normalizer" in sys.modules
            if not name.startswith(_STATELESS) and not is_shared_part:
                raise _CannotBeHeld


class HeldImports:
    def __init__(self, modules: Iterable[str]) -> None:
        """Imports the modules, up to the first that cannot be held."""
        self.sought: set[str] = set()
        self._wanted = ""  # A held module that the bootstrap has imported for itself.
        self._others: set[str] = set()
        start, loggers = set(sys.modules), set(_loggers())
        sys.meta_path.insert(0, guard := _NativeGuard())
        for module in modules:
            before = set(sys.modules)
            try:
                self.sought |= import_ahead([module])
            except _CannotBeHeld:
                _unload(_modules_since(before))
                break
        sys.meta_path.remove(guard)
        self._modules = _modules_since(start)
        self._loggers = set(_loggers()) - loggers
        self._attributes: list[tuple[Any, str, Any]] = []

    def hide(self) -> None:
        self._attributes = _unload(self._modules)
        self._others = set(sys.modules) - {"__main__", "__mp_main__"}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._modules:
            self._wanted = self._wanted or name

    def release(self, effect: str) -> str:
        """After the bootstrap: give the modules to the script; or, if it had an effect on imports, drop them.

        Returns that effect.
        """
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if not effect and self._wanted:
            effect = f"imports {self._wanted} after other code; move that import up"
        if effect:
            self._reset_loggers()
            return effect
        modules = sys.modules
        own = _modules_since(self._others)
        modules.update(self._modules)
        for name in own:  # The run's own modules stay last, where ending.py looks for them.
            modules[name] = modules.pop(name)
        for package, name, module in self._attributes:
            setattr(package, name, module)
        return ""

    def _reset_loggers(self) -> None:
        """In a cold run, the held modules' loggers would be new: enabled, and of the class that the bootstrap chose."""
        loggers = _loggers()
        for name in self._loggers & loggers.keys():
            logging = sys.modules["logging"]
            if logging.getLoggerClass() is logging.Logger:
                loggers[name].disabled = False
            else:
                del loggers[name]


def _loggers() -> dict[str, Any]:
    logging = sys.modules.get("logging")
    return logging.root.manager.loggerDict if logging and hasattr(logging, "root") else {}


def _modules_since(before: set[str]) -> dict[str, Any]:
    return {name: module for name, module in list(sys.modules.items()) if name not in before}


def _unload(modules: dict[str, Any]) -> list[tuple[Any, str, Any]]:
    """Returns the attributes that it took off the packages that stay."""
    attributes = []
    for name in modules:
        sys.modules.pop(name, None)
    for name, module in modules.items():
        parent, _, child = name.rpartition(".")
        if (package := sys.modules.get(parent)) and vars(package).get(child) is module:
            delattr(package, child)
            attributes.append((package, child, module))
    return attributes
