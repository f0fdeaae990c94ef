"""Checks a post's options. Every way of posting comes through here, with the values as its user gave them."""

import re

from runner.config.values import LABEL
from runner.model.errors import WrongUse
from runner.model.job import MAX_PRIORITY
from runner.model.post import NO_OPTIONS, PostOptions
from runner.model.task import TaskSpec
from runner.schedule.durations import parse_duration

MAX_NAME_LENGTH = 200  # For a key too.


def check(options: PostOptions) -> None:
    if options == NO_OPTIONS:
        return
    for field in ("delay", "at", "name", "key", "queue"):
        if not isinstance(value := getattr(options, field), str | None):
            raise WrongUse(f"{field} is of type {type(value).__name__}; pass a str")
    for field, text in (("name", options.name), ("key", options.key)):
        if text is not None and not (0 < len(text) <= MAX_NAME_LENGTH and text.isprintable()):
            raise WrongUse(f"a job's {field} is 1 to {MAX_NAME_LENGTH} printable characters")
    if options.queue is not None and not re.fullmatch(LABEL, options.queue):
        raise WrongUse("a queue's name is up to 100 letters, digits, dots and dashes")
    if (priority := options.priority) is not None and not (_is_whole(priority) and abs(priority) <= MAX_PRIORITY):
        raise WrongUse(f"priority is a whole number from {-MAX_PRIORITY:,} to {MAX_PRIORITY:,}; higher runs first")
    if not isinstance(options.replace, bool):
        raise WrongUse(f"replace is of type {type(options.replace).__name__}; pass True or False")
    if options.replace and options.key is None:
        raise WrongUse("replace cancels the waiting jobs of a key; give a key too")
    if options.delay and options.at is not None:
        raise WrongUse("give delay or at, not both")


def _is_whole(number: object) -> bool:
    return isinstance(number, int) and not isinstance(number, bool)


def due_time(options: PostOptions, spec: TaskSpec, now: int) -> int:
    """A moment that has passed means now, so that the job does not overtake those posted before it."""
    try:
        if options.at is None:
            return now + parse_duration(options.delay) if options.delay else now
        from runner.schedule.wallclock import END_OF_TIME, parse_moment

        return min(max(now, parse_moment(options.at, spec.timing.timezone)), END_OF_TIME)
    except ValueError as error:
        raise WrongUse(f"{'delay' if options.at is None else 'at'}: {error}") from None
