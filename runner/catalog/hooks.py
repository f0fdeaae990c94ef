"""Finds the shared hooks that apply to a script, and reads .env files."""

import io
import os
import re
import stat
from collections import ChainMap
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from runner.catalog.environment.expansion import expand
from runner.config.files import NOT_UTF8, BadFile, inside, read_text
from runner.config.permissions import unsafe_path

HOOK_NAMES = (".env", "_bootstrap.sh", "_preload.py", "_bootstrap.py")

_MAX_MEGABYTES = 1


class Hooks(NamedTuple):
    env: str = ""
    bootstrap_sh: str = ""
    preload_py: str = ""
    bootstrap_py: str = ""


class _Assignment(NamedTuple):
    line: int
    name: str
    value: str
    single_quoted: bool


def nearest(root: str, folder: str) -> Hooks:
    """Each hook that is nearest, from `folder` up to `root`. A folder outside `root` gets the hooks of `root`."""
    return Hooks(*(nearest_named(root, folder, name) for name in HOOK_NAMES))


def nearest_named(root: str, folder: str, name: str) -> str:
    folders = [folder if inside(folder, root) else root]
    while len(folders[-1]) > len(root):
        folders.append(os.path.dirname(folders[-1]))
    for folder in folders:
        path = f"{folder}/{name}"
        try:
            if stat.S_ISDIR(os.stat(path).st_mode):
                continue  # A virtual environment may be called .env.
            reason = unsafe_path(root, path)
        except OSError as error:
            if isinstance(error, FileNotFoundError | NotADirectoryError) and not os.path.islink(path):
                continue
            raise BadFile(path, None, f"cannot be read ({error.strerror}); repair or remove it") from None
        if reason:
            raise BadFile(path, None, reason)
        return path
    return ""


def read_env(path: str, environment: Mapping[str, str] | None = None) -> dict[str, str]:
    """The variables of a .env file. No message quotes a line, since it may hold a secret.

    `${NAME}` is looked up in the lines above, then in `environment`. Without that, values are left as written.
    """
    if reason := unsafe_path(os.path.dirname(path), path):
        raise BadFile(path, None, reason)
    variables: dict[str, str] = {}
    known = ChainMap(variables, dict(environment or {}))
    room = _MAX_MEGABYTES << 20
    for line, name, value, single_quoted in _parse(path, read_text(path, _MAX_MEGABYTES)):
        if environment is not None and "$" in value:
            try:
                parts = expand(name, value, single_quoted, known)
            except ValueError as error:
                raise BadFile(path, line, str(error)) from None
            if (room := room - sum(map(len, parts))) < 0:
                raise BadFile(path, line, f"its values expand to more than {_MAX_MEGABYTES} MB; shorten them")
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
            raise BadFile(path, line, "is not NAME=value; close its quotes, or start a comment with #")
        if key is None or value is None:
            continue
        if "\ufffd" in value:
            raise BadFile(path, line, f"the value of {key} {NOT_UTF8}")
        quote = written.partition("=")[2].lstrip()[:1]
        if value and quote in "“”„‘’":
            raise BadFile(path, line, f'the value of {key} is in curly quotes; use straight ones (")')
        assignments.append(_Assignment(line, key, value, quote == "'"))
    return tuple(assignments)
