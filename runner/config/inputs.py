"""Reads @input tags, and checks a job's payload against them. `checked_inputs` is the validator for every way in."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from datetime import date

from runner.config import values
from runner.model.errors import WrongUse
from runner.model.input import Input
from runner.model.patterns import lazy_pattern
from runner.model.secrets import has_secret_name
from runner.model.task import TaskSpec
from runner.model.text import printable

MAX_VALUE_BYTES = 100_000  # Linux allows a variable 128 KiB.

_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,99}"
_QUOTED = r""""[^"]*"|'[^']*'|“[^”]*”|‘[^’]*’"""
_DECLARATION = lazy_pattern(
    rf"(?P<name>{_NAME})(?::(?P<type>[^\s=]+))?(?:=(?P<default>{_QUOTED}|(?![\"'“‘])\S*))?(?:\s+(?P<help>.*))?", re.S
)
_NUMBER = lazy_pattern(
    r"(?P<sign>[+-]?)(?=\.?[0-9])0*(?P<whole>[0-9]*)(?:\.(?P<part>[0-9]*))?(?P<power>[eE][+-]?[0-9]+)?"
)
_decode = json.JSONDecoder(parse_int=str, parse_float=str).decode  # Numbers keep their digits.


def _text(text: str) -> str:
    if "\0" in text or len(os.fsencode(text)) > MAX_VALUE_BYTES:
        raise ValueError
    return text


def _int(text: str) -> str:
    """Without leading zeros, which a shell's arithmetic takes for octal."""
    if not re.fullmatch(r"[+-]?[0-9]{1,100}(\.0+)?", text):
        raise ValueError
    return str(int(text.partition(".")[0]))


def _number(text: str) -> str:
    """In the form that JSON has for it."""
    if len(text) > 100 or not (match := _NUMBER.fullmatch(text)) or math.isinf(float(text)):
        raise ValueError
    sign, whole, part, power = match.groups("")
    return f"{sign.strip('+')}{whole or 0}{part and '.'}{part}{power}"


def _bool(text: str) -> str:
    return "true" if values.boolean(text) else "false"


def _date(text: str) -> str:
    if not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
        raise ValueError
    return date.fromisoformat(text).isoformat()


# For each type but `choice`: what gives a value's usual form or raises ValueError, and the type in words.
_TYPES: dict[str, tuple[Callable[[str], str], str]] = {
    "text": (_text, f"text of at most {MAX_VALUE_BYTES:,} bytes, with no NUL"),
    "int": (_int, "a whole number"),
    "number": (_number, "a number, such as 1.5"),
    "bool": (_bool, "true or false"),
    "date": (_date, "a date, such as 2030-03-01"),
}


def parse_declaration(text: str) -> Input:
    """The value of an @input tag. Raises ValueError."""
    match = _DECLARATION.fullmatch(text)
    if not match or (match["help"] or "").startswith(("=", ":", "|")):
        raise ValueError(
            "write it as NAME[:TYPE][=DEFAULT] with no spaces, and then any help; quote a default with spaces"
        )
    kind, help = match["type"] or "text", " ".join((match["help"] or "").split())
    if "|" in kind:
        if "" in (choices := tuple(dict.fromkeys(kind.split("|")))):
            raise ValueError("a choice is empty; write the choices with no spaces, like dry|real")
        declared = Input(match["name"], "choice", None, choices, help)
    elif kind.lower() in _TYPES:
        declared = Input(match["name"], kind.lower(), help=help)
    else:
        raise ValueError(f"{values.quote(kind)} is not a type; use {', '.join(_TYPES)}, or choices such as dry|real")
    if match["default"] is None:
        return declared
    default = values.unquote(match["default"])
    try:
        return declared._replace(default=default and _usual_form(declared, default))
    except ValueError:
        raise ValueError(f"the default of {declared.name} must be {_expected(declared)}; correct it") from None


def show_declaration(declared: Input) -> str:
    kind = "" if declared.type == "text" else f":{declared.written_type}"
    default = "" if declared.default is None else f"={declared.default}"
    if re.search(r"\s", default):
        default = f"='{declared.default}'" if '"' in default else f'="{declared.default}"'
    return f"{declared.name}{kind}{default} {declared.help}".rstrip()


