"""The files and modules that a process has loaded, and whether a new process would load the same."""

from __future__ import annotations

import os
from collections.abc import Iterable, Set
from functools import lru_cache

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
        self._searches: dict[tuple[str, frozenset[str]], list[str]] = {}  # By folder and names, the modules found.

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
            self._searches[folder, sought] = local_modules([folder], sought)
        elif kind == Record.OWN_FILE:
            for aspect in (Aspect.CONTENT, Aspect.EXISTENCE, Aspect.LISTING):
                self._inputs.pop((aspect, text), None)
        elif kind == Record.MOVED_FILE:
            self._inputs.pop((Aspect.IDENTITY, text), None)

    def inherit(self, forkserver: Sources) -> None:
        self.files.update(forkserver.files)
        self._inputs.update(forkserver._inputs)
        self._searches.update(forkserver._searches)

    def accept_changes(self) -> None:
        self.files = Signatures.of(self.files)
        self._inputs = {key: observe(*key) for key in self._inputs}
        self._searches = {(folder, names): local_modules([folder], names) for folder, names in self._searches}

    def is_current(self) -> bool:
        return (
            self.files.is_current()
            and all(observe(*key) == seen for key, seen in self._inputs.items())
            and all(local_modules([folder], names) == found for (folder, names), found in self._searches.items())
        )


def local_modules(folders: Iterable[str], names: Set[str]) -> list[str]:
    """Those of the names that an import would find in these folders. Each run asks, so listings are cached."""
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
