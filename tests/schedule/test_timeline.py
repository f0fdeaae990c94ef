import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from runner.model.task import Timing
from runner.schedule.timeline import in_words, is_fixed_time, next_time, times_between
from runner.schedule.wallclock import parse_moment

MINUTE, DAY = 60_000, 86_400_000
START = parse_moment("2027-01-01 12:00", "UTC")  # A Friday.


def walk(timing, after, until=float("inf"), count=10**6):
    times = []
    while len(times) < count and (time := next_time(timing, after)) is not None and time <= until:
        assert time > after
        times.append(after := time)
    return times


def shown(times, form, zone="UTC"):
    return ", ".join(datetime.fromtimestamp(time / 1000, ZoneInfo(zone)).strftime(form) for time in times)


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("0 0 13 * fri", "27-01-08, 27-01-13, 27-01-15"),
        ("0 0 */2 * fri", "27-01-15, 27-01-29, 27-02-05"),
        ("0 0 30 2 mon", "27-02-01, 27-02-08, 27-02-15"),
        ("0 0 * * 0", "27-01-03, 27-01-10, 27-01-17"),
        ("0 0 * * 6-7", "27-01-02, 27-01-03, 27-01-09"),
        ("0 0 1 MAR-sep/3 *", "27-03-01, 27-06-01, 27-09-01"),
        ("0 0 29 2 *", "28-02-29, 32-02-29, 36-02-29"),
        ("0 0 0 ? * fri#2", "27-01-08, 27-02-12, 27-03-12"),
        ("@yearly", "28-01-01, 29-01-01, 30-01-01"),
        ("weekly", "27-01-03, 27-01-10, 27-01-17"),
        ("fortnightly on monday", "27-01-04, 27-01-18, 27-02-01"),
        ("monthly", "27-02-01, 27-03-01, 27-04-01"),
        ("monthly on 30", "27-01-30, 27-02-28, 27-03-30"),
        ("monthly on 31", "27-01-31, 27-02-28, 27-03-31"),
        ("once 2027-03-01", "27-03-01"),
        ("once 2026-03-01", ""),
        ("manual", ""),
        ("@reboot", ""),
    ],
)
def test_days(text, days):
    assert shown(walk(Timing((text,)), START, count=3), "%y-%m-%d") == days


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("*/45 * * * *", "12:45:00, 13:00:00, 13:45:00"),
        ("5/20 * * * * *", "12:00:05, 12:00:25, 12:00:45"),
        ("every 45m", "12:45:00, 13:30:00, 14:15:00"),
        ("asap", "12:01:00, 12:02:00, 12:03:00"),
        ("half-hourly", "12:30:00, 13:00:00, 13:30:00"),
        ("hourly", "13:00:00, 14:00:00, 15:00:00"),
        ("four times a day", "18:00:00, 00:00:00, 06:00:00"),
        ("twice a day", "00:00:00, 12:00:00, 00:00:00"),
        ("daily at 03:00:10", "03:00:10, 03:00:10, 03:00:10"),
    ],
)
@pytest.mark.parametrize("late", [0, 999])
def test_times_of_day(text, times, late):
    assert shown(walk(Timing((text,)), START + late, count=3), "%H:%M:%S") == times


@pytest.mark.parametrize(
    ("text", "after", "times"),
    [
        ("30 2 * * *", "2027-03-28", "28 03:00 CEST, 29 02:30 CEST"),
        ("0 30 2 * * *", "2027-03-28", "28 03:00 CEST, 29 02:30 CEST"),
        ("30 2 * * *", "2027-10-31", "31 02:30 CEST, 01 02:30 CET"),
        ("0 30 2 * * *", "2027-10-31 02:10+01:00", "01 02:30 CET, 02 02:30 CET"),
        ("30 * * * *", "2027-03-28 01:00", "28 01:30 CET, 28 03:30 CEST"),
        ("30 * * * *", "2027-10-31 02:00", "31 02:30 CEST, 31 02:30 CET"),
        ("*/60 2 31 10 *", "2027-10-31", "31 02:00 CEST, 31 02:00 CET"),
        ("once 2027-03-28 02:30", "2027-03-01", "28 03:00 CEST"),
        ("* 2 25-31 3 */7", "2027-01-01", ""),
    ],
)
def test_clock_changes(text, after, times):
    zone = "Europe/Berlin"
    assert shown(walk(Timing((text,), zone), parse_moment(after, zone), count=2), "%d %H:%M %Z", zone) == times


