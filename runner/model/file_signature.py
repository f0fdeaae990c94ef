"""Tells whether a file has changed, without reading it. The launcher uses this too, so it imports little."""

from __future__ import annotations

import os

Signature = tuple[int, ...]


def signature(status: os.stat_result | None) -> Signature:
    """It differs after any change to the file's content, owner or mode. Empty if there is no file."""
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status else ()


def signature_of(path: str) -> Signature:
    try:
        return signature(os.stat(path))
    except OSError:
        return ()


def content_part(whole: Signature) -> Signature:
    """Without the ctime, so that a change of owner or mode does not count."""
    return whole[:3]


def modified_ns(known: Signature) -> int:
    return known[2]
