"""Parses every form of schedule into a `Schedule`."""

import re
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from runner.schedule.cron import WEEKDAYS, index_of_name, read_cron
from runner.schedule.durations import format_duration, parse_duration
from runner.schedule.wallclock import read_moment

REBOOT = "@reboot"
MANUAL = "manual"
ASAP = "asap"
DEBIAN_TIMES = {"hourly": "17 * * * *", "daily": "25 6 * * *", "weekly": "47 6 * * 7", "monthly": "52 6 1 * *"}

_MAX_LENGTH = 1000


class Schedule(NamedTuple):
    """At most one of crons, interval and moment is set. With none, the clock never starts the task."""

    text: str  # Normalised: it parses to this same schedule.
    words: str = ""  # Its description in English. Empty for a cron expression; see cron_in_words.
    crons: tuple[str, ...] = ()
    alternate_weeks: bool = False
    interval: int = 0
    moment: datetime | None = None


_NAMED = {
    schedule.text.replace("-", " "): schedule
    for schedule in (
        Schedule(REBOOT, "once each time the machine boots"),
        Schedule(MANUAL, "only when run or posted"),
        Schedule(ASAP, "every minute, or on each tick", interval=60_000),
        Schedule("half-hourly", "on the hour and the half hour", ("0 0,30 * * * *",)),
        Schedule("hourly", crons=("0 0 * * * *",)),
        Schedule("four times a day", crons=("0 0 0,6,12,18 * * *",)),
        Schedule("twice a day", crons=("0 0 0,12 * * *",)),
        Schedule("@hourly", crons=("0 0 * * * *",)),
        Schedule("@daily", crons=("0 0 0 * * *",)),
        Schedule("@midnight", crons=("0 0 0 * * *",)),
        Schedule("@weekly", crons=("0 0 0 * * 0",)),
        Schedule("@monthly", crons=("0 0 0 1 * *",)),
        Schedule("@yearly", crons=("0 0 0 1 1 *",)),
        Schedule("@annually", crons=("0 0 0 1 1 *",)),
    )
}
_PERIODS = ("daily", "weekly", "fortnightly", "monthly")
_EVERY = {"hour": "hourly", "day": "daily", "week": "weekly", "fortnight": "fortnightly", "month": "monthly"}


@lru_cache(maxsize=16_384)
def parse(text: str) -> Schedule:
    """Raises ValueError, with the cause and the fix."""
    try:
        if len(text) > _MAX_LENGTH:
            raise ValueError(f"it is over {_MAX_LENGTH} characters long; split it into several schedules")
        return _read(" ".join(text.lower().split()))
    except ValueError as error:
        shown = text if len(text) <= 60 else text[:60] + "..."
        raise ValueError(f"schedule {shown!r}: {error}") from None


def _read(text: str) -> Schedule:
    if re.match(r"[*?]|[0-9](.*[*]|[-,/ 0-9]*$|\S*( \S+){4})", text):
        return Schedule(text, crons=(read_cron(text),))
    if once := re.fullmatch(r"@?once(?:[ _](?:at |on )?(.*))?", text):
        return _once(once[1] or "")
    spaced = " ".join(re.sub(r"(?<=[a-z])[-_]", " ", text).split())
    bare = spaced.removeprefix("@")
    first, _, rest = bare.partition(" ")
    if first in _PERIODS and spaced not in _NAMED:
        return _periodic(first, rest)
    for name in (spaced, bare, "@" + bare):
        if name in _NAMED:
            return _NAMED[name]
    if first == "every":
        return _every(text.removeprefix("@")[len("every ") :].replace("_", " ").strip())
    raise ValueError(_advice(bare))


def _once(text: str) -> Schedule:
    moment, _ = read_moment(text)
    written = moment.isoformat(" ", "auto" if moment.second or moment.microsecond else "minutes")
    return Schedule(f"once {written}", f"once, on {written.replace(' ', ' at ')}", moment=moment)


def _every(text: str) -> Schedule:
    unit, _, rest = text.partition(" ")
    if unit in _EVERY:
        return _read(f"{_EVERY[unit]} {rest}".strip())
    if index_of_name(unit, WEEKDAYS) is not None:
        return _periodic("weekly", f"on {text}")
    if re.search(r"\b(at|on)\b", text):
        raise ValueError("an interval takes no `at` or `on`; write `daily at 03:00`, `weekly on monday` or cron")
    interval = parse_duration(f"1 {text}" if text in ("second", "minute") else text)
    if not interval:
        raise ValueError("the interval is zero; write one such as `every 1s`, or no schedule at all for a loop")
    written = f"every {format_duration(interval)}"
    return Schedule(written, written, interval=interval)


