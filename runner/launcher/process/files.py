"""A launcher's files: each run's payload and report, a copy of `runner` to import, and locks."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress

from runner.launcher.protocol import Account

PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
INSTALLED_LINK = ".installed"  # In a snapshot, a symlink to the installation that was copied.


class RunFiles:
    """Runs keep their files in the launcher's folder. Other users cannot read that, and get a folder in /tmp."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        link = f"{os.path.dirname(PACKAGE)}/{INSTALLED_LINK}"
        self.installed = os.readlink(link) if os.path.islink(link) else os.path.realpath(PACKAGE)
        self._public = ""
        self._copied: list[str] = []

    def place(self, account: Account | None) -> str:
        """A folder for the run's files. In its `lib`, `runner` is the only thing to import."""
        if not account:
            return self._folder
        if not self._is_intact():
            remove_public(self._folder)
            self._public = ""
            # Only we can write there, so no user can put a link in the place of a file that we go on to read.
            public = f"/tmp/scriptrunner-{os.urandom(8).hex()}"
            os.symlink(public, f"{self._folder}/public")
            os.mkdir(public, 0o700)
            os.mkdir(f"{public}/lib")
            os.chmod(f"{public}/lib", 0o755)
            self._copied = copy_package(f"{public}/lib", bytecode=False)
            os.chmod(public, 0o711)
            self._public = public
        return self._public

    def _is_intact(self) -> bool:
        """Cleaners of /tmp remove what is old, and then anyone could take the folder's name."""
        try:
            return os.lstat(self._public).st_uid == os.geteuid() and all(os.access(p, os.F_OK) for p in self._copied)
        except OSError:
            return False


def copy_package(parent: str, *, bytecode: bool) -> list[str]:
    """Copy this package to `parent`/runner, readable by all. Returns the new files."""
    copied = []
    for source, subfolders, names in os.walk(PACKAGE):
        os.mkdir(target := f"{parent}/runner{source[len(PACKAGE) :]}")
        os.chmod(target, 0o755)
        is_cache = source.endswith("__pycache__")
        if not bytecode and "__pycache__" in subfolders:
            subfolders.remove("__pycache__")
        for name in names:
            if name.endswith(".pyc") or not is_cache:  # Skips bytecode that is still being written.
                copied.append(f"{target}/{name}")
                (_link_or_copy if is_cache else _copy)(f"{source}/{name}", copied[-1])
    return copied


def _link_or_copy(source: str, target: str) -> None:
    """For bytecode, which Python replaces and never rewrites in place. A link is much quicker than a copy."""
    try:
        os.link(source, target)
    except OSError:
        _copy(source, target)


def _copy(source: str, target: str) -> None:
    with open(source, "rb", buffering=0) as original, open(target, "xb") as copy:
        copy.write(original.read())
        copy.flush()
        found = os.fstat(original.fileno())
        os.fchmod(copy.fileno(), 0o644)
        os.utime(copy.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))  # Keeps its bytecode valid.


def lock(path: str, how: int = fcntl.LOCK_EX | fcntl.LOCK_NB) -> int:
    """The descriptor that holds the lock. By default, raises BlockingIOError if another process has it."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, how)
    except OSError:
        os.close(fd)
        raise
    return fd


def create(path: str, data: bytes, account: Account | None) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "wb") as file:
        file.write(data)
        if account:
            os.fchown(file.fileno(), account.uid, account.gid)


def discard(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def remove_public(folder: str) -> None:
    with suppress(OSError):
        public = os.readlink(f"{folder}/public")
        os.unlink(f"{folder}/public")
        if os.lstat(public).st_uid == os.geteuid():
            remove_tree(public)


def remove_folder(folder: str) -> None:
    """Remove a launcher's folder. It is renamed first, so that no engine adopts half of it."""
    remove_public(folder)
    parent, name = os.path.split(folder)
    with suppress(OSError):
        os.rename(folder, f"{parent}/.gone-{name}")
        folder = f"{parent}/.gone-{name}"
    remove_tree(folder)


def remove_tree(path: str) -> None:
    """As shutil.rmtree, whose imports would add a quarter to the launcher's memory."""
    with suppress(OSError):
        for entry in list(os.scandir(path)):
            (remove_tree if entry.is_dir(follow_symlinks=False) else discard)(entry.path)
        os.rmdir(path)
