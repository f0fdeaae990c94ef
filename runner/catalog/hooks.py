"""Finds the shared hooks that apply to a script, and reads .env files."""

import io
import os
import re
import stat
from typing import NamedTuple

from runner.catalog.files import NOT_UTF8, BadFile, inside, read_text
from runner.catalog.safety import unsafe_path

HOOK_NAMES = (".env", "_bootstrap.sh", "_preload.py", "_bootstrap.py")


class Hooks(NamedTuple):
    env: str = ""
    bootstrap_sh: str = ""
    preload_py: str = ""
    bootstrap_py: str = ""


def nearest(root: str, folder: str) -> Hooks:
    """Each hook that is nearest, from `folder` up to `root`. A folder outside `root` gets the hooks of `root`."""
    folders = [folder if inside(folder, root) else root]
    while len(folders[-1]) > len(root):
        folders.append(os.path.dirname(folders[-1]))
    return Hooks(*(_first(root, folders, name) for name in HOOK_NAMES))


def _first(root: str, folders: list[str], name: str) -> str:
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


def read_env(path: str) -> dict[str, str]:
    """The variables of a .env file, with `$` left as it is. No message quotes a line, since it may hold a secret."""
    from dotenv.parser import parse_stream

    if reason := unsafe_path(os.path.dirname(path), path):
        raise BadFile(path, None, reason)
    text = read_text(path, 1)
    variables = {}
    for key, value, (written, line), failed in parse_stream(io.StringIO(text)):
        line += written[: len(written) - len(written.lstrip())].count("\n")
        if failed or (key is not None and (value is None or not re.fullmatch(r"[\w.-]+", key, re.ASCII))):
            raise BadFile(path, line, "is not NAME=value; close its quotes, or start a comment with #")
        if key is None or value is None:
            continue
        if "\ufffd" in value:
            raise BadFile(path, line, f"the value of {key} {NOT_UTF8}")
        if re.match(r"[^=]*=\s*[“”„‘’]", written):
            raise BadFile(path, line, f'the value of {key} is in curly quotes; use straight ones (")')
        variables[key] = value
    return variables
