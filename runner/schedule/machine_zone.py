"""Finds the key of the machine's time zone.

The C library, which `date` and cron use, knows the offsets but no name. So each likely key is checked against it.
"""

import glob
import os
import re
import time
import zoneinfo
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache

from runner.model.errors import UserError
from runner.model.file_signature import Signature
from runner.schedule.zone_settings import zone_file, zone_settings
from runner.schedule.zones import exact_zone, parse_zone

NAME_FILE = "/etc/timezone"

_DAY_S = 86_400
_COMPARED_DAYS = 2 * 366


def machine_zone() -> str:
    """An IANA name if one is found, and otherwise a POSIX rule."""
    return _find(*zone_settings())


def unknown_tz() -> str:
    """The value of TZ if it is no zone at all. The C library then uses UTC silently."""
    variable = os.environ.get("TZ", "")
    if not variable.removeprefix(":") or os.path.isfile(zone_file(variable)):
        return ""
    return "" if machine_zone() == variable.removeprefix(":") else variable


@lru_cache(maxsize=1)
def _find(variable: str | None, file_signature: Signature) -> str:
    written = (variable or "").removeprefix(":")
    if "/" in written and not file_signature and exact_zone(written):
        return written  # A slim image has no zone files, but the tzdata package has.
    if hasattr(time, "tzset"):
        time.tzset()
    for key in _candidates(written, zone_file(variable)):
        with suppress(ValueError):
            if key and _agrees_with_the_clock(zone := parse_zone(key)):
                return zone.key
    fix = "set the timezone setting, or TZ, to a name such as Europe/Zurich"
    raise UserError(f"this machine's time zone matches none that we know; {fix}")


def _candidates(written: str, file: str) -> Iterator[str]:
    """The likeliest keys come first, and the slow search last."""
    if not written.startswith(("/", "posix/", "right/")) and written != "localtime":
        yield written
    if os.path.isfile(file) and (content := _content(file)):
        yield _name_in_path(os.readlink(file) if os.path.islink(file) else file)
        yield _name_in_path(os.path.realpath(file))
        yield _content(NAME_FILE).decode(errors="replace").strip()
        yield from _names_of_copies(content)
        yield content.rstrip(b"\n").rpartition(b"\n")[2].decode(errors="replace")  # The rule for coming years.
    yield "UTC"
    yield from sorted(zoneinfo.available_timezones() - {"localtime"})


def _name_in_path(path: str) -> str:
    match = re.search(r"/zoneinfo[^/]*/(?:posix/|right/)?([A-Z].*)", path)
    return match[1] if match else ""


def _names_of_copies(content: bytes) -> Iterator[str]:
    for folder in zoneinfo.TZPATH:
        for name in sorted(glob.glob("[A-Z]*/**/*", root_dir=folder, recursive=True)):
            path = os.path.join(folder, name)
            if not os.path.islink(path) and _content(path) == content:
                yield name


def _content(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""


def _agrees_with_the_clock(zone: zoneinfo.ZoneInfo) -> bool:
    return all(datetime.fromtimestamp(second, zone).utcoffset() == _clock_offset(second) for second in _samples())


def _clock_offset(second: int) -> timedelta:
    return timedelta(seconds=time.localtime(second).tm_gmtoff)


def _samples() -> Iterator[int]:
    """One moment of each coming day, and of each quarter hour of a day on which the clock changes."""
    today = int(time.time()) // _DAY_S * _DAY_S + 450
    for day in range(today, today + _COMPARED_DAYS * _DAY_S, _DAY_S):
        changes = _clock_offset(day) != _clock_offset(day + _DAY_S)
        yield from range(day, day + _DAY_S, 900 if changes else _DAY_S)
