"""A directory of the live runners on this machine, which every user can read.

An entry is a small JSON file in a folder that all users share. It counts only while its process holds a write lock on
it, so it cannot go stale. Its name is random, so nobody can take it first. Anyone can add an entry: a reader decides
how far to trust one by its owner, which is the only part that cannot be forged.
"""

import fcntl
import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

# Unlike /tmp, /dev/shm is not aged out, and a systemd unit with PrivateTmp still shares it.
FOLDER = "/dev/shm" if os.path.isdir("/dev/shm") else "/tmp"
RUNNERS = f"{FOLDER}/scriptrunner-runner-"
_RELAYS = f"{FOLDER}/scriptrunner-relay-"
_MAX_ENTRY_BYTES = 100_000

# A process loses its lock on a file by closing any descriptor of it, so it must never open its own entries.
_own_paths: set[str] = set()


def relay_prefix(state: str) -> str:
    """The prefix of the entries that say where this state's runners accept posts. A hash hides the folder's name."""
    from runner.model.hashes import sha256  # Only here, since a process's first post loads this module.

    return f"{_RELAYS}{sha256(os.fsencode(os.path.realpath(state))).hexdigest()[:16]}-"


class Entry:
    def __init__(self, prefix: str, content: object) -> None:
        """Raises OSError if the folder is missing or full."""
        for kind in (RUNNERS, _RELAYS):
            list(live_entries(kind))  # Reading deletes the entries of this user's killed runners.
        self._path = prefix + os.urandom(8).hex()
        _own_paths.add(self._path)
        self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # It is private until it is locked, so that no other user's read lock can get in first.
            fcntl.lockf(self._fd, fcntl.LOCK_EX)
            os.write(self._fd, json.dumps(content).encode())
            os.fchmod(self._fd, 0o644)
        except OSError:
            self.close()
            raise

    @property
    def is_listed(self) -> bool:
        """False once someone has deleted it, as systemd does when its user logs out."""
        return os.fstat(self._fd).st_nlink > 0

    def close(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)
        os.close(self._fd)
        _own_paths.discard(self._path)


def live_entries(prefix: str) -> Iterator[tuple[int, object]]:
    """The owner and the content of each entry that another process holds."""
    seen = set()
    # A process replaces its entry by adding one and then removing the other, which may happen after the first listing.
    for _ in range(2):
        try:
            paths = [f"{FOLDER}/{name}" for name in os.listdir(FOLDER)]
        except OSError:
            return
        for path in paths:
            if path.startswith(prefix) and path not in seen and path not in _own_paths:
                seen.add(path)
                with suppress(OSError, ValueError, RecursionError):
                    if entry := _read_if_live(path):
                        yield entry


def _read_if_live(path: str) -> tuple[int, object] | None:
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(fd)
        if not (stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IROTH):
            return None
        try:
            fcntl.lockf(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return status.st_uid, json.loads(os.read(fd, _MAX_ENTRY_BYTES))
        if status.st_uid == os.geteuid():
            os.unlink(path)
        return None
    finally:
        os.close(fd)
