"""Searches the history: for runs by their time, status and cost, and for a text in their output."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from runner.model.errors import WrongUse
from runner.model.patterns import lazy_pattern
from runner.model.run import Run
from runner.operations.project import Project
from runner.schedule.durations import parse_duration
from runner.schedule.wallclock import parse_moment, parse_recent_moment
from runner.schedule.zones import parse_zone
from runner.store.records import output_search, run_search, runs
from runner.store.records.run_search import SORT_KEYS, RunFilter

__all__ = ["SORT_KEYS", "Hit", "RunFilter", "find", "grep", "period"]

MAX_TEXT_BYTES = 1000
_COLOUR_CODES = lazy_pattern(rb"\x1b\[[0-?]*[ -/]*[@-~]")
_CLOCK_TIME = lazy_pattern(r"\d\d?:\d\d(:\d\d)?")


class Hit(NamedTuple):
    run: Run
    offset: int  # Of the text, in the run's output.
    stream: int
    line: str


def find(project: Project, chosen: RunFilter, limit: int, sort: str | None = None) -> list[Run]:
    """Newest first, or else the highest by one of SORT_KEYS first."""
    return run_search.find(project.state.db, chosen, limit, sort, project.state.now())


def grep(project: Project, text: str, chosen: RunFilter, limit: int, per_run: int | None = 1) -> list[Hit]:
    """Lines that contain exactly this text, newest run first. Output is stored masked, so no secret is found."""
    try:
        wanted = text.encode(errors="surrogateescape")
    except UnicodeError:
        raise WrongUse("the text to search for is not valid Unicode; type it again") from None
    if not 0 < len(wanted) <= MAX_TEXT_BYTES or re.search(rb"[\r\n]", wanted):
        raise WrongUse(f"the text to search for must be part of one line, of 1 to {MAX_TEXT_BYTES:,} bytes")
    db = project.state.db
    matches = list(islice(output_search.find(db, wanted, chosen, per_run), limit))
    by_id = {run.id: run for run in runs.by_ids(db, {match.run for match in matches})}
    return [
        Hit(by_id[run], offset, stream, _COLOUR_CODES.sub(b"", line).decode(errors="replace"))
        for run, offset, stream, line in matches
        if run in by_id
    ]


def period(project: Project, since: str | None, until: str | None) -> tuple[int | None, int | None]:
    """Each is a date, a date and time, a time of day or a duration before now. A bare `until` date includes its day."""
    from runner.schedule.machine_zone import machine_zone

    return parse_period(since, until, project.state.now(), machine_zone() if since or until else "UTC")


def parse_period(since: str | None, until: str | None, now: int, zone: str) -> tuple[int | None, int | None]:
    """A time of day is the latest one so far. After a `since` that is one too, `until` is the next."""

    def moment(name: str, text: str, latest: int) -> int:
        try:
            return _moment(text.strip(), now, latest, zone, end_of_day=name == "until")
        except ValueError as error:
            raise WrongUse(f"{name}: {error}; or write a time of day, as 22:00, or how long ago, as 12h") from None

    start = moment("since", since, now) if since else None
    is_night = start is not None and _CLOCK_TIME.fullmatch((since or "").strip())
    end = moment("until", until, start + 86_400_000 if start and is_night else now) if until else None
    if start is not None and end is not None and end < start:
        raise WrongUse(f"since ({since}) is later than until ({until}); swap them")
    return start, end


def _moment(text: str, now: int, latest: int, zone: str, end_of_day: bool) -> int:
    day = datetime.fromtimestamp(latest // 1000, parse_zone(zone)).date()
    if _CLOCK_TIME.fullmatch(text):
        on_that_day = parse_moment(f"{day} {text}", zone)
        return on_that_day if on_that_day <= latest else parse_moment(f"{day - timedelta(days=1)} {text}", zone)
    with suppress(ValueError):
        return now - parse_duration(text.removesuffix(" ago"))
    return parse_recent_moment(text, zone, now, end_of_day)
