"""The import machinery that every Python run gets, and the means to learn what was imported from where."""

from __future__ import annotations

import io
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

machinery: Any = sys.modules["_frozen_importlib_external"]  # What importlib.machinery exports, without importing it.
_stat = os.stat  # The real one, not the wrapper with which inputs.py records what set-up code reads.
_STANDARD = (os.path.dirname(os.__file__) + "/", os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/")
_task_folders: list[str] = []  # Set if the tasks are part of an installed package. They are still the user's own code.
own_installed_files: set[str] = set()  # So are these. A forkserver looks for them.
_compiled_ahead: dict[str, tuple[bytes, Any]] = {}  # By path, the source and its code.


class RunnerFinder:
    """Provides `runner` from the launcher's snapshot, unless the script has another module of that name."""

    lib = ""  # The folder that holds it, which is another for each launcher.

    def __init__(self, installed: str) -> None:
        self._installed = installed  # The package that the snapshot was taken of. An upgrade may be changing it.
        # `lib` is a link that is removed when the launcher exits, and a daemon may outlive the launcher. It is followed
        # now, since during a task's set-up the launcher's folder would be recorded as one of the task's inputs.
        self._snapshot = os.path.realpath(self.lib)

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "runner":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        other = next(filter(None, (f.find_spec(name, None) for f in later if hasattr(f, "find_spec"))), None)
        places = list(other.submodule_search_locations or ()) if other else []
        if other and self._installed not in map(os.path.realpath, places):
            return other
        if self.lib not in sys.path:  # For multiprocessing, which hands sys.path to the interpreters that it starts.
            homes = [os.path.dirname(place) for place in places]
            sys.path.insert(next((n for n, entry in enumerate(sys.path) if entry in homes), len(sys.path)), self.lib)
        return machinery.PathFinder.find_spec(name, [self._snapshot])


def install(lib: str, installed: str, root: str) -> None:
    _task_folders[:] = [f"{root}/", f"{os.path.realpath(root)}/"] if "-packages/" in root else []
    RunnerFinder.lib = lib
    sys.meta_path.insert(sys.meta_path.index(machinery.PathFinder), RunnerFinder(installed))
    loader = machinery.SourceFileLoader
    cache = loader._cache_bytecode

    def cache_unless_new(self: object, source: str, *rest: object) -> None:
        # A .pyc is trusted by size and whole seconds, so it would hide a second edit within the same second.
        try:
            if abs(time.time() - _stat(source).st_mtime) > 2:
                cache(self, source, *rest)
        except OSError:
            pass

    loader._cache_bytecode = cache_unless_new


def extend_path(first: Sequence[str], last: Sequence[str]) -> None:
    sys.path[:] = [*first, *(entry for entry in sys.path if entry not in first)]
    sys.path += [folder for folder in last if folder not in sys.path]


def compile_file(path: str) -> Any:
    with open(path, "rb") as file:
        source = file.read()
    known, code = _compiled_ahead.get(path, (None, None))
    return code if source == known else compile(source, path, "exec", dont_inherit=True)


def compile_ahead(path: str) -> None:
    """In a forkserver, for its children. A file with an error or a warning is left for each run to compile."""
    stderr, sys.stderr = sys.stderr, io.StringIO()
    try:
        with open(path, "rb") as file:
            source = file.read()
        code = compile(source, path, "exec", dont_inherit=True)
        if not sys.stderr.tell():
            _compiled_ahead[path] = source, code
    except Exception:
        pass
    finally:
        sys.stderr = stderr


def new_module(name: str, path: str) -> Any:
    module = sys.modules[name] = type(sys)(name)
    vars(module).update(__file__=path, __cached__=None, __builtins__=sys.modules["builtins"])
    module.__loader__ = machinery.SourceFileLoader(name, path)
    return module


def site_folders() -> list[str]:
    """The entries of sys.path that packages are installed in."""
    return [entry for entry in sys.path if entry.endswith("-packages")]


def is_installed(path: str) -> bool:
    if path in own_installed_files:
        return False
    for folder in _task_folders:
        path = path.removeprefix(folder)
    return path.startswith(_STANDARD) or "/site-packages/" in path or "/dist-packages/" in path


def is_standard(path: str) -> bool:
    """Whether the file is part of Python or of scriptrunner."""
    return path.startswith(_STANDARD[1]) or (path.startswith(_STANDARD[0]) and "-packages/" not in path)


def loaded_files(modules: Iterable[object]) -> tuple[list[str], list[str]]:
    """The files of these modules: the project's, and the installed ones."""
    project: list[str] = []
    installed: list[str] = []
    for module in modules:
        try:
            path = object.__getattribute__(module, "__dict__").get("__file__")  # Loads no lazy module.
        except AttributeError:
            continue
        if isinstance(path, str):
            (installed if is_installed(path) else project).append(path)
    return project, installed
