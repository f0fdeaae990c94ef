"""Specs and problems as stored JSON. Defaults are left out, so changing one in the model takes a migration."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from runner.model.input import Input
from runner.model.task import Catchup, Origin, Overlap, Problem, Rate, Source, TaskSpec, Timing
from runner.model.trigger import Trigger

_NO_DEFAULT = object()
_DEFAULTS = {
    kind: {name: kind._field_defaults.get(name, _NO_DEFAULT) for name in kind._fields}
    for kind in (TaskSpec, Source, Timing)
}
_DEFAULTS[TaskSpec]["triggers"] = _NO_DEFAULT  # Always written, since a missing key marks a spec of release 0.1.0.
_TRIGGERS = {trigger.value: trigger for trigger in Trigger}


def _non_defaults(record: TaskSpec | Source | Timing) -> dict[str, Any]:
    defaults = _DEFAULTS[type(record)]
    fields = zip(defaults, record, defaults.values())  # noqa: B905
    return {name: value for name, value, default in fields if value is not default and value != default}


def _as_tuple(value: list[Any]) -> tuple[Any, ...]:
    return tuple([_as_tuple(item) if type(item) is list else item for item in value])


def _from_dict(kind: Any, values: dict[str, Any]) -> Any:
    # In a rolling deploy, a newer host may have written fields that this one does not know.
    known = _DEFAULTS[kind]
    return kind(**{name: _as_tuple(v) if type(v) is list else v for name, v in values.items() if name in known})


encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encode_spec(spec: TaskSpec) -> str:
    values = _non_defaults(spec)
    values["source"] = _non_defaults(spec.source)
    if "timing" in values:
        values["timing"] = _non_defaults(spec.timing)
    return encode(values)


@lru_cache(maxsize=16)  # A program that posts jobs decodes the same few specs for each job.
def decode_spec(text: str) -> TaskSpec:
    values = json.loads(text)
    names = values["triggers"] if "triggers" in values else _implied_triggers(values)
    values["triggers"] = [_TRIGGERS[name] for name in names if name in _TRIGGERS]  # A newer host may know more.
    values["source"]["origin"] = Origin(values["source"]["origin"])
    values["source"] = _from_dict(Source, values["source"])
    if "timing" in values:
        values["timing"] = _from_dict(Timing, values["timing"])
    if "overlap" in values:
        values["overlap"] = Overlap(values["overlap"])
    if isinstance(values.get("catchup"), str):
        values["catchup"] = Catchup(values["catchup"])
    if "rate" in values:
        values["rate"] = Rate(*values["rate"])
    if "inputs" in values:
        values["inputs"] = tuple(Input(*_as_tuple(fields)[: len(Input._fields)]) for fields in values["inputs"])
    spec: TaskSpec = _from_dict(TaskSpec, values)
    return spec


def _implied_triggers(values: dict[str, Any]) -> list[Trigger]:
    """Release 0.1.0 stored no triggers, and knew only these. A new trigger does not belong here."""
    present = {
        Trigger.SCHEDULE: "schedules" in values.get("timing", ()),
        Trigger.AFTER: "after" in values,
        Trigger.QUEUE: "queue" in values,
        Trigger.LISTENER: "listener" in values,
    }
    return [trigger for trigger in present if present[trigger]] or [Trigger.LOOP]


def encode_timing(timing: Timing) -> str:
    return encode(_non_defaults(timing))


@lru_cache(maxsize=1024)
def decode_timing(text: str) -> Timing:
    timing: Timing = _from_dict(Timing, json.loads(text))
    return timing


def encode_problems(problems: Iterable[Problem]) -> str:
    return encode(list(problems)) if problems else "[]"


def decode_problems(text: str) -> tuple[Problem, ...]:
    return () if text == "[]" else tuple(Problem(*problem) for problem in json.loads(text))
