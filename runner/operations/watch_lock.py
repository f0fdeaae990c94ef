"""Keeps a state folder to one `watch`, and says which."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runner.catalog.settings import state_home
from runner.model.errors import Refused, StoreUnavailable
from runner.store import doorbell

_FILE = "watch.lock"


def _signature(folder: str) -> str:
    return f"`scriptrunner watch {folder}`"


@contextmanager
def held(state: str, folder: str) -> Iterator[None]:
    try:
        os.makedirs(state, mode=0o700, exist_ok=True)
        lock = os.open(os.path.join(state, _FILE), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise StoreUnavailable(
            f"{state}: {error.strerror}; make it usable, or name another folder with --state"
        ) from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)  # It may not have signed yet.
            holder = os.read(lock, 4096).decode(errors="replace") or "another runner"
            raise Refused(f"{state} is in use by {holder}; stop that one, or give this one its own --state") from None
        with suppress(OSError):
            os.ftruncate(lock, 0)
            os.write(lock, os.fsencode(f"{_signature(folder)} (pid {os.getpid()} on {os.uname().nodename})"))
        yield
    finally:
        os.close(lock)


def watched_state(folder: str, given: object) -> str | None:
    """The state folder of a `watch` that is up, found without reading the task folder's settings."""
    if named := given or os.environ.get("SCRIPTRUNNER_STATE"):
        return os.path.abspath(str(named)) if doorbell.WATCH in doorbell.listening(str(named)) else None
    found = []
    with suppress(OSError):
        for entry in os.scandir(state_home()):
            if doorbell.WATCH in doorbell.listening(entry.path):
                with open(os.path.join(entry.path, _FILE), errors="surrogateescape") as lock:
                    found += [entry.path] * lock.read().startswith(_signature(folder))
    return found[0] if len(found) == 1 else None
