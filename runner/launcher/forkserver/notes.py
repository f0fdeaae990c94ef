"""Notes for `check` on what the launcher has learnt about warm starts. A note is valid until its files change."""

from __future__ import annotations

import marshal
import os
from binascii import crc32
from contextlib import suppress

from runner.launcher.process.files import discard
from runner.launcher.process.sources import Signatures


def _path(folder: str, subject: str) -> str:
    return f"{folder}/.notes/{crc32(os.fsencode(subject)):08x}"


def subject_under(python: tuple[str, ...], path: str) -> str:
    """The subject of a note that is about the file only under that interpreter."""
    return f"{python[0]} {path}"


def write_note(folder: str, subject: str, reason: str, signatures: Signatures) -> None:
    """An empty reason withdraws the note."""
    path = _path(folder, subject)
    if not reason:
        discard(path)
        return
    with suppress(OSError):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(path, "wb") as file:
            marshal.dump((subject, reason, dict(signatures)), file, 4)


def read_note(folder: str, subject: str) -> str:
    try:
        with open(_path(folder, subject), "rb") as file:
            about, reason, signatures = marshal.load(file)
    except (OSError, EOFError, ValueError, TypeError):
        return ""
    return str(reason) if about == subject and Signatures(signatures).is_current() else ""
