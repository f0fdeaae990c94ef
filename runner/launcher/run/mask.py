"""Replaces secrets in a stream of output, also when they are written in pieces."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from runner.launcher.child.channel import encode
from runner.model.secrets import MASK, URL_PASSWORD, assigned_secrets, has_secret_name, secret_texts

Variables = frozenset[tuple[str, str]]

_MASK = MASK.encode()
_URL_PASSWORD = re.compile(URL_PASSWORD.encode())
_MAX_CREDENTIALS_BYTES = 310
_UNFINISHED_URL = re.compile(rb'://[^\s/"]*\Z|:/?\Z')
MAX_NAME_BYTES = 100
_LAST_NAME = r"""(?<![\w-])([\w-]+)(?:=['"]?)?\Z"""
_MAX_VALUE_BYTES = 10_000  # An assigned value is held back no further than this.


class Mask:
    """Hides the given texts, the password of any URL, and the value in NAME=value if the name looks secret."""

    def __init__(self, secrets: Iterable[bytes]) -> None:
        self.secrets = sorted(set(filter(None, secrets)), key=len, reverse=True)
        self._pattern: re.Pattern[bytes] | None = None

    def apply(self, data: bytes, *, last: bool, before: bytes = b"") -> tuple[bytes, bytes]:
        """What is safe to show, and the end that is held back because it may be the start of a secret.

        `before` is the end of what has been shown, where the name of a value in `data` may have begun.
        """
        parts, done = [], 0
        spans = self._find(data)
        unfinished = len(data)
        for start, end in _assigned_values(before, data, last):
            if end > len(data) and len(data) - start < _MAX_VALUE_BYTES:
                unfinished = start
            else:
                spans.append((start, min(end, len(data))))
        held_from = len(data) if last else min(self._first_unfinished(data, 0), unfinished)
        for start, end in sorted(spans):
            if start >= held_from:
                break
            if start >= done:
                parts += [data[done:start], _MASK]
            done = max(done, end)
            if done > held_from:
                held_from = min(self._first_unfinished(data, done), max(unfinished, done))
        return b"".join((*parts, data[done:held_from])), data[held_from:]

    def whole(self, data: bytes) -> bytes:
        """For output that is complete."""
        return self.apply(data, last=True)[0] if self.secrets or b"=" in data or b"@" in data else data

    def text(self, data: bytes) -> str:
        return self.whole(data).decode(errors="replace").replace("\0", "\ufffd")

    def _find(self, data: bytes) -> list[tuple[int, int]]:
        spans = [match.span(1) for match in _URL_PASSWORD.finditer(data)] if b"@" in data else []
        if any(secret in data for secret in self.secrets):  # Far quicker than the pattern, and seldom true.
            self._pattern = self._pattern or re.compile(b"|".join(map(re.escape, self.secrets)))
            spans += [match.span() for match in self._pattern.finditer(data)]
        return spans

    def _first_unfinished(self, data: bytes, start: int) -> int:
        url = _UNFINISHED_URL.search(data, max(start, len(data) - _MAX_CREDENTIALS_BYTES))
        first = url.start() if url else len(data)
        for secret in self.secrets:
            at = data.find(secret[:1], max(start, len(data) - len(secret) + 1), first)
            while at >= 0 and not secret.startswith(data[at:]):
                at = data.find(secret[:1], at + 1, first)
            first = first if at < 0 else at
        return first


def _assigned_values(before: bytes, data: bytes, last: bool) -> Iterator[tuple[int, int]]:
    """Their spans in `data`. The span of a value that may go on in the next write ends past the data."""
    if b"=" not in data and b"=" not in before[-2:]:
        return
    name = re.search(_LAST_NAME, before.decode("latin-1"))
    prefix = name[0] if name else ""
    # The suffix makes an unfinished value long enough to count, and closes its quotes.
    text = prefix + data.decode("latin-1") + ("" if last else "xxxxxxxx'\"")
    for start, end in assigned_secrets(text):
        name = re.search(_LAST_NAME, text[max(start - MAX_NAME_BYTES, 0) : start])
        if not (name and _is_lookup_key(name[1])):
            yield start - len(prefix), end - len(prefix)


def _is_lookup_key(name: str) -> bool:
    """In a log line or a traceback, `key=` and `sort_key=` are seldom secret, unlike `api_key=` and `APP_KEY=`."""
    return name.endswith(("key", "keys")) and not has_secret_name(f"{name}_x")


def input_secrets(variables: dict[str, str], declared: tuple[str, ...]) -> list[bytes]:
    """The texts to mask for a run's INPUT_* variables, which differ from one job to the next."""
    inputs = [pair for pair in variables.items() if pair[0].startswith("INPUT_")]
    return list(map(encode, secret_texts(inputs, declared)))


@lru_cache(maxsize=256)
def mask_for(given: Variables, set_by_hooks: Variables, declared: tuple[str, ...]) -> Mask:
    return Mask(map(encode, secret_texts(given | set_by_hooks, declared)))
