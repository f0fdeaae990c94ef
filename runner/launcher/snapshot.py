"""A copy of this package for launchers and runs, so that an upgrade does not change the code under a live runner."""

from __future__ import annotations

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runner.launcher.process.files import INSTALLED_LINK, PACKAGE, copy_package, lock, remove_tree
from runner.model.hashes import blake2b
from runner.model.side_process import fork_for

_current = ("", -1)  # This process's snapshot, and the descriptor that locks it.


def snapshot(launchers: str) -> str:
    """A folder that holds `runner` as it was at this process's first call. Each version is copied only once."""
    global _current
    home = _home(launchers)
    path, old_lock = _current
    if os.path.dirname(path) == home and os.path.isdir(path):
        return path
    for folder in (launchers, home):
        os.makedirs(folder, 0o700, exist_ok=True)
    path = f"{home}/{_fingerprint()}"
    guard = lock(f"{home}/.lock", fcntl.LOCK_EX)
    try:
        if not os.path.isdir(path):
            os.mkdir(partial := f"{home}/partial-{os.urandom(5).hex()}", 0o700)
            copy_package(partial, bytecode=True)
            os.symlink(os.path.realpath(PACKAGE), f"{partial}/{INSTALLED_LINK}")
            os.rename(partial, path)
        _current = path, lock(f"{path}/.lock", fcntl.LOCK_SH)
        if old_lock >= 0:
            os.close(old_lock)
        _prune(launchers, home)
    finally:
        os.close(guard)
    return path


@contextmanager
def copying_meanwhile(launchers: str) -> Iterator[None]:
    """A child process makes a state's first snapshot, which takes 30 ms. Enter it before any thread is started.

    It only saves time: `snapshot` waits for the child's copy, or makes its own.
    """
    child = None
    with suppress(OSError):
        child = None if os.path.isdir(_home(launchers)) else fork_for(lambda: snapshot(launchers))
    try:
        yield
    finally:
        with suppress(ChildProcessError):
            if child:
                os.waitpid(child, 0)


def import_from_snapshot(launchers: str) -> None:
    """From now on, this process loads the package's modules from its snapshot, so that they match those it has.

    It is for our own commands, and not for a user's program. Without a snapshot, the installation is still used.
    """
    with suppress(OSError):
        path = snapshot(launchers)
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "runner" and hasattr(module, "__path__"):
                module.__path__ = list(dict.fromkeys([os.path.join(path, *name.split(".")), *module.__path__]))


def _home(launchers: str) -> str:
    return f"{os.path.dirname(os.path.abspath(launchers))}/code"


def _fingerprint() -> str:
    digest = blake2b(digest_size=8)
    for folder, subfolders, names in os.walk(PACKAGE):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(names):
            found = os.stat(path := f"{folder}/{name}")
            digest.update(os.fsencode(f"{path} {found.st_size} {found.st_mtime_ns} {found.st_ino}\0"))
    return digest.hexdigest()


def _prune(launchers: str, home: str) -> None:
    """Remove the snapshots that no engine has locked and no launcher links to."""
    linked = {os.path.realpath(f"{launchers}/{name}/lib") for name in os.listdir(launchers)}
    for name in os.listdir(home):
        if name != ".lock" and os.path.realpath(path := f"{home}/{name}") not in linked:
            with suppress(OSError):
                os.close(lock(f"{path}/.lock"))
                remove_tree(path)
