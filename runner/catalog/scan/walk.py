"""Which files of the task folders are looked at, and as what. It uses only names and stat, and opens no file."""

import os
import stat
from collections import deque
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from runner.catalog.hooks import HOOK_NAMES
from runner.catalog.scan.copies import reason_by_name
from runner.config.files import TRANSIENT_ERRORS, inside, status_of
from runner.config.toml_file import FILE_NAME
from runner.model.file_signature import Signature
from runner.model.patterns import lazy_pattern
from runner.model.settings import Settings

MAX_DEPTH = 32
MAX_FILES = 200_000
RUN_PARTS_FOLDERS = ("cron.hourly", "cron.daily", "cron.weekly", "cron.monthly")
VIRTUALENV_MARKERS = ("pyvenv.cfg", "conda-meta")
RUN_PARTS_NAME = lazy_pattern(r"[A-Za-z0-9_-]+")


class PathKind(Enum):
    FOLDER = auto()
    SCRIPT = auto()  # Any other file. Its content decides whether it is a script.
    CRONTAB = auto()
    SYSTEM_CRONTAB = auto()
    RUN_PARTS_SCRIPT = auto()  # An executable in cron.daily or a sibling.
    HOOK = auto()
    SETTINGS = auto()
    IGNORED = auto()
    BROKEN = auto()


class FoundPath(NamedTuple):
    root: str
    path: str
    kind: PathKind
    status: os.stat_result | None = None
    reason: str = ""  # Why it is ignored or broken.
    link: bool = False


class Folder(NamedTuple):
    root: str
    identity: tuple[int, int]  # Device and inode.
    seen: Signature
    distrust: str  # Why root must not trust what is in it.
    link: bool


def roots(settings: Settings) -> list[str]:
    return list(dict.fromkeys((settings.tasks, *settings.include)))


def walk(settings: Settings) -> Iterator[FoundPath]:
    """Yields each folder before its content. One that symlinks also lead to is searched once, by its real path."""
    searched: set[tuple[int, int]] = set()
    count = 0
    for root in roots(settings):
        waiting = deque([FoundPath(root, root, PathKind.FOLDER, status_of(root))])
        while waiting:
            folder, names = _list_folder(waiting.popleft(), searched, settings.recursive)
            if folder.kind is PathKind.IGNORED and folder.path == root:
                continue
            yield folder
            if (count := count + len(names)) > MAX_FILES:
                reason = f"takes the search past the limit of {MAX_FILES:,} files; move data into a folder named _data"
                yield FoundPath(root, folder.path, PathKind.BROKEN, reason=reason)
                count -= len(names)
                continue
            for name in names:
                if item := look_at(root, folder.path, name):
                    if item.kind is not PathKind.FOLDER:
                        yield item
                    elif item.link:
                        waiting.append(item)
                    else:
                        waiting.appendleft(item)


def look_at(root: str, folder: str, name: str) -> FoundPath | None:
    """One name in a searched folder; nothing if it is gone."""
    path = f"{folder}/{name}" if folder != "/" else "/" + name
    try:
        status: os.stat_result | None = os.lstat(path)
    except OSError as error:
        if error.errno in TRANSIENT_ERRORS:
            raise
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return None
        reason = f"cannot be read ({error.strerror}); check its folder's mode"
        return FoundPath(root, path, PathKind.BROKEN, reason=reason)
    if link := bool(status and stat.S_ISLNK(status.st_mode)):
        status = status_of(path)
    kind, reason = _classify(folder, name, status.st_mode if status else 0)
    return FoundPath(root, path, kind, status, reason, link)


def _classify(folder: str, name: str, mode: int) -> tuple[PathKind, str]:
    lower = name.lower()
    if name[0] in "._":
        if name in HOOK_NAMES and not stat.S_ISDIR(mode):
            return PathKind.HOOK, ""
        return PathKind.IGNORED, f"its name starts with {name[0]}"
    if lower.endswith(".disabled"):
        return PathKind.IGNORED, "its name ends in .disabled"
    if reason := reason_by_name(name):
        return PathKind.IGNORED, reason
    if not mode:
        return PathKind.IGNORED, "a symlink that leads nowhere, or round in a loop"
    if stat.S_ISDIR(mode):
        if name in ("node_modules", "site-packages"):
            return PathKind.IGNORED, "installed packages"
        return PathKind.FOLDER, ""
    if not stat.S_ISREG(mode):
        return PathKind.IGNORED, "not a regular file"
    parent = folder[folder.rfind("/") + 1 :]
    if parent == "cron.d" or parent in RUN_PARTS_FOLDERS:
        if not RUN_PARTS_NAME.fullmatch(name):
            rule = "a name may hold only letters, digits, _ and -"
            return PathKind.IGNORED, f"in {parent}, as under cron, {rule}; rename it"
        if parent == "cron.d":
            return PathKind.SYSTEM_CRONTAB, ""
        if not mode & 0o111:
            return PathKind.IGNORED, f"in {parent} it must be executable; use chmod +x"
        return PathKind.RUN_PARTS_SCRIPT, ""
    if lower == "crontab" or lower.endswith(".crontab"):
        return PathKind.CRONTAB, ""
    return PathKind.SETTINGS if name == FILE_NAME else PathKind.SCRIPT, ""


def _list_folder(folder: FoundPath, searched: set[tuple[int, int]], recursive: bool) -> tuple[FoundPath, list[str]]:
    def refuse(kind: PathKind, reason: str) -> tuple[FoundPath, list[str]]:
        return folder._replace(kind=kind, reason=reason), []

    root, path, status = folder.root, folder.path, folder.status
    if not status:
        return refuse(PathKind.BROKEN, "there is no such task folder; create it, or name another")
    if not stat.S_ISDIR(status.st_mode):
        return refuse(PathKind.BROKEN, "is a file; name the folder that holds the tasks")
    if path != root and not recursive:
        return refuse(PathKind.IGNORED, "the recursive setting is off")
    if (status.st_dev, status.st_ino) in searched:
        return refuse(PathKind.IGNORED, "a symlink to a folder that is already searched")
    if folder.link and inside(os.path.realpath(root), os.path.realpath(path)):
        return refuse(PathKind.IGNORED, "a symlink to a folder that holds the task folder")
    if path.count("/") - root.count("/") > MAX_DEPTH:
        return refuse(PathKind.BROKEN, f"is nested deeper than the limit of {MAX_DEPTH} folders; move it up")
    try:
        names = sorted(os.listdir(path))
    except OSError as error:
        if error.errno in TRANSIENT_ERRORS:
            raise
        kind = PathKind.IGNORED if path.endswith("/lost+found") else PathKind.BROKEN
        return refuse(kind, f"cannot be searched ({error.strerror}); check its owner and mode")
    if path != root and any(marker in names for marker in VIRTUALENV_MARKERS):
        return refuse(PathKind.IGNORED, "a virtual environment")
    searched.add((status.st_dev, status.st_ino))
    return folder, names
