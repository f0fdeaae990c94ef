"""Durations as people write them: `500ms`, `1h30m`, `2 days`."""

import re
import reprlib
from functools import lru_cache

_DAY_MS = 86_400_000
_MAX_DURATION_MS = 36_525 * _DAY_MS
_UNITS = {
    name: size
    for size, names in {
        1: "ms msec msecs millis millisecond milliseconds",
        1000: "s sec secs second seconds",
        60_000: "m min mins minute minutes",
        3_600_000: "h hr hrs hour hours",
        _DAY_MS: "d day days",
        7 * _DAY_MS: "w wk wks week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?|\.[0-9]+"
_PART = rf"({_NUMBER}) ?([a-z]+),? ?(?:and )?"


@lru_cache(maxsize=1024)
def parse_duration(text: str, bare_ms: bool = False) -> int:
    """Milliseconds. A number other than 0 needs a unit, unless `bare_ms` is set."""
    plain = " ".join(text.lower().split())
    shown = reprlib.repr(text)
    if len(plain) <= 100 and re.fullmatch(_NUMBER, plain):
        if float(plain) and not bare_ms:
            raise ValueError(f"{shown} needs a unit: write {plain}s, {plain}m or {plain}h")
        plain += "ms"
    if not plain or len(plain) > 100 or re.sub(_PART, "", plain):
        raise ValueError(f"{shown} is not a duration: write it like 500ms, 30s, 1h30m or 2 days")
    total = 0.0
    for number, unit in re.findall(_PART, plain):
        if unit not in _UNITS:
            raise ValueError(f"{shown} has the unknown unit {unit!r}: use ms, s, m, h, d or w")
        total += float(number) * _UNITS[unit]
    if total > _MAX_DURATION_MS:
        raise ValueError(f"{shown} is too long: write at most 100 years (36525d)")
    return max(1, round(total)) if total else 0


def format_duration(ms: int) -> str:
    """The exact short form, which `parse_duration` reads back."""
    if ms < 0:
        return "-" + format_duration(-ms)
    text = ""
    for unit in ("d", "h", "m", "s", "ms"):
        count, ms = divmod(ms, _UNITS[unit])
        if count:
            text += f"{count}{unit}"
    return text or "0s"


def span(ms: int) -> str:
    """A duration in its two largest units, for reading at a glance."""
    if 1000 <= ms < 10_000:
        return f"{ms // 100 / 10:g}s"
    unit = 3_600_000 if ms >= _DAY_MS else 60_000 if ms >= 3_600_000 else 1000 if ms >= 1000 else 1
    return format_duration(ms - ms % unit) if ms > 0 else "0ms"
