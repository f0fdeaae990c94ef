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
_PATCHERS = {"gevent", "eventlet", "ddtrace", "truststore", "newrelic"}


def is_read_on_import(name: str) -> bool:
    return name in _ALSO_READ or name.startswith(_READ_ON_IMPORT)


class RunnerFinder:
    """Last on sys.meta_path, so that any other module named `runner` comes first."""

    def __init__(self, lib: str) -> None:
        self._lib = lib

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "runner":
            return None
        if self._lib not in sys.path:
            sys.path.append(self._lib)  # For multiprocessing, which hands sys.path to the interpreters that it starts.
        spec = _machinery.PathFinder.find_spec(name, [self._lib])
        if spec:  # The link is gone with the launcher, which a daemon may outlive.
            spec.submodule_search_locations[:] = map(os.path.realpath, spec.submodule_search_locations)
        return spec


class Witness:
    """Notes the top-level names that imports look for, found or not."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self.names.add(name.partition(".")[0])


def prepare_imports(lib: str) -> None:
    sys.meta_path.append(RunnerFinder(lib))
    loader = _machinery.SourceFileLoader
    cache = loader._cache_bytecode

    def cache_if_settled(self: object, source: str, *rest: object) -> None:
        # A .pyc is trusted by size and whole seconds, so it would hide a second edit within the same second.
        try:
            if abs(time.time() - os.stat(source).st_mtime) > 2:
                cache(self, source, *rest)
        except OSError:
            pass

    loader._cache_bytecode = cache_if_settled


def import_early(modules: Iterable[str]) -> set[str]:
    """Import what the script is about to, and return the names looked for. A failure is left for it to meet."""
    witness = Witness()
    sys.meta_path.insert(0, witness)
    for module in modules:
        try:  # noqa: SIM105
            __import__(module)
        except Exception:
            pass
    sys.meta_path.remove(witness)
    return witness.names - set(sys.builtin_module_names)


def put_first(folders: Sequence[str]) -> None:
    sys.path[:] = [*folders, *(entry for entry in sys.path if entry not in folders)]


def compile_file(path: str) -> Any:
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


def new_module(name: str, path: str) -> Any:
    module = sys.modules[name] = type(sys)(name)
    vars(module).update(__file__=path, __cached__=None, __builtins__=sys.modules["builtins"])
    module.__loader__ = _machinery.SourceFileLoader(name, path)
    return module


def run_hook(path: str, code: Any = None) -> dict[str, Any]:
    namespace: dict[str, Any] = vars(new_module(os.path.basename(path).removesuffix(".py"), path))
    exec(code or compile_file(path), namespace)
    return namespace


def preload(hook: str, modules: Sequence[str], folders: Sequence[str]) -> None:
    """The hook sees only its own folder, since scripts in other folders share its result."""
    if hook:
        put_first([os.path.dirname(hook)])
        run_hook(hook)
    if modules:
        put_first(folders)
        for module in modules:
            __import__(module)


def loaded_files(names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The files of these modules: the project's, and the installed ones."""
    project: list[str] = []
    installed: list[str] = []
    standard = (os.path.dirname(os.__file__) + "/", os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/")
    for name in names:
        try:
            path = object.__getattribute__(sys.modules[name], "__dict__").get("__file__")  # Wakes no lazy module.
        except (AttributeError, KeyError):
            continue
        if isinstance(path, str):
            is_installed = path.startswith(standard) or "/site-packages/" in path or "/dist-packages/" in path
            (installed if is_installed else project).append(path)
    return project, installed


class Surroundings:
    """What imports depend on, as it was before the bootstrap."""

    def __init__(self) -> None:
        self._environ = dict(os.environ._data)  # type: ignore[attr-defined]
        self._path = list(sys.path)
        self._finder = sys.meta_path[0]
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
        if sys.meta_path[0] is not self._finder:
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
