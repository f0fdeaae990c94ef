import random
from datetime import UTC, datetime, timedelta

import pytest

from runner.model.task import Timing
from runner.schedule.expressions import ASAP, DEBIAN_TIMES, MANUAL, REBOOT, parse
from runner.schedule.timeline import in_words, next_time
from runner.schedule.wallclock import parse_moment
from runner.schedule.zones import named_zone


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        (" 0\t3  * * MON ", "0 3 * * mon"),
        ("@DAILY", "@daily"),
        ("@Reboot", REBOOT),
        ("Manual", MANUAL),
        ("ASAP", ASAP),
        ("HALF_HOURLY", "half-hourly"),
        ("Four-Times-A-Day", "four times a day"),
        ("twice_a_day", "twice a day"),
        ("@every 90 seconds", "every 1m30s"),
        ("every minute", "every 1m"),
        ("every day at 3:30 pm", "daily at 15:30"),
        ("daily at 12am", "daily at 00:00"),
        ("every Monday at noon", "weekly on monday at 12:00"),
        ("Weekly at 3:00 on Tues", "weekly on tuesday at 03:00"),
        ("monthly on the 15th", "monthly on 15"),
        ("once 2027-03-01T9:00", "once 2027-03-01 09:00"),
        ("once at 2027-03-01 09:00:30Z", "once 2027-03-01 09:00:30+00:00"),
        *((text, text) for text in DEBIAN_TIMES.values()),
    ],
)
def test_spellings(text, normal):
    assert parse(text).text == normal
    assert parse(normal) == parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not understood"),
        ("0 3 * *", "5 fields .* not 4"),
        ("60 * * * *", "minute; use 0-59"),
        ("5 mon * * *", "hour; use 0-23"),
        ("0 0 * * 8", "day of the week; use 0-7 or sun-sat"),
        ("1,,2 * * * *", "not valid as minute"),
        ("*/0 * * * *", "step .* is zero"),
        ("5/10 * * * *", "write 5-59/10"),
        ("0 22-2 * * *", "write 22-23,0-2"),
        ("0 0 * * sat-sun", "write 6-7"),
        ("0 0 L * *", "seconds field"),
        ("0 0 * * 5#2", "seconds field"),
        ("0 0 30 2 *", "never fire"),
        ("0 0 31 4,6 *", "never fire"),
        ("0 0 0 */31 * 1#2", "never fire"),
        ("every 5", "needs a unit"),
        ("every 0s", "is zero"),
        ("every -5m", "not a duration"),
        ("every 2 days at 03:00", "takes no `at`"),
        ("5m", "`every 5m`"),
        ("dialy at 03:00", "did you mean `daily`"),
        ("hourly at 03:00", "takes nothing after it"),
        ("daily 03:00", "one `at`"),
        ("daily at 03:00 at 04:00", "one `at`"),
        ("daily at 3", "not a time of day"),
        ("daily at 24:00", "not a time of day"),
        ("daily on monday", "takes no `on`"),
        ("weekly on 15", "not a day of the week"),
        ("monthly on 32", "not a day of the month"),
        ("once 01/03/2027", "year-month-day"),
        ("once 2027-02-30", "does not exist"),
        pytest.param("1," * 10**6 + "1 * * * *", "over 1000 characters", id="huge"),
    ],
)
def test_a_refusal_names_cause_and_fix(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


FIELDS = "* " * 12 + "0 1 2 5 7 13 29 31 59 60 */2 */45 1-5 1-31 5-1 0/5 1,15 l lw 5l fri#5 ? mon feb "
WORDS = "every daily weekly fortnightly monthly once at on last mon 15 03:00 9am 5m 2027-03-01 9999-12-31 +14:00"
NOISE = ",-/#_@:0\0٣²"


def fuzz(seed, rounds):
    """Try random texts, and return how many of them were schedules."""
    chance, valid = random.Random(seed), 0
    for _ in range(rounds):
        pool, least, most = chance.choice([(FIELDS, 5, 6), (WORDS, 1, 3), (FIELDS + WORDS, 0, 7)])
        text = " ".join(chance.choices(pool.split(), k=chance.randint(least, most)))
        if chance.random() < 0.3:
            cut = chance.randint(0, len(text))
            text = text[:cut] + chance.choice(NOISE) + text[cut + chance.randint(0, 1) :]
        try:
            schedule = parse(text)
        except ValueError as error:
            assert str(error).startswith("schedule ") and str(error).isprintable()
            continue
        valid += 1
        assert parse(schedule.text) == schedule
        timing = Timing((schedule.text,), chance.choice(["UTC", "Pacific/Kiritimati", "America/Santiago"]))
        after = chance.choice([0, 1_800_000_000_000, 253_402_100_000_000, 10**18])
        time = next_time(timing, after)
        assert time is None or time > after
        assert in_words(timing)
    return valid


def test_any_text_is_a_schedule_or_refused():
    assert fuzz(seed=1, rounds=5000) > 100


@pytest.mark.parametrize("name", ["America/New_York", "america/new_york", " AMERICA/NEW YORK "])
def test_zones_in_any_case(name):
    assert named_zone(name).key == "America/New_York"


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("Europe/Berln", "did you mean Europe/Berlin"),
        ("tokyo", "did you mean Asia/Tokyo"),
        *((name, "use an IANA name") for name in ("GMT+2", "", "../zoneinfo/x", "a\0b", "x" * 300)),
        ("Europe", "unknown time zone"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_unknown_zones(name, fix):
    with pytest.raises(ValueError, match=fix):
        named_zone(name)


@pytest.mark.parametrize(
    ("text", "end_of_day", "utc"),
    [
        ("2027-03-01 09:00", False, "2027-03-01 08:00"),
        ("2027-03-01 09:00", True, "2027-03-01 08:00"),
        ("2027-03-01T09:00:00.250-05:00", False, "2027-03-01 14:00:00.250"),
        ("20270301T090000Z", False, "2027-03-01 09:00"),
        ("2027-03-01", False, "2027-02-28 23:00"),
        ("2027-03-28", True, "2027-03-28 21:59:59.999"),
        ("2027-03-28 02:30", False, "2027-03-28 01:00"),
        ("2027-10-31 02:30", False, "2027-10-31 00:30"),
        ("9999-12-31", True, "9999-12-30"),
    ],
)
def test_moments(text, end_of_day, utc):
    ms = parse_moment(text, "Europe/Berlin", end_of_day)
    assert datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=ms) == datetime.fromisoformat(utc).replace(
        tzinfo=UTC
    )


@pytest.mark.parametrize("text", ["03/01/2027", "27-03-01", "2027-03-01+02:00", "2027-03-01 9", "09:00", "tomorrow"])
def test_ambiguous_moments_are_refused(text):
    with pytest.raises(ValueError, match="write 2027-03-01"):
        parse_moment(text, "UTC")
