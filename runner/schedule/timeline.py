"""When a task comes due: all its schedules together, between its first and last moment."""

from datetime import date, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from runner.model.task import Timing
from runner.schedule.cron import cron_in_words, has_fixed_time, next_second
from runner.schedule.expressions import Schedule, parse
from runner.schedule.wallclock import END_OF_TIME, to_ms
from runner.schedule.zones import parse_zone

_FIRST_FORTNIGHT = date(1970, 1, 5)  # A Monday. Its week and every second one after it are those of `fortnightly`.


def next_time(timing: Timing, after: int) -> int | None:
    """The first time strictly after this one, or None if there is no more."""
    if timing.first is not None:
        after = max(after, timing.first - 1)
    zone = parse_zone(timing.timezone)
    last = END_OF_TIME if timing.last is None else timing.last
    times = (_next(parse(text), zone, after) for text in timing.schedules)
    return min((time for time in times if time is not None and time <= last), default=None)


def _next(schedule: Schedule, zone: ZoneInfo, after: int) -> int | None:
    if schedule.interval:
        return after - after % schedule.interval + schedule.interval
    if schedule.moment:
        moment = to_ms(schedule.moment, zone)
        return moment if moment > after else None
    seconds = [second for cron in schedule.crons if (second := next_second(cron, zone, after // 1000)) is not None]
    if not seconds:
        return None
    second = min(seconds)
    if schedule.alternate_weeks and (datetime.fromtimestamp(second, zone).date() - _FIRST_FORTNIGHT).days // 7 % 2:
        return _next(schedule, zone, second * 1000)
    return second * 1000


def times_between(timing: Timing, after: int, until: int, limit: int) -> list[int]:
    """The latest `limit` times in (after, until], ascending."""
    first = next_time(timing, after) if limit > 0 and after < until else None
    if first is None or first > until:
        return []
    # Bisect, later half first, so that the cost depends on `limit` and not on the number of times in the span.
    middle = (first + until) // 2
    times = times_between(timing, middle, until, limit)
    times = times_between(timing, first, middle, limit - len(times)) + times
    return [first, *times] if len(times) < limit else times


def is_fixed_time(timing: Timing) -> bool:
    """Whether some schedule names a time of day, unlike wildcard and `every` schedules."""
    return any(schedule.moment or any(map(has_fixed_time, schedule.crons)) for schedule in map(parse, timing.schedules))


@lru_cache(maxsize=16_384)
def in_words(timing: Timing) -> str:
    """A description such as `at 03:00 every day`, in the task's zone but without its name. Empty for no schedule."""
    schedules = map(parse, timing.schedules)
    words = "; also ".join(schedule.words or cron_in_words(schedule.crons[0]) for schedule in schedules)
    for word, moment in (("from", timing.first), ("until", timing.last)):
        if moment is not None:
            words += f", {word} {datetime.fromtimestamp(moment // 1000, parse_zone(timing.timezone)):%Y-%m-%d %H:%M}"
    return words.removeprefix(", ")
