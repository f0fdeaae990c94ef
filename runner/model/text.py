"""Times and users' text, as they are shown."""

import time
from collections.abc import Collection
from datetime import UTC, datetime, tzinfo
from functools import cache, lru_cache

from runner.model.patterns import lazy_pattern

_CONTROL = lazy_pattern("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def iso(moment: int, zone: tzinfo | None = UTC) -> str:
    """ISO 8601 to the millisecond. A zone of None is the machine's."""
    seconds, ms = divmod(moment, 1000)
    second, offset = _iso_second(seconds, zone) if zone is UTC else _iso_second.__wrapped__(seconds, zone)
    return f"{second}.{ms:03}{offset}"


def iso_of_each(moments: Collection[int]) -> dict[int, str]:
    """As `iso` in UTC, for thousands at once."""
    seconds = {second: _iso_second(second, UTC)[0] for second in {moment // 1000 for moment in moments}}
    endings = _iso_endings()
    return {moment: seconds[moment // 1000] + endings[moment % 1000] for moment in moments}


@cache
def _iso_endings() -> list[str]:
    return [iso(ms)[19:] for ms in range(1000)]


@lru_cache(maxsize=16)  # In a long listing, most times are in the same second as one of the few before.
def _iso_second(seconds: int, zone: tzinfo | None) -> tuple[str, str]:
    text = datetime.fromtimestamp(seconds, UTC).astimezone(zone).isoformat()
    return text[:19], text[19:]


def local_time(moment: int) -> str:
    """To the second, in this machine's time zone."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment // 1000))


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that it cannot forge a line or steer a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def outcome(status: str, took: str, reason: str | None) -> str:
    """Such as `failed after 2s: no such file`."""
    verb = f"was {status}" if status in ("stopped", "lost", "skipped") else status.replace("_", " ")
    if reason and reason.startswith(verb):
        return reason
    return verb + (f" after {took}" if took else "") + (f": {reason}" if reason else "")


def size(amount: int) -> str:
    """Bytes, to about three figures: `840kB`, `1.5MB`, `212MB`."""
    for unit, name in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if (count := amount / unit) >= 0.9995:
            return f"{count:.{1 if count < 100 else 0}f}".removesuffix(".0") + name
    return f"{amount}B"
