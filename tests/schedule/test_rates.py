import pytest

from runner.schedule.rates import format_rate, parse_rate


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("10/1m", "10/1m"),
        ("5/s", "5/1s"),
        ("100 per Hour", "100/1h"),
        ("1 / 90 seconds", "1/1m30s"),
        ("3/.5s", "3/500ms"),
    ],
)
def test_a_rate_is_read_as_people_write_it(text, shown):
    assert format_rate(parse_rate(text)) == shown


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("10", "not a rate"),
        ("0.5/s", "whole number"),
        ("0/1m", "@enabled false"),
        ("10/60", "needs a unit"),
        ("10/0s", "from 1ms"),
        ("10/month", "unknown unit"),
    ],
)
def test_a_wrong_rate_says_what_to_write(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_rate(text)
