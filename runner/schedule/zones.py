"""Time zones by their keys. A key is an IANA name or a POSIX TZ rule, so it means the same on every host."""

import io
import re
import reprlib
import struct
from datetime import datetime
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from runner.model.patterns import lazy_pattern

_ABBREVIATION = r"(?:[A-Za-z]{3,}|<[A-Za-z0-9+-]+>)"
_TIME = r"[+-]?\d{1,3}(?::\d\d?){0,2}"
_CHANGE = rf",(?:J?\d{{1,3}}|M\d\d?\.[1-5]\.[0-6])(?:/{_TIME})?"
_RULE = lazy_pattern(
    rf"{_ABBREVIATION}{_TIME}(?P<summer>{_ABBREVIATION}(?:{_TIME})?(?P<changes>{_CHANGE}{_CHANGE})?)?", re.ASCII
)
_DEFAULT_CHANGES = ",M3.2.0,M11.1.0"  # What the C library assumes for a summer time without dates.


@lru_cache(maxsize=1024)
def parse_zone(key: str) -> ZoneInfo:
    """The zone of an IANA name or a POSIX rule such as `JST-9`. Raises ValueError."""
    return exact_zone(key) or _zone_of_rule(key) or named_zone(key)


@lru_cache(maxsize=1024)
def named_zone(name: str) -> ZoneInfo:
    """The zone of an IANA name, in any letter case. It takes no rule, since few who write `UTC+2` mean UTC-02:00."""
    if zone := exact_zone(name):
        return zone
    names = _zone_names()
    wanted = "_".join(name[:100].lower().split())
    if wanted in names:
        return ZoneInfo(names[wanted])

    from difflib import get_close_matches

    spellings = {key.rpartition("/")[2]: zone for key, zone in names.items() if not key.startswith("etc/")} | names
    # Etc/GMT+2 is two hours behind UTC, so an offset gets no suggestion.
    near = [] if re.search(r"\d", wanted) else get_close_matches(wanted, spellings, 1, 0.8)
    fix = f"did you mean {spellings[near[0]]}?" if near else "use an IANA name such as Europe/Berlin or UTC"
    raise ValueError(f"unknown time zone {reprlib.repr(name)}; {fix}")


def exact_zone(name: str) -> ZoneInfo | None:
    """The zone that has exactly this IANA name."""
    if name in ("UTC", "Etc/UTC"):
        # Their file is often overwritten, by a copy or a container's mount onto an /etc/localtime that links to it.
        return _load_rule("UTC0", name)
    try:
        return ZoneInfo(name) if re.fullmatch(r"[\w+-]{1,30}(/[\w+-]{1,30}){0,3}", name, re.ASCII) else None
    except (KeyError, ValueError, OSError):
        return None


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in sorted(available_timezones())}


def _zone_of_rule(key: str) -> ZoneInfo | None:
    if not (match := _RULE.fullmatch(key)):
        return None
    rule = key + _DEFAULT_CHANGES if match["summer"] and not match["changes"] else key
    rule = re.sub(r"(?<=,)\d+", lambda day: str(int(day[0]) + _first_day_of_year()), rule)
    try:
        zone = _load_rule(rule, key)
        datetime.now(zone).utcoffset()  # It raises for an offset of 24 hours.
    except ValueError:
        return None
    return zone


@cache
def _first_day_of_year() -> int:
    """POSIX counts a rule's plain days from 0, but zoneinfo may count them from 1."""
    return 1 if _load_rule("AAA0BBB,10/0,300", "").dst(datetime(2001, 1, 10, 12)) else 0


def _load_rule(rule: str, key: str) -> ZoneInfo:
    """zoneinfo reads a rule only as the last line of a TZif file (RFC 8536), so make one with no transitions."""
    block = struct.pack(">4sc15x6l", b"TZif", b"3", 0, 0, 0, 0, 1, 1) + bytes(7)
    return ZoneInfo.from_file(io.BytesIO(block * 2 + f"\n{rule}\n".encode()), key)
