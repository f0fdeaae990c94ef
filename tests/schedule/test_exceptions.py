import random
from datetime import UTC, datetime

import pytest

from runner.engine.scheduler.catchup import Missed, plan
from runner.model.task import Catchup, Timing
from runner.schedule.exceptions import end_of_exceptions, exception_at, parse
from runner.schedule.timeline import deadline_after, in_words, next_time, without_exceptions
from runner.schedule.wallclock import parse_moment

HOUR = 3_600_000


def at(text, zone="UTC"):
    return parse_moment(text, zone)


def timing(schedule, *exceptions, zone="UTC"):
    return Timing((schedule,) if schedule else (), zone, exceptions=tuple(parse(text).text for text in exceptions))


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("20271224", "2027-12-24"),
        ("2027-12-24 .. 2028-01-02", "2027-12-24..2028-01-02"),
        ("2027-12-24 – 2028-01-02", "2027-12-24..2028-01-02"),
        ("2027-12-24 22:00-6:00", "2027-12-24 22:00..2027-12-25 06:00"),
        ("2027-12-24T12:00+01:00..2027-12-27", "2027-12-24 12:00+01:00..2027-12-27"),
        ("Sundays 2:00 – 4:00", "sun 02:00-04:00"),
        ("Sat, Sun", "sat,sun"),
        ("tues", "tue"),
        ("friday-monday 18:00-24:00", "fri-mon 18:00-24:00"),
        ("22:00..06:00", "22:00-06:00"),
        ("Holidays: de-by", "holidays:DE-BY"),
    ],
)
def test_each_form_is_normalised(written, text):
    assert parse(written) == parse(text)
    assert parse(written).text == text


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("24.12.2027", "year-month-day"),
        ("2027-02-30", "does not exist"),
        ("2028-01-02..2027-12-24", "earlier one first"),
        ("2027-12-24..", "year-month-day"),
        ("2027-12-24 12:00", "single moment"),
        ("sun 02:00", "no date, day or time"),
        ("sun 02:00-02:00", "no stretch"),
        ("sun 02:00-25:00", "no date, day or time"),
        ("christmas", "no date, day or time"),
        ("holidays:XX", "no holidays are known"),
        ("holidays:DE-XX", "BW, BY"),
        ("holidays:germany", "ISO 3166"),
        ("sun," * 100, "200 characters"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(written, cause):
    with pytest.raises(ValueError, match=cause):
        parse(written)


@pytest.mark.parametrize(
    ("exception", "start", "end"),
    [
        ("2027-12-24", "2027-12-24", "2027-12-25"),
        ("2027-12-24..2028-01-02", "2027-12-24", "2028-01-03"),
        ("2027-12-24 12:00-18:00", "2027-12-24 12:00", "2027-12-24 18:00"),
        ("sun 02:00-04:00", "2027-12-26 02:00", "2027-12-26 04:00"),
        ("sun 02:00-03:00", "2027-10-31 02:00+02:00", "2027-10-31 03:00+01:00"),  # Both passes of the repeated hour.
        ("sun", "2027-03-28", "2027-03-29"),  # A day of 23 hours.
        ("sat 22:00-02:00", "2027-12-25 22:00", "2027-12-26 02:00"),
        ("fri-mon", "2027-12-24", "2027-12-28"),
        ("holidays:DE-BY", "2027-01-06", "2027-01-07"),
        ("holidays:DE", "2027-12-25", "2027-12-27"),
    ],
)
def test_where_an_exception_starts_and_ends(exception, start, end):
    rules, start, end = timing("", exception, zone="Europe/Berlin"), *(at(t, "Europe/Berlin") for t in (start, end))
    inside = [bool(exception_at(rules, moment)) for moment in (start - 1, start, end - 1, end)]
    assert (inside, end_of_exceptions(rules, start)) == ([False, True, True, False], end)


def test_a_regions_holiday_is_named_and_is_not_the_countrys():
    assert exception_at(timing("", "holidays:DE-BY"), at("2027-01-06")).cause == "holidays:DE-BY (Epiphany)"
    assert exception_at(timing("", "holidays:DE"), at("2027-01-06")) is None


def test_the_next_time_is_the_first_that_a_plain_check_of_each_allows():
    rng = random.Random(15)
    checks = {
        "sat,sun": lambda t: t.weekday() >= 5,
        "22:00-06:00": lambda t: not 6 <= t.hour < 22,
        "mon 23:00-01:00": lambda t: (t.weekday(), t.hour) in ((0, 23), (1, 0)),
        "2027-03-05..2027-03-09": lambda t: t.month == 3 and 5 <= t.day <= 9,
    }
    for _ in range(200):
        chosen, after = rng.sample(list(checks), rng.randint(1, 4)), at("2027-03-01") + rng.randrange(300 * HOUR)
        rules, expected = timing(rng.choice(["every 47m", "hourly", "0 */5 * * *"]), *chosen), after
        while expected == after or any(checks[c](datetime.fromtimestamp(expected / 1000, UTC)) for c in chosen):
            expected = next_time(without_exceptions(rules), expected)
        assert next_time(rules, after) == expected


@pytest.mark.parametrize("exception", ["mon-sun", "2020-01-01..9999-12-31", "02:00-04:00"])
def test_a_schedule_with_every_time_excepted_has_none_and_is_never_overdue(exception):
    rules = timing("daily at 03:00", exception)
    assert (next_time(rules, at("2027-01-01")), deadline_after(rules, at("2027-01-01"), 25 * HOUR)) == (None, None)


@pytest.mark.parametrize(
    ("schedule", "exception", "hours", "deadline"),
    [
        ("daily at 03:00", "2027-12-24", 25, "2027-12-25 04:00"),
        ("daily at 03:00", "fri 02:00-04:00", 25, "2027-12-25 04:00"),
        ("daily at 03:00", "fri-sun", 25, "2027-12-27 04:00"),
        ("daily at 03:00", "fri 01:00-02:00", 25, "2027-12-24 04:00"),
        ("daily at 03:00", "sat", 25, "2027-12-24 04:00"),
        ("weekly on thursday at 03:00", "2027-12-30", 169, "2028-01-06 04:00"),
        ("", "thu 04:00-10:00", 2, "2027-12-23 11:00"),
        ("manual", "thu 02:00-10:00", 2, "2027-12-23 12:00"),
    ],
)
def test_skipped_times_do_not_count_towards_a_deadline(schedule, exception, hours, deadline):
    assert deadline_after(timing(schedule, exception), at("2027-12-23 03:00"), hours * HOUR) == at(deadline)


def test_catching_up_takes_the_latest_time_that_is_not_excepted():
    thursday, friday, saturday, sunday = (at(f"2027-12-{day} 03:00") for day in range(23, 27))
    now = at("2027-12-27 01:00")
    result = plan(timing("daily at 03:00", "sat,sun"), Catchup.ONCE, thursday, now, now)
    assert (result.missed, result.caught_up) == (Missed(thursday, thursday, 1), (friday,))
    assert result.excepted == (("sat,sun", Missed(saturday, sunday, 2)),)
    only_excepted = plan(timing("daily at 03:00", "sat,sun"), Catchup.ALL, saturday, now, now)
    assert (only_excepted.missed, only_excepted.caught_up) == (None, ())


@pytest.mark.parametrize(("now", "runs"), [("2027-12-24 05:00", True), ("2027-12-24 05:00:01", False)])
def test_a_catchup_limit_counts_from_the_latest_missed_time(now, runs):
    result = plan(timing("daily at 03:00"), 2 * HOUR, at("2027-12-22 03:00"), at(now), at(now))
    assert (result.caught_up, result.missed.times) == (((at("2027-12-24 03:00"),), 2) if runs else ((), 3))


def test_the_words_name_the_exceptions():
    assert in_words(timing("daily", "sun", "holidays:US")) == "at 00:00 every day, except sun and holidays:US"
    assert in_words(timing("daily", "sun", "mon", "tue")).endswith("except sun and 2 more")
