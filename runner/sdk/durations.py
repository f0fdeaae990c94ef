"""Durations as Python callers give them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import timedelta


def duration_text(duration: float | timedelta | str) -> str:
    if isinstance(duration, str):
        return duration
    seconds = duration.total_seconds() if hasattr(duration, "total_seconds") else duration
    if isinstance(seconds, bool) or not isinstance(seconds, (int, float)) or not 0 <= seconds < float("inf"):
        raise ValueError(f'{duration!r} is not a duration; pass seconds from 0 up, a timedelta or text such as "5m"')
    return f"{round(seconds * 1000)}ms"
