"""Tells whether any of a set of files has changed."""

from __future__ import annotations

from collections.abc import Iterable

from runner.model.file_signature import Signature, signature_of

_CTIME = 3  # Its index in a signature.


class Signatures(dict[str, Signature]):
    """By path, the signature that each file had when it was added."""

    @classmethod
    def of(cls, paths: Iterable[str]) -> Signatures:
        return cls({path: signature_of(path) for path in paths})

    def add(self, paths: Iterable[str], since_ns: float = float("inf")) -> None:
        """A file that was written after `since_ns` may have been read before that, and counts as changed."""
        for path in paths:
            if path and path not in self:
                found = signature_of(path)
                self[path] = (0,) if found and found[_CTIME] > since_ns else found

    def is_current(self) -> bool:
        return all(signature_of(path) == found for path, found in self.items())
