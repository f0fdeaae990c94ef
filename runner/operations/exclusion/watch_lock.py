"""Keeps a state folder to one `watch`, and tells commands about that one."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from runner.model.errors import UserError
from runner.store.folder import access

_FILE = "watch.lock"
_INFO_FILE = "watch.json"


class WatchInfo(NamedTuple):
    """Values that may have come from the runner's flags, so that a command cannot get them from the settings."""

    login_link: str = ""
    max_parallel: int = 0
    pid: int = 0  # `publish` sets it.


@contextmanager
def held(state: str, folder: str) -> Iterator[None]:
    try:
        os.makedirs(state, mode=0o700, exist_ok=True)
        lock = os.open(os.path.join(state, _FILE), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise access.explained(error, state) from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)  # The holder may not have written its description yet.
            holder = os.read(lock, 4096).decode(errors="replace") or "another runner"
            raise UserError(f"{state} is in use by {holder}; stop that one, or give this one its own --state") from None
        with suppress(OSError):
            os.ftruncate(lock, 0)
            os.write(lock, os.fsencode(f"`scriptrunner watch {folder}` (pid {os.getpid()} on {os.uname().nodename})"))
            os.unlink(os.path.join(state, _INFO_FILE))  # An earlier runner's.
        yield
    finally:
        os.close(lock)


def publish(state: str, info: WatchInfo) -> None:
    path = os.path.join(state, _INFO_FILE)
    with open(os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(info._replace(pid=os.getpid())._asdict(), file)
    os.replace(f"{path}.new", path)


def published(state: str) -> WatchInfo:
    """Valid only while that `watch` is up."""
    try:
        with open(os.path.join(state, _INFO_FILE)) as file:
            return WatchInfo(**json.load(file))
    except FileNotFoundError:
        return WatchInfo()
    except OSError as error:
        raise access.explained(error, state) from None
