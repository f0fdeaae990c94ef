"""Reads a .env file, with python-dotenv's parser."""

import io
import os
import re
from collections import ChainMap
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from runner.catalog.environment.expansion import expand
from runner.config.files import NOT_UTF8, UnusableFile, read_text
from runner.config.permissions import path_distrust_reason

_MAX_MEGABYTES = 1


class _Assignment(NamedTuple):
    line: int
    name: str
    value: str
    single_quoted: bool


def read_env(path: str, environment: Mapping[str, str] | None = None) -> dict[str, str]:
    """The variables of a .env file. No message quotes a line, since it may hold a secret.

    `${NAME}` is looked up in the lines above, then in `environment`. Without that, values are left as written.
    """
    if reason := path_distrust_reason(os.path.dirname(path), path):
        raise UnusableFile(path, None, reason)
    variables: dict[str, str] = {}
    known = ChainMap(variables, dict(environment or {}))
    bytes_left = _MAX_MEGABYTES << 20
    for line, name, value, single_quoted in _parse(path, read_text(path, _MAX_MEGABYTES)):
        if environment is not None and "$" in value:
            try:
                parts = expand(name, value, single_quoted, known)
            except ValueError as error:
                raise UnusableFile(path, line, str(error)) from None
            if (bytes_left := bytes_left - sum(map(len, parts))) < 0:
                raise UnusableFile(path, line, f"its values expand to more than {_MAX_MEGABYTES} MB; shorten them")
            value = "".join(parts)
        variables[name] = value
    return variables


@lru_cache(maxsize=256)
def _parse(path: str, text: str) -> tuple[_Assignment, ...]:
    from dotenv.parser import parse_stream

    assignments = []
    for key, value, (written, line), failed in parse_stream(io.StringIO(text)):
        line += written[: len(written) - len(written.lstrip())].count("\n")
        if failed or (key is not None and (value is None or not re.fullmatch(r"[\w.-]+", key, re.ASCII))):
            raise UnusableFile(path, line, "is not NAME=value; close its quotes, or start a comment with #")
        if key is None or value is None:
            continue
        if "\ufffd" in value:
            raise UnusableFile(path, line, f"the value of {key} {NOT_UTF8}")
        quote = written.partition("=")[2].lstrip()[:1]
        if value and quote in "“”„‘’":
            raise UnusableFile(path, line, f'the value of {key} is in curly quotes; use straight ones (")')
        assignments.append(_Assignment(line, key, value, quote == "'"))
    return tuple(assignments)
