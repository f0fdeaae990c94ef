"""Decides, without running it, whether a Python script defines a subclass of runner.Task or runner.Listener."""

import ast
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from runner.catalog.python_syntax import MAX_PARSED_BYTES, parse_python
from runner.config.files import UnusableFile, current_signature, read_start
from runner.model.file_signature import Signature
from runner.model.patterns import lazy_pattern

_BASES = ("Task", "CursorTask", "Listener", "Worker")  # The last is runner.django's.
_SUBCLASS = lazy_pattern(r"class[ \t]+\w++[ \t]*+[(\[](?!(?:\w*Exception|\w+Error|object|)\))")
_IMPORT = lazy_pattern(r"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


class _Binding(NamedTuple):
    target: str  # A dotted name.
    is_base: bool = False  # True: the name is a class with this base. False: it is an import of the target.


Names = dict[str, list[_Binding]]  # A module's top-level names. `*` holds its star imports.


def seems_to_define_task_class(text: str) -> bool:
    """The guess for a script that is not parsed: it is huge, broken, or written for a newer Python than ours."""
    subclass = rf"(?m)^class \w+[^(\n]{{0,80}}\([^)]{{0,200}}\b(?:{'|'.join(_BASES)})\b"
    return "runner" in text and bool(re.search(r"(?:from|import) runner\b", text) and re.search(subclass, text))


def defines_task_class(text: str, folders: list[str], inputs: dict[str, Signature]) -> bool:
    """The script's own modules are looked for in `folders`. Each one that is read is added to `inputs`."""
    if not _SUBCLASS.search(text):
        return False
    modules = _Modules(folders, inputs)
    imported = {name for match in _IMPORT.finditer(text) for name in re.findall(r"(?<![.\w])\w+", match[1] or match[2])}
    if "runner" not in text and not any(modules.is_own(name) for name in imported):
        return False
    if not (tree := parse_python(text)):
        return seems_to_define_task_class(text)
    names = _names(tree, "")
    classes = [name for name, bindings in names.items() if any(binding.is_base for binding in bindings)]
    return any(modules.leads_to_base("", names, name, 0) for name in classes)


class _Modules:
    def __init__(self, folders: list[str], inputs: dict[str, Signature]) -> None:
        self._folders, self._inputs = folders, inputs
        self._asked: set[tuple[str, str]] = set()

    def is_own(self, name: str) -> bool:
        paths = (f"{folder}/{name}{end}" for folder in self._folders for end in (".py", ""))
        return any(os.access(path, os.F_OK) for path in paths)

    def leads_to_base(self, module: str, names: Names, dotted: str, depth: int) -> bool:
        """Whether a dotted name, as that module sees it, is one of our bases or derives from one."""
        if depth > 30 or (module, dotted) in self._asked:
            return False
        self._asked.add((module, dotted))
        first, dot, rest = dotted.partition(".")
        bindings = names.get(first) or [_Binding(f"{star.target}.{first}") for star in names.get("*", [])]
        return any(
            self.leads_to_base(module, names, target, depth + 1) if is_base else self._find(target + dot + rest, depth)
            for target, is_base in bindings
        )

    def _find(self, dotted: str, depth: int) -> bool:
        parts = dotted.split(".")
        if parts[0] == "runner" and not os.path.isfile(f"{self._folders[0]}/runner.py"):
            return parts[-1] in _BASES
        for length in range(len(parts) - 1, 0, -1) if self.is_own(parts[0]) else ():
            for folder in self._folders:
                stem = os.path.join(folder, *parts[:length])
                for path, package in ((f"{stem}/__init__.py", parts[:length]), (f"{stem}.py", parts[: length - 1])):
                    if seen := current_signature(path):
                        self._inputs[path] = seen
                        names = _names_of_file(path, seen, ".".join(package))
                        return self.leads_to_base(path, names, ".".join(parts[length:]), depth + 1)
        return False


@lru_cache(maxsize=256)
def _names_of_file(path: str, seen: Signature, package: str) -> Names:
    try:
        tree = parse_python(read_start(path, MAX_PARSED_BYTES + 1)[0])
    except UnusableFile:
        return {}
    return _names(tree, package) if tree else {}


def _names(tree: ast.Module, package: str) -> Names:
    names: Names = {}
    for node in _top_level(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                names.setdefault(alias.asname or top, []).append(_Binding(alias.name if alias.asname else top))
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
            module = ".".join(filter(None, [*above, node.module]))
            for alias in node.names:
                target = module if alias.name == "*" else f"{module}.{alias.name}".lstrip(".")
                names.setdefault(alias.asname or alias.name, []).append(_Binding(target))
        elif isinstance(node, ast.ClassDef):
            bases = [_dotted(base) for base in node.bases]
            names.setdefault(node.name, []).extend(_Binding(base, is_base=True) for base in bases or [""])
    return names


def _top_level(tree: ast.Module) -> Iterator[ast.AST]:
    waiting: list[ast.AST] = list(tree.body)
    for node in waiting:
        yield node
        if isinstance(node, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            waiting += ast.iter_child_nodes(node)


def _dotted(node: ast.expr) -> str:
    parts: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        parts += [node.attr] if isinstance(node, ast.Attribute) else []
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""
