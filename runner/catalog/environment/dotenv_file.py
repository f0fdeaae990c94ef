"""Reads a .env file as python-dotenv does, and refuses a `$` that may have been meant otherwise."""

import io
import os
import re
from collections import ChainMap
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from runner.config.files import NOT_UTF8, UnusableFile, read_text
from runner.config.permissions import path_distrust_reason
from runner.model.patterns import lazy_pattern
from runner.model.secrets import has_secret_name

_MAX_MEGABYTES = 1
_BARE_REFERENCE = lazy_pattern(r"\$([A-Za-z_]\w*)", re.ASCII)
_SHELL_OPERATOR = lazy_pattern(r"\$\{([A-Za-z_]\w*+):(?=[^{}]*+\})", re.ASCII)  # Such as ${NAME:?message}.

# python-dotenv has no escape for `$`, but reads this as a variable with no name whose default is a dollar sign.
_DOLLAR = "${:-$}"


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
                parts = _expand(name, value, single_quoted, known)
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


def _expand(key: str, value: str, single_quoted: bool, known: Mapping[str, str]) -> list[str]:
    """The pieces of the expanded value. Raises ValueError, with both ways to write it, if it is ambiguous."""
    from dotenv.variables import Variable, parse_variables

    def ambiguous(name: str, message: str) -> ValueError:
        return ValueError(f"the value of {key} {message.replace('<>', _shown_name(key, value, name))}")

    parts: list[str] = []
    before = ""  # The text directly before the current atom.
    for atom in parse_variables(value):
        text = atom.resolve(known)
        if not isinstance(atom, Variable):
            written = before = text
        else:
            name, written = atom.name, atom.default or ""
            is_unset = name not in known and atom.default is None
            if single_quoted and is_unset:
                text = f"${{{name}}}"
            elif is_unset:
                raise ambiguous(
                    name,
                    "holds ${<>}, but that variable is not set; set it on a line above, or write ${<>:-} if it may "
                    "be empty; to keep the text as it is, put the value in single quotes",
                )
            elif name and (single_quoted or before.endswith(("\\", "$"))):
                where, fix = ("in single quotes", "use double quotes")
                if not single_quoted:
                    where, fix = f"after a {before[-1]}", f"remove the {before[-1]}"
                raise ambiguous(
                    name,
                    f"holds ${{<>}} {where}, which python-dotenv expands and a shell does not; for the variable, "
                    f"{fix}; to keep the text, write {_DOLLAR}{{<>}}",
                )
            elif "${" in written:
                raise ambiguous(
                    name,
                    "holds one ${...} inside another, which is not expanded; give the default a variable of its own, "
                    f"or write {_DOLLAR} for each $ that is text",
                )
            before = ""
        if not single_quoted and (operator := _SHELL_OPERATOR.search(written)):
            raise ambiguous(
                operator[1],
                "holds ${<>:...}, which only a shell expands; write ${<>} or ${<>:-default}; to keep the text as it "
                "is, put the value in single quotes",
            )
        for name in () if single_quoted else _BARE_REFERENCE.findall(written):
            if name in known:
                raise ambiguous(
                    name,
                    "holds $<>, and a variable of that name is set; for its value, write ${<>}; to keep the text as "
                    "it is, put the value in single quotes",
                )
        parts.append(text)
    return parts


def _shown_name(key: str, value: str, name: str) -> str:
    """What looks like a reference may be a piece of a password, and then a message must not repeat it."""
    in_url_password = re.search(rf"://[^/:@]*:[^@]*{re.escape(name)}[^@]*@", value[:2000]) if name.isupper() else None
    is_plain = re.fullmatch(r"[A-Z][A-Z0-9_]{1,60}", name) and not in_url_password and not has_secret_name(key)
    return name if is_plain else "NAME"
