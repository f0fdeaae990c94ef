"""Running _preload.py and _bootstrap.py, and the import machinery that every Python run gets."""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

_machinery: Any = sys.modules["_frozen_importlib_external"]  # What importlib.machinery exports, without importing it.
# Variables that the standard library or a fork-safe package reads as it is imported, in Python or in C.
_READ_ON_IMPORT = (
    *("PYTHON", "_PYTHON", "LC_", "LD_", "SSL_", "OPENSSL_", "SSLKEYLOGFILE", "SETUPTOOLS_", "XDG_", "BOTO_"),
    *("NPY_", "NUMPY_", "OMP_", "OPENBLAS_", "GOTO", "MKL_", "NUMEXPR_", "PANDAS_", "_PANDAS", "ARROW_"),
    *("PSYCOPG_", "PSUTIL_", "SQLALCHEMY_", "DISABLE_SQLALCHEMY", "CHARSET_NORMALIZER", "SOURCE_DATE_EPOCH"),
)
_ALSO_READ = {"TZ", "TZDIR", "LANG", "LANGUAGE", "HOME", "TERM", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR"}
_stat = os.stat  # Not the stand-in that records a preload's inputs.
_STANDARD = (os.path.dirname(os.__file__) + "/", os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/")
_PATCHERS = {"gevent", "eventlet", "ddtrace", "truststore", "newrelic"}


def is_read_on_import(name: str) -> bool:
    return name in _ALSO_READ or name.startswith(_READ_ON_IMPORT)


class RunnerFinder:
    """Provides `runner` from the launcher's snapshot, unless the script has another module of that name."""

    def __init__(self, lib: str, installed: str) -> None:
        self._lib = lib
        self._installed = installed  # The package that the snapshot was taken of. An upgrade may be changing it.

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "runner":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        other = next(filter(None, (f.find_spec(name, None) for f in later if hasattr(f, "find_spec"))), None)
        places = list(other.submodule_search_locations or ()) if other else []
        if other and self._installed not in map(os.path.realpath, places):
            return other
        if self._lib not in sys.path:  # For multiprocessing, which hands sys.path to the interpreters that it starts.
            homes = [os.path.dirname(place) for place in places]
            sys.path.insert(next((n for n, entry in enumerate(sys.path) if entry in homes), len(sys.path)), self._lib)
        # The link is gone with the launcher, which a daemon may outlive.
        return _machinery.PathFinder.find_spec(name, [os.path.realpath(self._lib)])


class ImportRecorder:
    """Notes the top-level names that imports look for, found or not."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self.names.add(name.partition(".")[0])


def find_on_path(name: str) -> Any:
    return _machinery.PathFinder.find_spec(name)


def prepare_imports(lib: str, installed: str) -> None:
    sys.meta_path.insert(sys.meta_path.index(_machinery.PathFinder), RunnerFinder(lib, installed))
    loader = _machinery.SourceFileLoader
    cache = loader._cache_bytecode

    def cache_if_settled(self: object, source: str, *rest: object) -> None:
        # A .pyc is trusted by size and whole seconds, so it would hide a second edit within the same second.
        try:
            if abs(time.time() - _stat(source).st_mtime) > 2:
                cache(self, source, *rest)
        except OSError:
            pass

    loader._cache_bytecode = cache_if_settled


def import_early(modules: Iterable[str]) -> set[str]:
    """Import what the script is about to, and return the names looked for. A failure is left for it to meet."""
    recorder = ImportRecorder()
    sys.meta_path.insert(0, recorder)
    try:
        for module in modules:
            try:  # noqa: SIM105
                __import__(module)
            except Exception:
                pass
    finally:
        sys.meta_path.remove(recorder)
    return recorder.names - set(sys.builtin_module_names)


def extend_path(first: Sequence[str], last: Sequence[str]) -> None:
    sys.path[:] = [*first, *(entry for entry in sys.path if entry not in first)]
    sys.path += [folder for folder in last if folder not in sys.path]


def compile_file(path: str) -> Any:
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


def new_module(name: str, path: str) -> Any:
    module = sys.modules[name] = type(sys)(name)
    vars(module).update(__file__=path, __cached__=None, __builtins__=sys.modules["builtins"])
    module.__loader__ = _machinery.SourceFileLoader(name, path)
    return module


def task_module_name(script: str) -> str:
    """A class task is not run as `__main__`. sdk/classes.py gives the same name in a pool's processes."""
    return "_task_" + "".join(c if c.isalnum() else "_" for c in os.path.basename(script)[:-3])


def run_hook(path: str, code: Any = None) -> dict[str, Any]:
    namespace: dict[str, Any] = vars(new_module(os.path.basename(path).removesuffix(".py"), path))
    exec(code or compile_file(path), namespace)
    return namespace


def preload(brief: dict[str, Any]) -> None:
    """The hook does not see the script's folder, since scripts in other folders share its result."""
    if hook := brief["preload_py"]:
        extend_path((), [os.path.dirname(hook), *filter(None, [brief["root"]])])
        run_hook(hook)
    if brief["preload"]:
        extend_path(brief["folders"], brief["last_folders"])
        for module in brief["preload"]:
            __import__(module)


def is_installed(path: str) -> bool:
    return path.startswith(_STANDARD) or "/site-packages/" in path or "/dist-packages/" in path


def loaded_files(names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The files of these modules: the project's, and the installed ones."""
    project: list[str] = []
    installed: list[str] = []
    for name in names:
        try:
            path = object.__getattribute__(sys.modules[name], "__dict__").get("__file__")  # Wakes no lazy module.
        except (AttributeError, KeyError):
            continue
        if isinstance(path, str):
            (installed if is_installed(path) else project).append(path)
    return project, installed


class Surroundings:
    """What imports depend on, as it was before the bootstrap."""

    def __init__(self, modules: Iterable[str]) -> None:
        """`modules` are those that the bootstrap imports first, and so could patch."""
        self._contents = {name: dict(vars(sys.modules[name])) for name in modules if name in sys.modules}
        self._environ = dict(os.environ._data)  # type: ignore[attr-defined]
        self._path = list(sys.path)
        self._finders = list(sys.meta_path)
        self._logging = _logging_state()
        self._patchers = {name for name in _PATCHERS if name in sys.modules}

    def disturbance(self) -> str:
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
            spec = _machinery.PathFinder.find_spec(name, self._path)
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


def modules_in(folder: str, among: set[str] | None = None) -> list[str]:
    try:
        entries = os.listdir(folder or ".")
    except OSError:
        return []
    found = []
    for entry in entries:
        name = entry.partition(".")[0]
        wanted = name if among is None else name in among
        if wanted and (entry.endswith((".py", ".pyc", ".so")) or os.path.exists(f"{folder}/{entry}/__init__.py")):
            found.append(name)
    return found
