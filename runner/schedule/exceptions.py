"""The stretches of time that `@except` names: dates, days of the week, hours and public holidays."""

import re
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple

from runner.model.patterns import lazy_pattern
from runner.model.task import Timing
from runner.schedule.cron import WEEKDAYS, index_of_name
from runner.schedule.wallclock import END_OF_TIME, parse_moment, read_moment, to_ms
from runner.schedule.zones import parse_zone

MAX_IN_A_ROW = 1500  # A search for a free moment gives up after this many exceptions: four years of daily ones.

_MAX_LENGTH = 200
_DAY = timedelta(days=1)
_CLOCK = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"
_WITH_HOURS = lazy_pattern(rf"(?:(.*?),? )?{_CLOCK} ?(?:-|\.\.) ?{_CLOCK}")
_DASHES = dict.fromkeys(map(ord, "‐‑–—−"), "-")
_FORMS = "write it like 2027-12-24, 2027-12-24..2028-01-02, sun 02:00-04:00 or holidays:DE-BY"


class Rule(NamedTuple):
    """One exception. It has a period, a region or weekdays."""

    text: str  # Normalised: it parses to this same rule.
    period: tuple[str, str] | None = None  # Its first and last date, each with or without a time.
    region: str = ""  # Such as DE-BY.
    weekdays: frozenset[int] = frozenset()  # 0 is Sunday.
    hours: tuple[timedelta, timedelta] = (timedelta(), _DAY)  # From the start of each weekday. It may end on the next.


class Span(NamedTuple):
    start: int
    end: int  # The first moment after it.
    cause: str


