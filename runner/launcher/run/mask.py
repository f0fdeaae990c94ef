"""Replaces secrets in a stream of output, also when they are written in pieces."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from runner.launcher.child.channel import encode
from runner.model.secrets import MASK, URL_PASSWORD, secret_texts

Variables = frozenset[tuple[str, str]]

_MASK = MASK.encode()
_URL_PASSWORD = re.compile(URL_PASSWORD.encode())
_MAX_CREDENTIALS_BYTES = 310
_UNFINISHED_URL = re.compile(rb'://[^\s/"]*\Z|:/?\Z')


class Mask:
    """Hides the given texts, and the password of any URL."""

    def __init__(self, secrets: Iterable[bytes]) -> None:
        self._secrets = sorted(set(filter(None, secrets)), key=len, reverse=True)
        self._pattern: re.Pattern[bytes] | None = None

    def apply(self, data: bytes, *, last: bool) -> tuple[bytes, bytes]:
        """What is safe to show, and the end that is held back because it may be the start of a secret."""
        parts, done = [], 0
        held_from = len(data) if last else self._first_unfinished(data, 0)
        for start, end in self._find(data):
            if start >= held_from:
                break
            if start >= done:
                parts += [data[done:start], _MASK]
            done = max(done, end)
            if done > held_from:
                held_from = self._first_unfinished(data, done)
        return b"".join((*parts, data[done:held_from])), data[held_from:]

    def text(self, data: bytes) -> str:
        return self.apply(data, last=True)[0].decode(errors="replace").replace("\0", "\ufffd")

    def _find(self, data: bytes) -> list[tuple[int, int]]:
        spans = [match.span(1) for match in _URL_PASSWORD.finditer(data)] if b"@" in data else []
        if any(secret in data for secret in self._secrets):  # Far quicker than the pattern, and seldom true.
            self._pattern = self._pattern or re.compile(b"|".join(map(re.escape, self._secrets)))
            spans += [match.span() for match in self._pattern.finditer(data)]
        return sorted(spans)

    def _first_unfinished(self, data: bytes, start: int) -> int:
        url = _UNFINISHED_URL.search(data, max(start, len(data) - _MAX_CREDENTIALS_BYTES))
        first = url.start() if url else len(data)
        for secret in self._secrets:
            at = data.find(secret[:1], max(start, len(data) - len(secret) + 1), first)
            while at >= 0 and not secret.startswith(data[at:]):
                at = data.find(secret[:1], at + 1, first)
            first = first if at < 0 else at
        return first


@lru_cache(maxsize=256)
def mask_for(given: Variables, set_by_hooks: Variables, declared: tuple[str, ...]) -> Mask:
    return Mask(map(encode, secret_texts(given | set_by_hooks, declared)))
