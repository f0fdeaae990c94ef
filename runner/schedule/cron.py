"""Cron expressions. cronsim finds the matching wall-clock times, and this module handles clock changes."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from runner.schedule.wallclock import END_OF_TIME, change_between, epoch_seconds

WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_SECOND = timedelta(seconds=1)
_SEARCH_LIMIT_S = 50 * 366 * 86_400  # The rarest date, 29 February on one weekday, can be 40 years away.


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()
    extension: str = ""  # The terms that only six-field expressions have.

    def read(self, text: str, extended: bool) -> str:
        """The field in the spelling that cronsim takes."""
        if extended and text == "?" and self.extension:
            return "*"
        return ",".join(self._term(term, extended) for term in text.split(","))

    def as_debian_reads(self, text: str) -> str:
        term = r"(?:(?:\*|\w++-\w++)(?:/[0-9]++|(?!/))|\w++(?![-/]))"
        if not (read := re.match(rf"{term}(?:,{term})*+(?![,\w])", text)):
            return text
        terms = [term for term in read[0].split(",") if not self._runs_backwards(term)]
        return ",".join(terms) or text

    def _runs_backwards(self, term: str) -> bool:
        start, dash, end = term.lower().partition("/")[0].partition("-")
        try:
            return bool(dash) and self._value(start) > self._value(end)
        except ValueError:
            return False

    def _term(self, term: str, extended: bool) -> str:
        if self.extension and (special := re.fullmatch(self.extension, term)):
            if not extended:
                raise ValueError(f"Debian's cron has no {term.upper()}; to use it, put a seconds field (0) in front")
            return f"{self._value(special[1])}{special[2]}" if special.groups() else term
        match = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(/[0-9]{1,9})?", term)
        if not match:
            raise ValueError(f"{term!r} is not valid as {self.name}; write *, a number, 1-5, 1,3 or */2")
        start, end, step = match.groups("")
        if step and not int(step[1:]):
            raise ValueError(f"the step in {term!r} is zero; write 1 or more")
        if not start:
            return term
        low = self._value(start)
        if not end:
            # Some crons read 5/10 as 5, others as 5-59/10.
            if step and not extended:
                raise ValueError(f"the step in {term!r} has no range; write {low}-{self.high}{step}")
            return f"{low}-{self.high}{step}" if step else str(low)
        high = self._value(end)
        if high < low:
            fix = f"{low}-7" if self.names is WEEKDAYS and not high else f"{low}-{self.high},{self.low}-{high}"
            raise ValueError(f"the range {term!r} runs backwards, so it never matches; write {fix}")
        return f"{low}-{high}{step}"

    def _value(self, text: str) -> int:
        if re.fullmatch("[0-9]{1,9}", text) and self.low <= int(text) <= self.high:
            return int(text)
        if (index := index_of_name(text, self.names)) is not None:
            return self.low + index
        names = f" or {self.names[0][:3]}-{self.names[-1][:3]}" if self.names else ""
        raise ValueError(f"{text!r} is not valid as {self.name}; use {self.low}-{self.high}{names}")


_FIELDS = (
    _Field("second", 0, 59),
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31, extension="lw?"),
    _Field("month", 1, 12, _MONTHS),
    _Field("day of the week", 0, 7, WEEKDAYS, extension="([0-7]|[a-z]{3})(l|#[1-5])"),
)


def index_of_name(text: str, names: tuple[str, ...]) -> int | None:
    """The index of a name, which may be abbreviated to three letters or more."""
    return next((index for index, name in enumerate(names) if len(text) >= 3 and name.startswith(text)), None)


def read_cron(text: str) -> str:
    """Check five or six lower-case fields, and return the six that the functions below take."""
    fields = text.split()
    if len(fields) not in (5, 6):
        raise ValueError(
            f"cron needs 5 fields (minute, hour, day, month, weekday), or 6 with seconds first, not {len(fields)}"
        )
    extended = len(fields) == 6
    cron = " ".join(field.read(part, extended) for field, part in zip(_FIELDS, ["0", *fields][-6:], strict=True))
    try:
        next(CronSim(cron, datetime(2000, 1, 1)))
    except (CronSimError, StopIteration):
        raise ValueError("it can never fire, since no such date exists; change the day or the month") from None
    return cron


def as_debian_reads(text: str) -> str:
    """Removes from five fields what Debian's cron ignores: backward ranges, and junk at the end of a field."""
    if len(fields := text.split()) != 5:
        return text
    return " ".join(field.as_debian_reads(part) for field, part in zip(_FIELDS[1:], fields, strict=True))


