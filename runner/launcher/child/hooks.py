"""Running _preload.py and _bootstrap.py, and finding out whether a bootstrap affects the imports after it."""

from __future__ import annotations

import os
import sys

from .imports import compile_file, extend_path, machinery, modules_in, new_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from .channel import Instructions

# Variables that the standard library or a fork-safe package reads as it is imported, in Python or in C.
_READ_ON_IMPORT = (
    *("PYTHON", "_PYTHON", "LC_", "LD_", "SSL_", "OPENSSL_", "SSLKEYLOGFILE", "SETUPTOOLS_", "XDG_", "BOTO_"),
    *("NPY_", "NUMPY_", "OMP_", "OPENBLAS_", "GOTO", "MKL_", "NUMEXPR_", "PANDAS_", "_PANDAS", "ARROW_"),
    *("PSYCOPG_", "PSUTIL_", "SQLALCHEMY_", "DISABLE_SQLALCHEMY", "CHARSET_NORMALIZER", "SOURCE_DATE_EPOCH"),
)
_ALSO_READ = {"TZ", "TZDIR", "LANG", "LANGUAGE", "HOME", "TERM", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR"}
_PATCHERS = {"gevent", "eventlet", "ddtrace", "truststore", "newrelic"}


def is_read_on_import(name: str) -> bool:
    return name in _ALSO_READ or name.startswith(_READ_ON_IMPORT)


def run_hook(path: str, code: Any = None) -> dict[str, Any]:
    namespace: dict[str, Any] = vars(new_module(os.path.basename(path).removesuffix(".py"), path))
    exec(code or compile_file(path), namespace)
    return namespace


def preload(instructions: Instructions) -> None:
    """The hook does not see the script's folder, since scripts in other folders share its result."""
    if hook := instructions.preload_py:
        extend_path((), [os.path.dirname(hook), *filter(None, [instructions.root])])
        run_hook(hook)
    if instructions.preload:
        extend_path(instructions.folders, instructions.last_folders)
        for module in instructions.preload:
            __import__(module)


class ImportConditions:
    """A snapshot of what imports depend on, taken before the bootstrap runs."""

    def __init__(self, modules: Iterable[str]) -> None:
        """`modules` are those that the bootstrap imports first, and so could patch."""
        self._contents = {name: dict(vars(sys.modules[name])) for name in modules if name in sys.modules}
        self._environ = dict(os.environ._data)  # type: ignore[attr-defined]
        self._path = list(sys.path)
        self._finders = list(sys.meta_path)
        self._logging = _logging_state()
        self._patchers = {name for name in _PATCHERS if name in sys.modules}

    def describe_change(self) -> str:
        """How the script's imports might now go differently; empty if they would not."""
        for key, _ in self._environ.items() ^ os.environ._data.items():  # type: ignore[attr-defined]
            if is_read_on_import(name := os.fsdecode(key)):
                return f"changes {name}, which modules read as they are imported; set it in .env"
        for name in _PATCHERS - self._patchers:
            if name in sys.modules:
                return f"imports {name}, which patches other modules"
        for name, before in self._contents.items():
            now = getattr(sys.modules.get(name), "__dict__", {})
            if any(callable(old) and now.get(key) is not old for key, old in before.items()):
                return f"patches {name}"
        if sys.meta_path[: len(self._finders)] != self._finders:
            return "installs an import hook"
        if _logging_state() != self._logging:
            return "configures logging in a way that depends on which loggers exist already"
        if sys.path == self._path:
            return ""
        if not set(sys.path) >= set(self._path):
            return "takes a folder off sys.path"
        for folder in sys.path:
            if folder not in self._path and (name := self._hidden_by(folder)):
                return f"puts {folder} on sys.path, where {name} hides another module"
        return ""

    def _hidden_by(self, folder: str) -> str:
        if os.path.isfile(folder):
            return "an archive"
        for name in modules_in(folder):
            spec = machinery.PathFinder.find_spec(name, self._path)
            if spec and spec.origin and not os.path.realpath(spec.origin).startswith(os.path.realpath(folder) + "/"):
                return name
        return ""


def _logging_state() -> tuple[object, int]:
    logging = sys.modules.get("logging")
    if not logging or not hasattr(logging, "getLoggerClass"):
        return None, 0
    kind = logging.getLoggerClass()
    disabled = sum(getattr(logger, "disabled", False) for logger in logging.root.manager.loggerDict.values())
    return None if kind is logging.Logger else kind, disabled
