"""Wakes the engines on a state folder. Each holds a named pipe open, which also shows that it is alive."""

import errno
import os
import time
from contextlib import suppress

from runner.model.errors import StoreUnavailable
from runner.store import access

WATCH = "watch"
FOLDER = "bells"
LISTING_LIFETIME_S = 0.002  # A stream of posts lists the folder only this often. An engine takes longer to start.


class WakeupPipe:
    def __init__(self, state: str, name: str) -> None:
        folder = os.path.join(state, FOLDER)
        os.makedirs(folder, mode=0o700, exist_ok=True)
        self._path = os.path.join(folder, name)
        # Other processes delete a pipe that has no reader, so it gets its real name only once it is open.
        temporary = os.path.join(folder, f".{os.urandom(4).hex()}")
        os.mkfifo(temporary, 0o600)
        self.fd = os.open(temporary, os.O_RDWR | os.O_NONBLOCK)
        os.replace(temporary, self._path)

    def ring(self) -> None:
        """Safe in a signal handler and from any thread."""
        with suppress(OSError):
            os.write(self.fd, b".")

    def clear(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.fd, 65536)

    def close(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)
        fd, self.fd = self.fd, -1
        os.close(fd)


class Waker:
    """Rings the engines' pipes. An engine that it misses, or cannot reach, finds the change when it next polls."""

    def __init__(self, state: str) -> None:
        self._state = state
        self._names: list[str] = []
        self._listed_until = 0.0

    def ring_all(self, but: str) -> None:
        if (now := time.monotonic()) >= self._listed_until:
            with suppress(StoreUnavailable):
                self._names, self._listed_until = _names(self._state), now + LISTING_LIFETIME_S
        for name in self._names:
            try:
                if name != but and (fd := _opened(self._state, name)) is not None:
                    try:
                        os.write(fd, b".")
                    finally:
                        os.close(fd)
            except (OSError, StoreUnavailable):
                continue


def listening(state: str) -> list[str]:
    """The names of the engines that are alive. If that cannot be told, it raises StoreUnavailable."""
    alive = []
    for name in _names(state):
        if (fd := _opened(state, name)) is not None:
            os.close(fd)
            alive.append(name)
    return alive


def _names(state: str) -> list[str]:
    try:
        return [name for name in os.listdir(os.path.join(state, FOLDER)) if not name.startswith(".")]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise access.explained(error, state) from None


def _opened(state: str, name: str) -> int | None:
    path = f"{state}/{FOLDER}/{name}"
    try:
        return os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno not in (errno.ENXIO, errno.ENOENT):
            raise access.explained(error, path) from None
        # A dead `watch`'s pipe is not deleted, since a new `watch` may be replacing it at this moment.
        if error.errno == errno.ENXIO and name != WATCH:
            with suppress(OSError):
                os.unlink(path)
        return None