def is_secret(declared: Input, spec: TaskSpec) -> bool:
    return declared.variable in spec.secrets or has_secret_name(declared.variable)


def checked_inputs(spec: TaskSpec, payload: str | None) -> dict[str, str]:
    """Each declared input's value, by name, as the text of its variable. Other keys are left alone.

    `payload` is valid JSON. Raises WrongUse, which names every input that is missing or wrong.
    """
    if not spec.inputs:
        return {}
    given = _decode(payload or "null")
    if not isinstance(given, dict | None):
        example = json.dumps({spec.inputs[0].name: "..."})
        raise WrongUse(f"{spec.name} has inputs, so its payload must be an object, such as {example}")
    found, faults = {}, []
    for declared in spec.inputs:
        try:
            found[declared.name] = _checked(spec, declared, given.get(declared.name) if given else None)
        except ValueError as error:
            faults.append(str(error))
    if faults:
        raise WrongUse(printable(f"{spec.name}: {'; '.join(faults)}"))
    return found


def payload_with(spec: TaskSpec, payload: str | None, texts: Mapping[str, str]) -> str:
    """The payload with these inputs as further keys, each of its declared type. For a command line or a form."""
    by_name = {declared.name: declared for declared in spec.inputs}
    for name in texts:
        if name not in by_name:
            guess = values.close_match(name.lower(), by_name)
            fix = f"its inputs are {', '.join(by_name)}" if by_name else f"declare it with `@input {name}`"
            raise WrongUse(printable(f"{spec.name} has no input {name}; {f'did you mean {guess}?' if guess else fix}"))
    given = _decode(payload or "null")
    if not isinstance(given, dict | None):
        raise WrongUse("NAME=VALUE adds a key to the payload, so the payload must be an object")
    if twice := [name for name in texts if name in (given or ())]:
        raise WrongUse(f"{twice[0]} is in the payload too; give it once")
    # The payload's own text is kept, so that its numbers lose no digits.
    members = [payload.strip()[1:-1]] if payload and given else []
    members += [f"{json.dumps(name)}: {_as_json(by_name[name], text)}" for name, text in texts.items()]
    return f"{{{', '.join(members)}}}"


def with_defaults(spec: TaskSpec | None, payload: str | None) -> str | None:
    """The payload, with the default of each input that it leaves out. Empty defaults add nothing."""
    if not (spec and spec.inputs and isinstance(given := json.loads(payload or "null") or {}, dict)):
        return payload
    defaults = {item.name: item.default for item in spec.inputs if item.default and given.get(item.name) is None}
    if not defaults:
        return payload
    if not given or defaults.keys() & given.keys():
        payload = json.dumps({name: value for name, value in given.items() if name not in defaults})
    return payload_with(spec, payload, defaults)


def _as_json(declared: Input, text: str) -> str:
    """A wrong value stays a string, for `checked_inputs` to refuse."""
    try:
        if declared.type in ("int", "number", "bool"):
            return _usual_form(declared, text)
    except ValueError:
        pass
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _checked(spec: TaskSpec, declared: Input, value: object) -> str:
    if value is None:
        if declared.default is not None:
            return declared.default
        what = f" ({declared.help})" if declared.help else ""
        raise ValueError(f"the input {declared.name}{what} is missing: give {declared.name}=<{declared.written_type}>")
    text = json.dumps(value) if isinstance(value, bool) else value
    try:
        if isinstance(text, str):
            return text if text == declared.default else _usual_form(declared, text)
    except ValueError:
        pass
    shown = values.quote(text) if isinstance(text, str) else "a list" if isinstance(text, list) else "an object"
    instead = "" if is_secret(declared, spec) else f", not {shown}"
    raise ValueError(f"the input {declared.name} must be {_expected(declared)}{instead}")


def _usual_form(declared: Input, text: str) -> str:
    if declared.choices and text not in declared.choices:
        raise ValueError
    if declared.choices or declared.type == "text":
        return _text(text)
    return _TYPES[declared.type][0](text.strip())


def _expected(declared: Input) -> str:
    return f"one of {', '.join(declared.choices)}" if declared.choices else _TYPES[declared.type][1]
