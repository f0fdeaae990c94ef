"""Wakes the engines on a state folder, and the processes that wait for jobs.

Each holds a named pipe open, which also shows that it is alive.
"""

import errno
import fcntl
import os
import termios
import time
from contextlib import suppress

from runner.model.errors import StoreUnavailable
from runner.store.folder import access

WATCH = "watch"
FOLDER = "bells"
WAITERS_FOLDER = "waiters"
LISTING_LIFETIME_S = 0.002  # A stream of posts lists the folder only this often. An engine takes longer to start.
_NO_READER = -1


class WakeupPipe:
    def __init__(self, state: str, name: str, subfolder: str = FOLDER) -> None:
        folder = os.path.join(state, subfolder)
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

    def clear(self) -> bytes:
        """Returns what was written to it."""
        with suppress(BlockingIOError):
            return os.read(self.fd, 65536)
        return b""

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
        self._rung: dict[str, int] = {}  # The pipes that it has rung since the listing, kept open to look into.

    def ring_all(self, but: str) -> None:
        if is_new := (now := time.monotonic()) >= self._listed_until:
            self.close()
            with suppress(StoreUnavailable):
                self._names, self._listed_until = _names(self._state), now + LISTING_LIFETIME_S
        for name in self._names:
            if name != but and (is_new or not self._is_ringing(name)):
                _write(self._state, FOLDER, name, b".")

    def _is_ringing(self, name: str) -> bool:
        """Whether the engine has yet to read an earlier ring. Finding that out costs a quarter of another."""
        if name not in self._rung:
            try:
                self._rung[name] = _opened(self._state, name) or _NO_READER
            except StoreUnavailable:
                return False
        fd = self._rung[name]
        return fd != _NO_READER and any(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))

    def close(self) -> None:
        while self._rung:
            if (fd := self._rung.popitem()[1]) != _NO_READER:
                os.close(fd)

    __del__ = close


def tell_waiters(state: str, line: str) -> None:
    """One that it cannot reach finds the change when it next polls."""
    with suppress(StoreUnavailable):
        for name in _names(state, WAITERS_FOLDER):
            _write(state, WAITERS_FOLDER, name, f"{line}\n".encode())


def _write(state: str, subfolder: str, name: str, data: bytes) -> None:
    try:
        if (fd := _opened(state, name, subfolder)) is not None:
            try:
                os.write(fd, data)
            finally:
                os.close(fd)
    except (OSError, StoreUnavailable):
        pass


def listening(state: str) -> list[str]:
    """The names of the engines that are alive. If that cannot be told, it raises StoreUnavailable."""
    alive = []
    for name in _names(state):
        if (fd := _opened(state, name)) is not None:
            os.close(fd)
            alive.append(name)
    return alive


def _names(state: str, subfolder: str = FOLDER) -> list[str]:
    try:
        return [name for name in os.listdir(os.path.join(state, subfolder)) if not name.startswith(".")]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise access.explained(error, state) from None


def _opened(state: str, name: str, subfolder: str = FOLDER) -> int | None:
    path = f"{state}/{subfolder}/{name}"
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
