"""Reads environment variables on the path of each post. A task's own Python imports this, so it must run on 3.9."""

from __future__ import annotations

import os


class Variables:
    """A few variables that are read often, and are mostly not set."""

    def __init__(self, *names: str) -> None:
        self._names = names
        self._encoded = frozenset(map(os.fsencode, names))
        self._unset = (None,) * len(names)

    def values(self) -> tuple[str | None, ...]:
        # `os.environ.get` raises and catches two exceptions for each name that is not set, which took a tenth of a
        # post's time. So the dict behind it is asked first, if there is one: tests may replace `os.environ`.
        raw = getattr(os.environ, "_data", None)
        if raw is not None and raw.keys().isdisjoint(self._encoded):
            return self._unset
        return tuple(map(os.environ.get, self._names))