@lru_cache(maxsize=16_384)
def parse(text: str) -> Rule:
    """Raises ValueError, with the cause and the fix."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"it is over {_MAX_LENGTH} characters long; {_FORMS}")
    plain = " ".join(text.translate(_DASHES).replace("…", "..").lower().split())
    if region := re.fullmatch(r"holidays? ?[: ] ?(.*)", plain):
        return _region(region[1].upper().replace("_", "-"))
    if match := _WITH_HOURS.fullmatch(plain):
        start, end = (f"{hour:0>2}:{minute}" for hour, minute in (match.group(2, 3), match.group(4, 5)))
        return _with_hours(match[1] or "", start, end)
    if plain[:1].isdigit():
        return _period(*re.split(r" ?\.\. ?| - | to ", plain, maxsplit=1))
    written, weekdays = _days(plain)
    return Rule(written, weekdays=weekdays)


def _region(code: str) -> Rule:
    if not re.fullmatch(r"[A-Z]{2,4}(-[A-Z0-9]{1,5})?", code):
        raise ValueError("holidays need an ISO 3166 code; write it like holidays:US or holidays:DE-BY")
    _holidays(code, date.today().year)
    return Rule(f"holidays:{code}", region=code)


@lru_cache(maxsize=256)
def _holidays(region: str, year: int) -> dict[date, str]:
    from holidays import country_holidays  # It takes a tenth of a second, so only tasks that use it pay.

    country, _, part = region.partition("-")
    try:
        return dict(country_holidays(country, part or None, year, language="en_US"))
    except NotImplementedError:
        fix = "give an ISO 3166 code, such as US or DE-BY"
        with suppress(NotImplementedError):
            parts = ", ".join(country_holidays(country).subdivisions)
            fix = f"write {country} alone" + (f", or with one of {parts}" if parts else "")
        raise ValueError(f"no holidays are known for {region}; {fix}") from None


def _period(first: str, last: str | None = None) -> Rule:
    ends = []
    for text in (first, first if last is None else last):
        moment, has_time = read_moment(text)
        if has_time and last is None:
            raise ValueError(f"{text!r} is a single moment; give its end too, as in 2027-12-24 12:00-18:00")
        written = moment.isoformat(" ", "seconds" if moment.second else "minutes")
        ends.append(written if has_time else written[:10])
    first, last = ends
    if (span := _period_span(first, last, "UTC"))[0] >= span[1]:
        raise ValueError(f"{first}..{last} does not end after it starts; put the earlier one first")
    return Rule(first if first == last else f"{first}..{last}", (first, last))


def _period_span(first: str, last: str, zone: str) -> tuple[int, int]:
    """A last date without a time includes that whole day."""
    return parse_moment(first, zone), parse_moment(last, zone, end_of_day=True) + (" " not in last)


def _with_hours(days: str, start: str, end: str) -> Rule:
    opens, closes = (timedelta(hours=int(clock[:2]), minutes=int(clock[3:])) for clock in (start, end))
    if opens in (closes, _DAY):
        raise ValueError(f"{start}-{end} is no stretch of time; for a whole day, leave out the hours")
    closes += _DAY * (closes < opens)
    if days[:1].isdigit():
        midnight, has_time = read_moment(days)
        if has_time or midnight.year == date.max.year:
            raise ValueError(f"{reprlib.repr(days)} cannot have hours after it; {_FORMS}")
        return _period(str(midnight + opens), str(midnight + closes))
    text, weekdays = _days(days) if days else ("", frozenset(range(7)))
    return Rule(f"{text} {start}-{end}".lstrip(), weekdays=weekdays, hours=(opens, closes))


def _days(text: str) -> tuple[str, frozenset[int]]:
    """Such as `sat,sun` or `fri-mon`: the normalised text, and the days."""
    parts, days = [], set()
    for part in re.split(" ?, ?", text):
        names = re.split(r" ?(?:-|\.\.) ?", part, maxsplit=1)
        ends = [index_of_name(name.removesuffix("s"), WEEKDAYS) for name in names]
        first, last = ends[0], ends[-1]
        if first is None or last is None:
            raise ValueError(f"{reprlib.repr(text)} is no date, day or time; {_FORMS}")
        days |= {(first + step) % 7 for step in range((last - first) % 7 + 1)}
        parts.append("-".join(WEEKDAYS[day][:3] for day in dict.fromkeys((first, last))))
    return ",".join(parts), frozenset(days)


def exception_at(timing: Timing, moment: int) -> Span | None:
    """The exception that the moment falls in, if any."""
    return next(spans_between(timing, moment, moment + 1), None) if timing.exceptions else None


def end_of_exceptions(timing: Timing, moment: int) -> int | None:
    """The first moment from this one on that is in no exception. None if there seems to be none."""
    for _ in range(MAX_IN_A_ROW):
        if not (span := exception_at(timing, moment)):
            return moment
        moment = span.end
    return None


def spans_between(timing: Timing, start: int, end: int) -> Iterator[Span]:
    """The exceptions that touch [start, end), day by day. They may overlap, and a long one comes once a day."""
    zone = parse_zone(timing.timezone)
    first, last = (datetime.fromtimestamp(min(at, END_OF_TIME) // 1000, zone).toordinal() for at in (start, end - 1))
    for day in range(first, min(last, date.max.toordinal() - 2) + 1):
        for span in _spans_of_day(timing.exceptions, timing.timezone, date.fromordinal(day)):
            if span.start < end and span.end > start:
                yield span


@lru_cache(maxsize=4096)
def _spans_of_day(texts: tuple[str, ...], zone_name: str, day: date) -> list[Span]:
    zone, midnight = parse_zone(zone_name), datetime.combine(day, time())
    start, end = to_ms(midnight, zone), to_ms(midnight + _DAY, zone)
    periods, recurring = _sorted_out(texts, zone_name)
    spans = list(periods)
    for rule in recurring:
        if rule.region and (name := _holidays(rule.region, day.year).get(day)):
            spans.append(Span(start, end, f"{rule.text} ({name})"))
        opens, closes = rule.hours
        for base in (midnight - _DAY, midnight):
            if base.isoweekday() % 7 in rule.weekdays:
                spans.append(Span(to_ms(base + opens, zone), to_ms(base + closes, zone), rule.text))
    return sorted(span for span in spans if max(span.start, start) < min(span.end, end))


@lru_cache(maxsize=256)
def _sorted_out(texts: tuple[str, ...], zone: str) -> tuple[list[Span], list[Rule]]:
    """The fixed periods, and the rules that recur."""
    rules = list(map(parse, texts))
    periods = [Span(*_period_span(*rule.period, zone), rule.text) for rule in rules if rule.period]
    return periods, [rule for rule in rules if not rule.period]
