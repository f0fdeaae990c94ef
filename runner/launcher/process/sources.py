"""What a forkserver or a persistent worker has loaded, and whether a new process would load the same."""

from __future__ import annotations

from runner.launcher.child.channel import Record
from runner.launcher.child.inputs import Aspect, observe
from runner.launcher.file_signature import Signatures
from runner.launcher.process.local_modules import local_modules

RECORD_KINDS = {Record.PROJECT_FILE, Record.INPUT, Record.MODULE_SEARCH, Record.OWN_FILE, Record.MOVED_FILE}


class Sources:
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
