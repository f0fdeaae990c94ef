"""Tells a file from an earlier one that had its name, size, mtime and even its inode."""

import ctypes
import os
import struct

from runner.model.seen_file import FileVersion

# Python's os.stat gives no time of birth on Linux. These are from statx(2), and the same on every architecture.
_statx = getattr(ctypes.CDLL(None), "statx", None)
_AT_FDCWD, _STATX_BTIME, _STATX_SIZE, _BTIME_OFFSET = -100, 0x800, 256, 80


def version_of(path: str, status: os.stat_result) -> FileVersion:
    identity = f"{status.st_ino}/{getattr(status, 'st_birthtime', None) or _birth_on_linux(path)}"
    return FileVersion(*stamp_of(status), identity, status.st_dev)


def stamp_of(status: os.stat_result) -> tuple[int, int, int]:
    """As FileVersion.stamp. An uploader chooses the mtime, so it is cut to what the database can hold."""
    return status.st_size, status.st_mtime_ns % 2**63, status.st_ctime_ns % 2**63


def _birth_on_linux(path: str) -> str:
    """Empty if the system does not know it."""
    answer = ctypes.create_string_buffer(_STATX_SIZE)
    if not _statx or _statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer):
        return ""
    (known,) = struct.unpack_from("I", answer)
    seconds, nanoseconds = struct.unpack_from("qI", answer, _BTIME_OFFSET)
    return f"{seconds}.{nanoseconds:09}" if known & _STATX_BTIME else ""
