"""Which modules a folder holds. The answer is needed before each run, so listings are cached."""

from __future__ import annotations

import os
from collections.abc import Iterable, Set
from functools import lru_cache

from runner.model.file_signature import Signature, signature_of


def local_modules(folders: Iterable[str], names: Set[str]) -> list[str]:
    """Those of the names that an import would find in these folders."""
    found: list[str] = []
    for folder in folders:
        modules, possible_packages = _listing(folder, signature_of(folder))
        found += modules & names
        found += [name for name in possible_packages & names if is_package(f"{folder}/{name}")]
    return sorted(found)


def is_package(folder: str) -> bool:
    return os.path.exists(f"{folder}/__init__.py")


@lru_cache(256)
def _listing(folder: str, _signature: Signature) -> tuple[set[str], set[str]]:
    try:
        entries = os.listdir(folder)
    except OSError:
        entries = []
    modules = {entry.partition(".")[0] for entry in entries if entry.endswith((".py", ".pyc", ".so"))}
    return modules, {entry for entry in entries if "." not in entry} - modules
