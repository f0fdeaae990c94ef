"""Knowing whether files have changed."""

from __future__ import annotations

import os
from collections.abc import Iterable


def stamp(path: str) -> tuple[int, ...]:
    """Inode, size, mtime and ctime; empty if there is no such file."""
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


class Stamps(dict[str, tuple[int, ...]]):
    @classmethod
    def of(cls, paths: Iterable[str]) -> Stamps:
        return cls({path: stamp(path) for path in paths})

    def add(self, paths: Iterable[str], since_ns: float = float("inf")) -> None:
        """A file that was written after `since_ns` may have been read before that, and counts as changed."""
        for path in paths:
            if path and path not in self:
                found = stamp(path)
                self[path] = (0,) if found and found[3] > since_ns else found

    def hold(self) -> bool:
        return all(stamp(path) == found for path, found in self.items())
