"""Knowing whether files have changed."""

from __future__ import annotations

from collections.abc import Iterable

from runner.model.file_signature import signature_of


class Signatures(dict[str, tuple[int, ...]]):
    @classmethod
    def of(cls, paths: Iterable[str]) -> Signatures:
        return cls({path: signature_of(path) for path in paths})

    def add(self, paths: Iterable[str], since_ns: float = float("inf")) -> None:
        """A file that was written after `since_ns` may have been read before that, and counts as changed."""
        for path in paths:
            if path and path not in self:
                found = signature_of(path)
                self[path] = (0,) if found and found[3] > since_ns else found

    def is_current(self) -> bool:
        return all(signature_of(path) == found for path, found in self.items())
