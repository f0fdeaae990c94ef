"""Converts wall-clock times to points in time, across clock changes."""

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from runner.model.patterns import lazy_pattern
from runner.schedule.zones import parse_zone

END_OF_TIME = 253_402_128_000_000  # 9999-12-30: a datetime can still show it in every zone.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# datetime.fromisoformat alone takes any character between date and time, so `2027-03-01+02:00` would be 2 a.m.
_MOMENT = lazy_pattern(
    r"(\d{4}-\d\d-\d\d|\d{8})(?:(?:T| AT | )(\d?\d:\d\d(?::\d\d(?:[.,]\d{1,9})?)?|\d{4}|\d{6})"
    r" ?(Z|UTC|[+-]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII,
)


def parse_moment(text: str, zone_name: str, end_of_day: bool = False) -> int:
    """A date, with or without time and offset. With `end_of_day`, a bare date means its last millisecond."""
    moment, has_time = read_moment(text)
    zone = parse_zone(zone_name)
    if end_of_day and not has_time and moment.date() < datetime.max.date():
        return to_ms(moment + timedelta(days=1), zone) - 1
    return to_ms(moment, zone)


def parse_recent_moment(text: str, zone_name: str, now: int, end_of_day: bool = False) -> int:
    """As `parse_moment`, but the date can also be `today` or `yesterday`."""
    today = datetime.fromtimestamp(now // 1000, parse_zone(zone_name)).date()
    days = {"today": today, "yesterday": today - timedelta(days=1)}
    word, space, rest = text.partition(" ")
    return parse_moment(f"{days.get(word.lower(), word)}{space}{rest}", zone_name, end_of_day)


def read_moment(text: str) -> tuple[datetime, bool]:
    """The moment as it is written, and whether it names a time of day."""
    shown = repr(text[:60])
    match = _MOMENT.fullmatch(" ".join(text.upper().split()))
    if not match:
        raise ValueError(f"{shown} is not a date in year-month-day order: write 2027-03-01 or 2027-03-01 09:00")
    day, time, offset = match.groups("")
    clock = "0" + time if time[1:2] == ":" else time or "00:00"
    try:
        moment = datetime.fromisoformat(f"{day}T{clock}{offset.replace('UTC', 'Z')}")
    except ValueError as error:
        raise ValueError(f"{shown} does not exist ({error}): write it like 2027-03-01 09:00") from None
    if moment.year < 1970:
        raise ValueError(f"{shown} is too early: write a date from 1970 on")
    return moment, bool(time)


def to_ms(moment: datetime, zone: ZoneInfo) -> int:
    """Epoch ms. A repeated time counts on its first pass, a skipped one at the jump. An offset overrides the zone."""
    if moment.tzinfo is None:
        first, second = epoch_seconds(moment, zone)
        if first > second:
            return change_between(second, first, zone) * 1000
        moment = moment.replace(tzinfo=zone)
    return min((moment - _EPOCH) // timedelta(milliseconds=1), END_OF_TIME)


def epoch_seconds(wall: datetime, zone: ZoneInfo) -> tuple[int, int]:
    """A wall time in epoch seconds, by the offsets before and after a clock change.

    They are equal for an ordinary time, ascending for a repeated one, and descending for a skipped one.
    """
    return int(wall.replace(tzinfo=zone, fold=0).timestamp()), int(wall.replace(tzinfo=zone, fold=1).timestamp())


def change_between(early: int, late: int, zone: ZoneInfo) -> int:
    """The first second in (early, late] that has the later offset."""
    offset = datetime.fromtimestamp(late, zone).utcoffset()
    seconds = range(early, late + 1)
    return seconds[bisect_left(seconds, True, key=lambda at: datetime.fromtimestamp(at, zone).utcoffset() == offset)]
