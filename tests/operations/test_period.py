"""What --since and --until take."""

import pytest

from runner.model.errors import WrongUse
from runner.operations.history.run_search import parse_period
from runner.schedule.wallclock import parse_moment

ZONE = "Europe/Berlin"
NOW = parse_moment("2027-03-28 09:30", ZONE)  # The clocks went forward that night.


@pytest.mark.parametrize(
    ("since", "until", "start", "end"),
    [
        ("22:00", "6:00", "2027-03-27 22:00", "2027-03-28 06:00"),
        ("22:00", "10:00", "2027-03-27 22:00", "2027-03-28 10:00"),
        ("01:00", "03:30", "2027-03-28 01:00", "2027-03-28 03:30"),
        ("12h", "30m ago", "2027-03-27 20:30", "2027-03-28 09:00"),
        ("yesterday 18:00", "Today 08:00", "2027-03-27 18:00", "2027-03-28 08:00"),
        ("2027-03-01", "2027-03-02T10:00Z", "2027-03-01 00:00", "2027-03-02 11:00"),
    ],
)
def test_the_ways_to_write_a_period(since, until, start, end):
    assert parse_period(since, until, NOW, ZONE) == (parse_moment(start, ZONE), parse_moment(end, ZONE))


def test_a_bare_date_includes_its_day():
    assert parse_period(None, "yesterday", NOW, ZONE) == (None, parse_moment("2027-03-28", ZONE) - 1)


@pytest.mark.parametrize(("since", "until"), [("last night", None), ("12", None), ("25:00", None), ("1h", "2h")])
def test_anything_else_is_refused(since, until):
    with pytest.raises(WrongUse, match="^since"):
        parse_period(since, until, NOW, ZONE)
