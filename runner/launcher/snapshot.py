"""A copy of this package for launchers and runs, so that an upgrade does not change the code under a live runner."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import tempfile
from contextlib import suppress

from runner.launcher.process.files import INSTALLED_LINK, PACKAGE

_current = ("", -1)  # This process's snapshot, and the descriptor that locks it.


def snapshot(launchers: str) -> str:
    """A folder that holds `runner` as it was at this process's first call. Each version is copied only once."""
    global _current
    home = f"{os.path.dirname(os.path.abspath(launchers))}/code"
    path, lock = _current
    if os.path.dirname(path) == home and os.path.isdir(path):
        return path
    for folder in (launchers, home):
        os.makedirs(folder, 0o700, exist_ok=True)
    path = f"{home}/{_fingerprint()}"
    guard = _lock(home, fcntl.LOCK_EX)
    try:
        if not os.path.isdir(path):
            _copy(home, path)
        _current = path, _lock(path, fcntl.LOCK_SH)
        if lock >= 0:
            os.close(lock)
        _prune(launchers, home)
    finally:
        os.close(guard)
    return path


def _fingerprint() -> str:
    digest = hashlib.sha256()
    for folder, subfolders, names in os.walk(PACKAGE):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(names):
            found = os.stat(path := f"{folder}/{name}")
            digest.update(os.fsencode(f"{path} {found.st_size} {found.st_mtime_ns} {found.st_ino}\0"))
    return digest.hexdigest()[:16]


def _copy(home: str, path: str) -> None:
    draft = tempfile.mkdtemp(dir=home)
    for folder, _, names in os.walk(PACKAGE):
        os.mkdir(target := f"{draft}/runner{folder[len(PACKAGE) :]}")
        for name in names:
            if name.endswith(".pyc") or not folder.endswith("__pycache__"):  # Not a .pyc that is still being written.
                found = os.stat(f"{folder}/{name}")
                shutil.copyfile(f"{folder}/{name}", f"{target}/{name}")
                os.utime(f"{target}/{name}", ns=(found.st_atime_ns, found.st_mtime_ns))  # Keeps each .pyc valid.
    os.symlink(os.path.realpath(PACKAGE), f"{draft}/{INSTALLED_LINK}")
    os.rename(draft, path)


def _prune(launchers: str, home: str) -> None:
    """Remove the snapshots that no engine has locked and no launcher links to."""
    linked = {os.path.realpath(f"{launchers}/{name}/lib") for name in os.listdir(launchers)}
    for name in os.listdir(home):
        if name != ".lock" and os.path.realpath(path := f"{home}/{name}") not in linked:
            with suppress(OSError):
                os.close(_lock(path, fcntl.LOCK_EX | fcntl.LOCK_NB))
                shutil.rmtree(path)


def _lock(folder: str, how: int) -> int:
    fd = os.open(f"{folder}/.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, how)
    except OSError:
        os.close(fd)
        raise
    return fd
