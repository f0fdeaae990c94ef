"""Finds the files that an `@onFile` pattern matches. It uses only names and stat, and opens no file."""

import os
import stat
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from runner.catalog.scan.walk import MAX_DEPTH, Folder
from runner.config.files import shown
from runner.model.patterns import lazy_pattern

_WILDCARD = lazy_pattern(r"[*?[]")
# What uploaders, browsers and editors call a file until it is complete. rsync's names start with a dot.
_TEMPORARY = lazy_pattern(r"(?i)\.(?:te?mp|part|partial|filepart|crdownload|download)$|~$|^~\$")


def fixed_folder(pattern: str) -> str:
    """The deepest folder of an absolute pattern that has no wildcard."""
    return os.path.dirname(_WILDCARD.split(pattern)[0])


class Matches:
    """One look at what some absolute patterns match."""

    def __init__(self, patterns: Iterable[str], on_progress: Callable[[], None] = lambda: None) -> None:
        """`on_progress` is called for each name, so that a slow mount can be told from one that hangs."""
        self._on_progress = on_progress
        self.files: dict[str, os.stat_result] = {}
        self.folders: dict[str, Folder] = {}  # Those that were searched.
        self.problems: list[str] = []
        for pattern in patterns:
            root = fixed_folder(pattern)
            self._search(root, root, pattern.removeprefix(root).strip("/").split("/"))
            if not _WILDCARD.search(pattern) and os.path.isdir(pattern):
                self.problems.append(f"{shown(pattern)} is a folder; to take its files, end the pattern with /*")

    def _search(self, root: str, folder: str, parts: list[str]) -> None:
        entries = []
        try:
            status = os.stat(folder)
            with os.scandir(folder) as listing:
                for entry in listing:
                    self._on_progress()
                    entries.append(entry)
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)
            if folder == root or not (is_missing or folder.endswith("/lost+found")):
                fix = "create or mount it, or correct @onFile" if is_missing else "check its mode and its mount"
                self.problems.append(f"{shown(folder)} cannot be searched ({error.strerror}); {fix}")
            return
        self.folders[folder] = Folder(root, (status.st_dev, status.st_ino), (), "", link=False)
        self._match(root, entries, parts)

    def _match(self, root: str, entries: list[os.DirEntry[str]], parts: list[str]) -> None:
        part, *rest = parts
        if part == "**":
            self._match(root, entries, rest)
        for entry in entries:
            self._on_progress()
            try:
                if not _name_matches(entry.name, part):
                    continue
                if part == "**":
                    if entry.is_dir(follow_symlinks=False) and entry.path.count("/") - root.count("/") <= MAX_DEPTH:
                        self._search(root, entry.path, parts)
                elif rest:
                    if entry.is_dir():
                        self._search(root, entry.path, rest)
                elif stat.S_ISREG((status := entry.stat()).st_mode):
                    self.files[entry.path] = status
            except FileNotFoundError:
                continue  # It has just been moved on, or is a symlink that leads nowhere.
            except OSError as error:
                self.problems.append(f"{shown(entry.path)} cannot be looked at ({error.strerror}); check or remove it")


def _name_matches(name: str, part: str) -> bool:
    """Hidden and temporary names match only a pattern that asks for them."""
    if not fnmatchcase(name, part) or (name[0] == "." and part[0] != "."):
        return False
    return not _TEMPORARY.search(name) or bool(_TEMPORARY.search(part))
