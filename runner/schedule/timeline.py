"""When a task comes due: all its schedules together, between its first and last moment, less its exceptions."""

from datetime import date, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from runner.model.task import Timing
from runner.schedule.cron import cron_in_words, has_fixed_time, next_second
from runner.schedule.exceptions import MAX_IN_A_ROW, end_of_exceptions, exception_at, spans_between
from runner.schedule.expressions import Schedule, parse
from runner.schedule.wallclock import END_OF_TIME, to_ms
from runner.schedule.zones import parse_zone

_FIRST_FORTNIGHT = date(1970, 1, 5)  # A Monday. Its week and every second one after it are those of `fortnightly`.


def next_time(timing: Timing, after: int) -> int | None:
    """The first time strictly after this one, or None if there is no more."""
    for _ in range(MAX_IN_A_ROW):
        time = _next_of_schedules(timing, after)
        if time is None or not (exception := exception_at(timing, time)):
            return time
        after = exception.end - 1
    return None


def without_exceptions(timing: Timing) -> Timing:
    """The scheduler follows this, so that each excepted time comes due, and is recorded as skipped."""
    return timing._replace(exceptions=()) if timing.exceptions else timing


@lru_cache(maxsize=1024)
def deadline_after(timing: Timing, start: int, allowed: int) -> int | None:
    """When `allowed` has passed since `start`, not counting what the exceptions take away. None if it never does.

    From a schedule they take the whole stretch from a skipped time to the next one that runs.
    """
    deadline, counted_to = start + allowed, start
    has_times = _next_of_schedules(timing, start) is not None
    while timing.exceptions and (span := next(spans_between(timing, counted_to, deadline), None)):
        begins, counted_to = max(span.start, counted_to), span.end
        skipped = _next_of_schedules(timing, begins - 1) if has_times else begins
        if skipped is not None and skipped < min(span.end, deadline):
            resumes = next_time(timing, skipped) if has_times else end_of_exceptions(timing, skipped)
            if resumes is None:
                return None
            deadline, counted_to = deadline + resumes - skipped, resumes
    return deadline


def _next_of_schedules(timing: Timing, after: int) -> int | None:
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
    return ", ".join(filter(None, [words.removeprefix(", "), exceptions_in_words(timing)]))


def exceptions_in_words(timing: Timing) -> str:
    """Such as `except sun 02:00-04:00 and holidays:DE`. Empty if there are none."""
    named = timing.exceptions
    if len(named) > 2:
        named = (named[0], f"{len(named) - 1:,} more")
    return f"except {' and '.join(named)}" if named else ""
