"""Reads environment variables on the path of each post. A task's own Python imports this, so it must run on 3.9."""

from __future__ import annotations

import os


class Variables:
    """A few variables that are read often, and seldom change."""

    def __init__(self, *names: str) -> None:
        self._names = names
        self._encoded = tuple(map(os.fsencode, names))
        self._last: tuple[object, tuple[str | None, ...]] = (None, ())  # Their values as bytes, and as text.

    def values(self) -> tuple[str | None, ...]:
        # `os.environ.get` is written in Python, and took a tenth of a post's time. So the dict behind it is asked
        # whether anything has changed, if there is one: tests may replace `os.environ`.
        try:
            raw = tuple(map(os.environ._data.get, self._encoded))  # type: ignore[attr-defined]
        except AttributeError:
            return tuple(map(os.environ.get, self._names))
        if raw != (last := self._last)[0]:
            last = self._last = raw, tuple(value if value is None else os.fsdecode(value) for value in raw)
        return last[1]
