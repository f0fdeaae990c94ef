"""Tells whether some process still has a file open for writing, as during a slow copy."""

import fcntl
import os
import signal
import sys
import time
from functools import lru_cache

from runner.config.files import current_signature
from runner.model.file_signature import Signature, signature

QUIET_S = 1.0  # Where the system cannot tell, a file that was left alone for this long counts as complete.

# These refuse a lease whenever the server has not granted one, whether or not anyone writes.
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb")

_closed: dict[str, Signature] = {}  # Each file's signature when it was last seen closed.


def is_open_for_writing(path: str) -> bool | None:
    """None if the system cannot tell: off Linux, on a network file system, or for another user's file.

    Linux grants a read lease only on a file that nobody has open for writing.
    """
    if sys.platform != "linux":
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return None
    try:
        # A writer that comes while we hold the lease sends us a signal. The default, SIGIO, would end this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return None if _is_on_the_network(os.fstat(descriptor).st_dev) else True
    except OSError:
        return None
    finally:
        os.close(descriptor)
    return False


def is_being_written(path: str, status: os.stat_result) -> bool:
    """For a scan that has no file events to go by. Where the system cannot tell, it watches a fresh file briefly."""
    if (is_open := is_open_for_writing(path)) is not None:
        return is_open
    if not 0 <= (age := time.time() - status.st_ctime) < QUIET_S:
        return False
    time.sleep(QUIET_S - age)
    return current_signature(path) != signature(status)


def is_incomplete(path: str) -> bool:
    """Whether the file is open for writing, and its present content was never seen closed."""
    if not path:
        return False
    seen = current_signature(path)
    if _closed.get(path) == seen:
        return False
    if is_open_for_writing(path):
        return True
    _closed[path] = seen
    return False


@lru_cache(maxsize=64)
def _is_on_the_network(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    try:
        with open("/proc/self/mountinfo", errors="replace") as mounts:
            types = [line.partition(" - ")[2] for line in mounts if line.split()[2] == number]
    except OSError:
        return False
    return any(name.startswith(_NETWORK_FILE_SYSTEMS) for name in types)
