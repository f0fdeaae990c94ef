"""Rates as people write them: `10/1m`, `5/s`, `100 per hour`."""

import re
import reprlib

from runner.model.task import MAX_RATE_WINDOW_MS, Rate
from runner.schedule.durations import format_duration, parse_duration

MAX_STARTS = 1_000_000


def parse_rate(text: str) -> Rate:
    shown = reprlib.repr(text)
    if not (match := re.fullmatch(r"([0-9]{1,15}) ?(?:/| per ) ?(.+)", " ".join(text.lower().split()))):
        raise ValueError(f"{shown} is not a rate: write a whole number of starts and a duration, like 10/1m or 1/30s")
    starts, window = int(match[1]), parse_duration(f"1{match[2]}" if match[2].isalpha() else match[2])
    if not 0 < starts <= MAX_STARTS:
        raise ValueError(f"{shown} must allow 1 to {MAX_STARTS:,} starts; to allow none, use @enabled false")
    if not 0 < window <= MAX_RATE_WINDOW_MS:
        raise ValueError(f"the window of {shown} must be from 1ms to {format_duration(MAX_RATE_WINDOW_MS)}")
    return Rate(starts, window)


def format_rate(rate: Rate) -> str:
    return f"{rate.starts}/{format_duration(rate.window)}"
