"""What may be imported before a fork, and which of it a script would have imported first anyway."""

from __future__ import annotations

import _ast
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from runner.launcher.process.command import Command
from runner.launcher.process.sources import Signatures, is_package, local_modules

# A module joins this list with a case in test_fork_safe.py, which compares warm and cold runs.
FORK_SAFE = frozenset(
    "boto3 botocore bs4 certifi click dateutil dotenv httpx jinja2 numpy pandas psutil psycopg requests "  # noqa: SIM905
    "sqlalchemy urllib3 yaml".split()
)
# These act as they are imported, or take over the terminal or the display.
_UNSAFE = frozenset(
    "__main__ __hello__ __phello__ antigravity curses idlelib pdb readline rlcompleter site test this tkinter "  # noqa: SIM905
    "turtle turtledemo".split()
)
# From these, `from a import b` usually names a module.
_PACKAGES_OF_MODULES = frozenset(
    "concurrent dateutil email email.mime http importlib logging urllib xml xml.dom xml.etree".split()  # noqa: SIM905
)
_STANDARD: frozenset[str] = getattr(sys, "stdlib_module_names", frozenset())
_MAX_SOURCE_BYTES = 500_000
_MAX_OWN_MODULES = 8  # How many of the project's modules are looked into for one command.


class Scan(NamedTuple):
    """The modules that a command's files import first, and that can be imported ahead."""

    bootstrap_imports: tuple[str, ...]
    script_imports: tuple[str, ...]
    shortfall: str  # Why some of the script's imports are left to each run; empty if none that matter are.
    own_modules: Signatures  # The project's modules that were looked into.


def scan(command: Command) -> Scan:
    """This parses the user's code, which can be slow or crash the parser. The launcher leaves it to scanner.py."""
    read = Signatures()
    (bootstrap_imports, _), (script_imports, shortfall) = (
        _leading_imports(path, command.folders, command.last_folders, read)
        for path in (command.program.hooks.bootstrap_py, command.program.script if command.is_python else "")
    )
    return Scan(bootstrap_imports, script_imports, shortfall, read)


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in _STANDARD


def _leading_imports(
    path: str, folders: Sequence[str], last: Sequence[str], read: Signatures
) -> tuple[tuple[str, ...], str]:
    """The safe modules that the file imports before it does anything else; and why the list ends early, if it does.

    `folders` come first on sys.path, and `last` after the installed packages.
    The first of the project's own modules is looked into in the same way, and added to `read`.
    """
    found: dict[str, None] = {}
    modules = _modules(_parse(path) if path else [])
    for module, line in modules:
        top = module.partition(".")[0]
        places = folders if top in _STANDARD or top in FORK_SAFE else (*folders, *last)
        own = next((f"{folder}/{top}" for folder in places if local_modules([folder], {top})), "")
        if not own and top.startswith("_") and top not in _STANDARD:  # Such as _lib/, which needs no __init__.py.
            own = next((f"{folder}/{top}" for folder in places if os.path.isdir(f"{folder}/{top}")), "")
        if top == "runner" and not own:  # It imports nothing until it is used.
            continue
        if not module:
            cause = "other code runs first"
        elif own:
            cause = f"{top} is the project's own"
            source = f"{own}/__init__.py" if is_package(own) else f"{own}.py"
            if source not in read and len(read) < _MAX_OWN_MODULES:
                read.add([source])
                found.update(dict.fromkeys(_leading_imports(source, folders, last, read)[0]))
        elif top in _UNSAFE or module.endswith("__main__") or not (top in _STANDARD or top in FORK_SAFE):
            cause = f"{top} is not known to be fork-safe"
        else:
            found[module] = None
            continue
        later = sorted({name.partition(".")[0] for name, _ in modules} & FORK_SAFE - set(found))
        if module and not own and top not in _STANDARD:
            later.insert(0, top)
        fix = "move that import up, or name it in @preload" if own or not module else "@preload can name it"
        reason = f"{path}:{line}: {cause}, so each run imports {', '.join(later)} itself; {fix}"
        return tuple(found), reason if later else ""
    return tuple(found), ""


def _parse(path: str) -> list[Any]:
    try:
        with open(path, "rb") as file:
            tree: Any = compile(file.read(_MAX_SOURCE_BYTES), path, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return list(tree.body)


def _modules(body: list[Any]) -> Iterator[tuple[str, int]]:
    """Each import, in order; an empty name stands for a statement that could affect those after it."""
    for node in body:
        if isinstance(node, _ast.Import):
            yield from ((alias.name, node.lineno) for alias in node.names)
        elif isinstance(node, _ast.ImportFrom) and node.module and not node.level:
            yield node.module, node.lineno
            if node.module in _PACKAGES_OF_MODULES:
                yield from ((f"{node.module}.{a.name}", node.lineno) for a in node.names if a.name.islower())
        elif isinstance(node, _ast.Try) and len(node.body) == 1:
            yield from _modules(node.body)
            yield "", node.lineno  # Later imports may depend on whether that one failed.
        elif not _is_inert(node):
            yield "", node.lineno


def _is_inert(node: Any) -> bool:
    names_only = isinstance(node, _ast.Assign) and all(isinstance(target, _ast.Name) for target in node.targets)
    return (names_only or isinstance(node, _ast.Expr)) and isinstance(node.value, _ast.Constant)
