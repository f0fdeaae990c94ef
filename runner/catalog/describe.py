"""Writes a spec out as tags again, for `show` and the dashboard."""

from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from typing import Any

from runner.catalog.environment.masking import is_secret, shown_input, shown_words
from runner.catalog.header.default_tags import ADDING_FIELDS, item_name
from runner.catalog.header.tags import LOOP_FIELDS, TAGS, TIMING_FIELDS, Tag
from runner.model.job import POSTED_RETRIES
from runner.model.secrets import MASK
from runner.model.task import TaskSpec

_all_values = attrgetter(*(f"timing.{tag.field}" if tag.field in TIMING_FIELDS else tag.field for tag in TAGS))


def describe(spec: TaskSpec, only_defaults: bool = False, tags: Iterable[Tag] = TAGS) -> list[tuple[str, str]]:
    """Each setting that applies to the task, as a user would write it. A tag that repeats has a row for each value.

    With `only_defaults`, just the rows that come from [defaults].
    """
    secrets = [value for name, value in spec.env + spec.source.variables if value and is_secret(name, spec)]
    rows = []
    for tag in tags:
        value = _value(spec, tag.field)
        if value in (None, "", ()) or not _applies(tag.field, spec):
            continue
        for item in value if tag.many else [value]:
            label = f"{tag.name} {item_name(item)}" if tag.field in ADDING_FIELDS else tag.name
            if only_defaults and label not in spec.defaulted:
                continue
            if tag.field == "env" and is_secret(item[0], spec):
                item = (item[0], MASK)
            elif tag.field == "inputs":
                item = shown_input(item, spec)
            elif tag.field == "args":
                item = [MASK if word in secrets else word for word in item]
            text = tag.show(item)
            is_free = tag.field in ("args", "env", "description", "interpreter")
            rows.append((tag.name, shown_words(text, spec) if is_free else text))
    return rows


def differing_tags(one: TaskSpec, other: TaskSpec) -> list[Tag]:
    return [tag for tag, a, b in zip(TAGS, _all_values(one), _all_values(other), strict=True) if a != b]


def _value(spec: TaskSpec, field: str) -> Any:
    value = getattr(spec.timing if field in TIMING_FIELDS else spec, field)
    if field in ("first", "last") and value is not None:
        from runner.schedule.zones import parse_zone

        moment = datetime.fromtimestamp(value // 1000, parse_zone(spec.timing.timezone))
        return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(":00")
    if field == "retries" and value is None:
        return POSTED_RETRIES if spec.queue is not None or spec.on_file or spec.webhook else 0
    return (spec.cwd or f"~{spec.user}") if field == "cwd" else value


def _applies(field: str, spec: TaskSpec) -> bool:
    source, timing = spec.source, spec.timing
    if field in ("listener", "allow", "deny"):
        return spec.listener
    if field in LOOP_FIELDS:
        return spec.is_loop
    if field in ("overlap", "catchup", "jitter"):
        return bool(timing.schedules or (field == "overlap" and spec.sets_overlap))
    if field == "timezone":
        return bool(timing.schedules or timing.first or timing.last or timing.exceptions)
    if field == "retry_delay":
        return bool(_value(spec, "retries"))
    if field == "priority":
        return bool(spec.priority)
    if field == "time_slice":
        return source.resident and not spec.listener
    if field == "warm":
        return source.is_python
    return not spec.listener or field not in ("workers", "retries", "alert_after")