def _periodic(period: str, rest: str) -> Schedule:
    before, *parts = re.split(r"\b(at|on)\b", rest)
    clauses = {word: value.strip(" ,") for word, value in zip(parts[::2], parts[1::2], strict=True)}
    if before or 2 * len(clauses) != len(parts):
        raise ValueError(f"{period} takes one `at` and one `on`; write it like `weekly on monday at 03:00`")
    hour, minute, second = _time_of_day(clauses.get("at", "00:00"))
    clock = f"{hour:02}:{minute:02}" + (f":{second:02}" if second else "")
    on, days, dates = _days(period, clauses.get("on"))
    text = period + (f" on {on}" if "on" in clauses else "") + (f" at {clock}" if "at" in clauses else "")
    crons = tuple(f"{second} {minute} {hour} {date}" for date in dates)
    return Schedule(text, f"at {clock} {days}", crons, alternate_weeks=period == "fortnightly")


def _days(period: str, on: str | None) -> tuple[str, str, tuple[str, ...]]:
    """The normalised `on`, its description, and the date fields of the cron expressions that it stands for."""
    if period == "daily":
        if on is not None:
            raise ValueError("daily takes no `on`; write `weekly on monday`, or cron such as `0 3 * * mon-fri`")
        return "", "every day", ("* * *",)
    if period != "monthly":
        weekday = 0 if on is None else index_of_name(on.removesuffix("s"), WEEKDAYS)
        if weekday is None:
            raise ValueError(f"{on!r} is not a day of the week; name one, as in `{period} on monday`")
        other = "other " if period == "fortnightly" else ""
        return WEEKDAYS[weekday], f"every {other}{WEEKDAYS[weekday].title()}", (f"* * {weekday}",)
    match = re.fullmatch(r"(?:the |day )?(?:0?([1-9]|[12][0-9]|3[01])(?:st|nd|rd|th)?|last(?: day)?)", on or "1")
    if not match or on == "":
        raise ValueError(f"{on!r} is not a day of the month; write 1 to 31 or `last`, as in `monthly on 15`")
    day = int(match[1] or 31)
    if day == 31:
        return match[1] or "last", "on the last day of every month", ("L * *",)
    if day > 28:
        return str(day), f"on day {day} of every month, and February's last day", (f"{day} * *", "L 2 *")
    return str(day), f"on day {day} of every month", (f"{day} * *",)


def _time_of_day(text: str) -> tuple[int, int, int]:
    text = {"noon": "12:00", "midnight": "00:00"}.get(text, text)
    if match := re.fullmatch(r"([0-9]{1,2})(?::([0-5][0-9])(?::([0-5][0-9]))?)? ?([ap]m)?", text):
        hour, minute, second = (int(part) for part in match.groups("0")[:3])
        if match[4] and 1 <= hour <= 12:
            return hour % 12 + 12 * (match[4] == "pm"), minute, second
        if match[2] and not match[4] and hour < 24:
            return hour, minute, second
    raise ValueError(f"{text!r} is not a time of day; write one from 00:00 to 23:59, as in `at 03:00`")


def _advice(text: str) -> str:
    from difflib import get_close_matches

    name = re.split(r" (?:at|on)\b| [0-9]", text)[0]
    if name in _NAMED or "@" + name in _NAMED:
        return f"{name} takes nothing after it; for a time of your own, write `daily at 03:00` or cron"
    if re.fullmatch(r"([0-9.]+ ?[a-z]+ ?)+", text):
        return f"an interval starts with `every`; did you mean `every {text}`?"
    if name.removeprefix("every ").startswith(("weekday", "weekend")):
        return "write those days as cron, such as `0 9 * * mon-fri` or `0 9 * * sat,sun`"
    near = get_close_matches(name[:30], [*_NAMED, *_PERIODS, "every", "once"], 1, 0.7)
    if near:
        return f"unknown word; did you mean `{near[0]}`?"
    return (
        "not understood; write cron (`0 3 * * *`), `every 15m`, `daily at 03:00`, `once 2027-03-01 09:00` or `manual`"
    )
