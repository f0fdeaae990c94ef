"""The files that runs are given: payload, report, and a way to import `runner`."""

from __future__ import annotations

import os
from contextlib import suppress

from runner.launcher.process.spawn import Account

PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
INSTALLED_LINK = ".installed"  # In a snapshot: it leads to the installation that was copied.


def installed_package() -> str:
    try:
        return os.readlink(f"{os.path.dirname(PACKAGE)}/{INSTALLED_LINK}")
    except OSError:
        return os.path.realpath(PACKAGE)


class RunFiles:
    """Our own runs use the launcher's folder. Another user can read neither that nor, perhaps, our installation."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.installed = installed_package()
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
            self._copied = _copy_package(public)
            os.chmod(public, 0o711)
            self._public = public
        return self._public

    def _is_intact(self) -> bool:
        """Cleaners of /tmp remove what is old, and then anyone could take the folder's name."""
        try:
            return os.lstat(self._public).st_uid == os.geteuid() and all(os.access(p, os.F_OK) for p in self._copied)
        except OSError:
            return False


def _copy_package(public: str) -> list[str]:
    copied = []
    folders = [f"{public}/lib"]
    os.mkdir(folders[0])
    for source, subfolders, names in os.walk(PACKAGE):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        folders.append(f"{public}/lib/runner{source[len(PACKAGE) :]}")
        os.mkdir(folders[-1])
        for name in names:
            copied.append(f"{folders[-1]}/{name}")
            with open(f"{source}/{name}", "rb") as original, open(copied[-1], "xb") as copy:
                copy.write(original.read())
                os.fchmod(copy.fileno(), 0o644)
    for folder in folders:
        os.chmod(folder, 0o755)
    return copied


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
            _remove_tree(public)


def remove_folder(folder: str) -> None:
    """Remove a launcher's folder. It is renamed first, so that no engine adopts half of it."""
    remove_public(folder)
    parent, name = os.path.split(folder)
    with suppress(OSError):
        os.rename(folder, f"{parent}/.gone-{name}")
        folder = f"{parent}/.gone-{name}"
    _remove_tree(folder)


def _remove_tree(path: str) -> None:
    """As shutil.rmtree, whose imports would add a quarter to the launcher's memory."""
    with suppress(OSError):
        for entry in list(os.scandir(path)):
            (_remove_tree if entry.is_dir(follow_symlinks=False) else discard)(entry.path)
        os.rmdir(path)
