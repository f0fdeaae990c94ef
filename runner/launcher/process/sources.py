"""What a warm parent or a resident process has loaded, and whether a new process would load the same."""

from __future__ import annotations

from runner.launcher.child.inputs import Aspect, observe
from runner.launcher.file_signature import Signatures
from runner.launcher.forkserver.preload_policy import local_modules


class Sources:
    def __init__(self) -> None:
        self.files = Signatures()
        self._inputs: dict[tuple[str, str], str] = {}  # By aspect and path, what was observed.
        self._searches: dict[tuple[str, frozenset[str]], list[str]] = {}  # By folder and names, the modules found.

    def add_folder(self, path: str) -> None:
        self._inputs[Aspect.IDENTITY, path] = observe(Aspect.IDENTITY, path)

    def add_input(self, record: str) -> None:
        aspect, seen, path = record.split(" ", 2)
        self._inputs.setdefault((aspect, path), seen)

    def add_search(self, record: str) -> None:
        names, folder = record.split(" ", 1)
        sought = frozenset(names.split(","))
        self._searches[folder, sought] = local_modules([folder], sought)

    def forget(self, path: str) -> None:
        """The process writes there itself."""
        for aspect in (Aspect.CONTENT, Aspect.EXISTENCE, Aspect.LISTING):
            self._inputs.pop((aspect, path), None)

    def forget_identity(self, path: str) -> None:
        self._inputs.pop((Aspect.IDENTITY, path), None)

    def inherit(self, parent: Sources) -> None:
        self.files.update(parent.files)
        self._inputs.update(parent._inputs)
        self._searches.update(parent._searches)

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