CHANGES = {
    "Australia/Lord_Howe": ("2027-04-04", "2027-10-03"),  # By half an hour.
    "America/Santiago": ("2025-04-06", "2025-09-07"),  # At midnight.
    "America/Havana": ("2025-03-09", "2025-11-02"),
    "Pacific/Chatham": ("2027-04-04", "2027-09-26"),  # At 02:45.
    "Antarctica/Troll": ("2027-03-28", "2027-10-31"),  # By two hours.
    "Europe/Dublin": ("2027-03-28", "2027-10-31"),  # Its winter time is the exception.
    "Pacific/Apia": ("2011-12-30",),  # A whole day was skipped.
}
MINUTES = {"*": range(60), "*/20": (0, 20, 40), "0": (0,), "15,45": (15, 45), "29-31": (29, 30, 31), "59": (59,)}
HOURS = {"*": range(24), "*/2": range(0, 24, 2), "0": (0,), "1": (1,), "2": (2,), "1-3": (1, 2, 3), "23": (23,)}


@pytest.mark.parametrize(("zone", "day"), [(zone, day) for zone, days in CHANGES.items() for day in days])
def test_odd_zones_agree_with_watching_the_clock_each_minute(zone, day):
    chance, middle = random.Random(day), parse_moment(day, "UTC")
    moments = range(middle - DAY, middle + DAY, MINUTE)
    walls = [datetime.fromtimestamp(at // 1000, ZoneInfo(zone)).replace(tzinfo=None) for at in moments]
    minute = timedelta(minutes=1)
    assert walls[-1] - walls[0] != (len(walls) - 1) * minute
    reached, latest = [], walls[0]
    for wall in walls[1:]:
        reached.append([latest + (n + 1) * minute for n in range((wall - latest) // minute)])
        latest = max(latest, wall)

    for minutes, hours in chance.sample([(m, h) for m in MINUTES for h in HOURS], 20):
        seen = [[wall] for wall in walls[1:]] if "*" in minutes + hours else reached
        expected = [
            at
            for at, passed in zip(moments[1:], seen, strict=True)
            if any(wall.minute in MINUTES[minutes] and wall.hour in HOURS[hours] for wall in passed)
        ]
        timing = Timing((chance.choice(["", "0 "]) + f"{minutes} {hours} * * *",), zone)
        assert walk(timing, moments[0], moments[-1]) == expected, timing
        for after in chance.sample(range(moments[0], expected[-1]), 30):
            assert next_time(timing, after) == next(at for at in expected if at > after), (timing, after)


def test_schedules_merge_between_first_and_last():
    timing = Timing(("0 * * * *", "every 30m", "manual"), first=START + 30 * MINUTE, last=START + 90 * MINUTE)
    assert shown(walk(timing, 0), "%H:%M") == "12:30, 13:00, 13:30"


def test_times_between_are_the_latest_ones():
    chance = random.Random(2)
    texts = ["*/7 * * * *", "every 50m", "daily at 03:00", "* 5 * * *", "once 2027-01-02", "manual"]
    for _ in range(100):
        timing = Timing(tuple(chance.sample(texts, 2)), "Asia/Kathmandu")
        after, until = (START + chance.randrange(-1440, 1440) * MINUTE for _ in range(2))
        limit = chance.choice([0, 1, 2, 50, 1000])
        assert times_between(timing, after, until, limit) == walk(timing, after, until)[::-1][:limit][::-1]


def test_ten_years_of_seconds_are_not_walked():
    until = START + 3653 * DAY
    assert times_between(Timing(("* * * * * *",)), START, until, 1000) == list(range(until - 999_000, until + 1, 1000))
    assert shown(times_between(Timing(("* * * * 6 *",)), START, until, 1), "%F %T") == "2036-06-30 23:59:59"


def test_fixed_times_are_those_that_name_a_time_of_day():
    for text in ("0 3 * * *", "5 0 3 * * *", "@daily", "twice a day", "fortnightly", "once 2027-03-01"):
        assert is_fixed_time(Timing(("every 5m", text)))
    assert not is_fixed_time(Timing(("*/5 3 * * *", "0 */2 * * *", "@hourly", "half-hourly", "every 1d", "asap")))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0 3 * * *", "at 03:00 every day"),
        ("*/5 * * * *", "every 5 minutes"),
        ("*/10 * * * * *", "every 10 seconds"),
        ("*/45 * * * *", "at minutes 0 and 45 of every hour"),
        ("0 0 1-31 * mon", "at 00:00 every day"),
        ("0 0 22 * *", "at 00:00 on the 22nd day of every month"),
        ("fortnightly on friday at 17:00", "at 17:00 every other Friday"),
    ],
)
def test_in_words(text, words):
    assert in_words(Timing((text,))) == words


def test_words_for_several_schedules_and_their_limits():
    timing = Timing(("every 5m", "daily"), "Asia/Tokyo", START, START + DAY)
    assert in_words(timing) == "every 5m; also at 00:00 every day, from 2027-01-01 21:00, until 2027-01-02 21:00"
    assert in_words(Timing()) == ""
