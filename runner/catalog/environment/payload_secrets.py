"""The secrets that a job's payload brings with it: its own, and those of the tasks that it came from."""

import json
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from runner.catalog.environment.variables import environment_key, known_variables
from runner.model.input import Input
from runner.model.pipeline import reachable
from runner.model.secrets import has_secret_name, secret_values, spellings
from runner.model.settings import Settings
from runner.model.task import TaskSpec

# All of a run's output is searched for each secret, so a payload must not bring any number of them.
MAX_VALUES = 100
MAX_CHARACTERS = 20_000

_KEY = re.compile(r'"(?=([^"]*+)"\s*+:)')  # It also finds the keys of JSON that is inside a string.
# The name of NAME=value, without the letter of an escape before it. It is far quicker to find from its `=`.
_ASSIGNED_BACKWARDS = re.compile(r"=([\w-]{1,100})(?!\\)")
_URL_USER = re.compile(r':\\*+/\\*+/[^\s"]{1,400}?@')
_ESCAPED_ASCII = re.compile(r"\\u00[2-7]")


class Inherited(NamedTuple):
    declared: frozenset[str]  # The names in @secret tags.
    variables: set[tuple[str, str]]


def inherited(task: str, spec_of: Callable[[str], TaskSpec | None], settings: Settings) -> Inherited:
    """Of the task and all before it. A step's payload comes from those, so what is secret for them is secret for it."""
    names = reachable([task], lambda name: spec.upstream if (spec := spec_of(name)) else ())
    specs = list(filter(None, map(spec_of, names)))
    distinct = {environment_key(spec): spec for spec in specs}.values()
    return Inherited(
        frozenset(name for spec in specs for name in spec.secrets),
        {pair for spec in distinct for pair in known_variables(spec, settings)},
    )


def may_hold_secrets(payloads: str, declared: Collection[str]) -> bool:
    """A quick test that most payloads fail. It can be given several, joined by commas."""
    keys = (key.rstrip("\\") for key in set(_KEY.findall(payloads)))
    assigned = (name[::-1] for name in set(_ASSIGNED_BACKWARDS.findall(payloads[::-1]))) if "=" in payloads else ()
    return (
        any(_secret_name(key, declared) for key in keys)
        or any(_secret_name(name, ()) or name.upper() == "PWD" for name in assigned)
        or ("@" in payloads and bool(_URL_USER.search(payloads)))
        or ("\\" in payloads and bool(_ESCAPED_ASCII.search(payloads)))
    )


def payload_secrets(payload: str, declared: Collection[str]) -> set[str]:
    """Every text to mask. Each value counts as a variable would that is named after its key."""
    found: set[str] = set()
    room = MAX_CHARACTERS
    for name, text in _named_values(payload, declared) if may_hold_secrets(payload, declared) else ():
        for value in sorted(secret_values(name, text, declared) - found):
            if len(value) <= room:
                found.add(value)
                room -= len(value)
            if len(found) == MAX_VALUES:
                return spellings(found)
    return spellings(found)


def _named_values(payload: str, declared: Collection[str]) -> Iterator[tuple[str, str]]:
    """Its strings and numbers, the outermost first. Each has the name of a secret key that it is under, or else ""."""
    to_visit = deque([("", _decoded(payload))])
    while to_visit:
        name, value = to_visit.popleft()
        if isinstance(value, tuple):
            outer = name and "SECRET"  # Only the declared key's own value is masked however short it is.
            to_visit += [(_secret_name(key, declared) or outer, item) for key, item in value]
        elif isinstance(value, list):
            to_visit += [(name, item) for item in value]
        elif isinstance(value, str):
            if name or "=" in value or "@" in value:
                yield name, value
            if value.lstrip().startswith(("{", "[")):
                to_visit.append((name, _decoded(value)))


def _decoded(text: str) -> object:
    """Objects become tuples of pairs, and numbers stay text. None if it is not JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, object_pairs_hook=tuple, parse_int=str, parse_float=str)
    return None


def _secret_name(key: str, declared: Collection[str]) -> str:
    """The name under which the key is secret, or ""."""
    if declared and (names := [name for name in (key, Input(key).variable) if name in declared]):
        return names[0]
    return name if has_secret_name(name := key.replace("-", "_")) else ""
