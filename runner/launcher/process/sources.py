"""The files and modules that a process has loaded, and whether a new process would load the same."""

from __future__ import annotations

import os
from collections.abc import Iterable, Set
from functools import lru_cache
from typing import Any

from runner.launcher.child.channel import Record
from runner.launcher.child.inputs import Aspect, observe
from runner.model.file_signature import Signature, signature_of

RECORD_KINDS = {Record.PROJECT_FILE, Record.INPUT, Record.MODULE_SEARCH, Record.OWN_FILE, Record.MOVED_FILE}
_CTIME = 3  # Its index in a signature.


class Signatures(dict[str, Signature]):
    """By path, the signature that each file had when it was added."""

    @classmethod
    def of(cls, paths: Iterable[str]) -> Signatures:
        return cls({path: signature_of(path) for path in paths})

    def add(self, paths: Iterable[str], since_ns: float = float("inf")) -> None:
        """A file that was written after `since_ns` may have been read before that, and counts as changed."""
        for path in paths:
            if path and path not in self:
                found = signature_of(path)
                self[path] = (0,) if found and found[_CTIME] > since_ns else found

    def is_current(self) -> bool:
        return all(signature_of(path) == found for path, found in self.items())


class Sources:
    """All that a forkserver or a persistent worker has loaded."""

    def __init__(self) -> None:
        self.files = Signatures()
        self._inputs: dict[tuple[str, str], str] = {}  # By aspect and path, what was observed.
        self._searches: dict[str, tuple[frozenset[str], list[str]]] = {}  # By folder, the names sought and those found.

    def add_folder(self, path: str) -> None:
        self._inputs[Aspect.IDENTITY, path] = observe(Aspect.IDENTITY, path)

    def update(self, kind: str, text: str, born_ns: int) -> None:
        """Take in one of the `RECORD_KINDS`, from a process that started at `born_ns`."""
        if kind == Record.PROJECT_FILE:
            self.files.add([text], born_ns)
        elif kind == Record.INPUT:
            aspect, seen, path = text.split(" ", 2)
            self._inputs.setdefault((aspect, path), seen)
        elif kind == Record.MODULE_SEARCH:
            names, folder = text.split(" ", 1)
            sought = frozenset(names.split(","))
            self._add_search(folder, sought, local_modules(folder, sought))
        elif kind == Record.OWN_FILE:
            for aspect in (Aspect.CONTENT, Aspect.EXISTENCE, Aspect.LISTING):
                self._inputs.pop((aspect, text), None)
        elif kind == Record.MOVED_FILE:
            self._inputs.pop((Aspect.IDENTITY, text), None)

    def inherit(self, forkserver: Sources) -> None:
        self.files.update(forkserver.files)
        self._inputs.update(forkserver._inputs)
        for folder, search in forkserver._searches.items():
            self._add_search(folder, *search)

    def accept_changes(self) -> None:
        self.files = Signatures.of(self.files)
        self._inputs = {key: observe(*key) for key in self._inputs}
        self._searches = {at: (names, local_modules(at, names)) for at, (names, _) in self._searches.items()}

    def is_current(self) -> bool:
        return not self.first_change()

    def first_change(self) -> str:
        """The path of something that has changed; empty if nothing has."""
        for path, found in self.files.items():
            if signature_of(path) != found:
                return path
        for key, seen in self._inputs.items():
            if observe(*key) != seen:
                return key[1]
        for folder, (names, modules) in self._searches.items():
            if local_modules(folder, names) != modules:
                return folder
        return ""

    def as_values(self) -> tuple[Any, ...]:
        """For marshal."""
        return dict(self.files), self._inputs, self._searches

    @classmethod
    def from_values(cls, values: tuple[Any, ...]) -> Sources:
        sources = cls()
        files, sources._inputs, sources._searches = values
        sources.files.update(files)
        return sources

    def _add_search(self, folder: str, names: frozenset[str], found: Iterable[str]) -> None:
        known, found_before = self._searches.get(folder, (frozenset(), []))
        self._searches[folder] = known | names, sorted({*found_before, *(name for name in found if name not in known)})


def local_modules(folder: str, names: Set[str]) -> list[str]:
    """Those of the names that an import would find in the folder. Each run asks, so listings are cached."""
    modules, possible_packages = _listing(folder, signature_of(folder))
    packages = (name for name in possible_packages & names if os.path.exists(f"{folder}/{name}/__init__.py"))
    return sorted({*(modules & names), *packages})


@lru_cache(256)
def _listing(folder: str, _signature: Signature) -> tuple[set[str], set[str]]:
    try:
        entries = os.listdir(folder)
    except OSError:
        entries = []
    modules = {entry.partition(".")[0] for entry in entries if entry.endswith((".py", ".pyc", ".so"))}
    return modules, {entry for entry in entries if "." not in entry} - modules
