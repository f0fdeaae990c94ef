from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.schedule.durations import format_duration, parse_duration

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "ms"),
    [
        ("0", 0),
        ("500ms", 500),
        ("30s", 30_000),
        ("1h30m", 5_400_000),
        ("1.5H", 5_400_000),
        (" 2\tDays ", 172_800_000),
        ("1 hour, 5 mins and 1 second", 3_901_000),
        ("1w", 604_800_000),
        ("0.1ms", 1),
    ],
)
def test_durations(text, ms):
    assert parse_duration(text) == ms


def test_a_bare_number_is_milliseconds_only_where_allowed():
    assert parse_duration("1500", bare_ms=True) == 1500
    assert parse_duration("2s", bare_ms=True) == 2000
    with pytest.raises(ValueError, match="needs a unit: write 1500s"):
        parse_duration("1500")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "not a duration") for text in ("", "-5s", "1h30", "1,5h", "1:30", "s", "9" * 5000 + "s")),
        ("3 months", "unknown unit 'months'"),
        ("99999d", "too long"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_durations(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_duration(text)


def test_the_short_form():
    assert [format_duration(ms) for ms in (0, 90_000, 86_400_001, -5000)] == ["0s", "1m30s", "1d1ms", "-5s"]


@seeded
@given(st.integers(0, 10**12))
def test_the_short_form_reads_back(ms):
    assert parse_duration(format_duration(ms)) == ms


@seeded
@given(st.text() | st.text("0123456789.,- msdhw"), st.booleans())
def test_any_text_is_a_duration_or_refused(text, bare_ms):
    with suppress(ValueError):
        assert parse_duration(text, bare_ms) >= 0