def matched_by(cron: str) -> tuple[object, ...]:
    """A value that is equal for any two spellings of the same times."""
    sim = CronSim(cron, datetime(2000, 1, 1))
    weekdays = {0 if day == 7 else day for day in sim.weekdays}
    fields: list[Iterable[object]] = [sim.seconds, sim.minutes, sim.hours, sim.days, sim.months, weekdays]
    return (*(frozenset(field) for field in fields), sim.day_and)


def has_fixed_time(cron: str) -> bool:
    """Debian's test for a fixed-time job: neither minute nor hour starts with `*`."""
    _, minute, hour, _ = cron.split(" ", 3)
    return minute[0] != "*" and hour[0] != "*"


@lru_cache(maxsize=4096)
def next_second(cron: str, zone: ZoneInfo, after: int) -> int | None:
    """The first matching epoch second after this one."""
    search = _next_fixed if has_fixed_time(cron) else _next_wildcard
    try:
        return search(cron, zone, after) if after < END_OF_TIME // 1000 else None
    except (StopIteration, OverflowError):
        return None


def _next_fixed(cron: str, zone: ZoneInfo, after: int) -> int:
    """Each wall time counts once: on its first pass, or at the change if the clock jumps over it."""
    walls = CronSim(cron, _wall(after, zone))
    while True:
        first, second = epoch_seconds(next(walls), zone)
        if first > second:
            return change_between(second, first, zone)
        if first > after:
            return first


def _next_wildcard(cron: str, zone: ZoneInfo, after: int) -> int | None:
    """Every moment at which the clock matches counts: twice in a repeated hour, never in a skipped one."""
    start = after + 1
    while start < after + _SEARCH_LIMIT_S:
        wall = _wall(start, zone)
        first, second = epoch_seconds(next(CronSim(cron, wall - _SECOND)), zone)
        again = epoch_seconds(wall, zone)[1]
        if again > start and first >= (change := change_between(start, again, zone)):
            start = change  # The clock goes back before that match, and may show an earlier one again.
        elif first > second:
            start = change_between(second, first, zone)
        else:
            return first if first >= start else second
    return None


def _wall(second: int, zone: ZoneInfo) -> datetime:
    return datetime.fromtimestamp(second, zone).replace(tzinfo=None, fold=0)


def cron_in_words(cron: str) -> str:
    from cronsim.explain import explain

    fields = cron.split()
    sim = CronSim(cron, datetime(2000, 1, 1))
    # `*/45` is not every 45 minutes, since it starts again each hour: name its values.
    for index, (size, values) in enumerate([(60, sim.seconds), (60, sim.minutes), (24, sim.hours)]):
        if re.fullmatch(r"\*/\d+", fields[index]) and size % int(fields[index][2:]):
            fields[index] = ",".join(map(str, sorted(values)))
    if not sim.day_and and (sim.days >= set(range(1, 32)) or all({d, d or 7} & sim.weekdays for d in range(7))):
        fields[3] = fields[5] = "*"  # Either may match, and one always does.
    if plain := re.fullmatch(r"(0 )?\*/([2-9]|[1-3]\d)(?(1)| \*)( \*){4}", " ".join(fields)):
        return f"every {int(plain[2])} {'minutes' if plain[1] else 'seconds'}"
    words = explain(" ".join(fields))
    words = re.sub(r"\b([2-9])([123])th", lambda m: m[1] + m[2] + ("st", "nd", "rd")[int(m[2]) - 1], words)
    return words[0].lower() + words[1:]
