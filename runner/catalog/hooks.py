"""Finds the shared hooks that apply to a script."""

import os
import stat
from typing import NamedTuple

from runner.config.files import UnusableFile, inside
from runner.config.permissions import path_distrust_reason

_SCRIPT_HOOKS = ("_bootstrap.sh", "_preload.py", "_bootstrap.py")
HOOK_NAMES = (".env", *_SCRIPT_HOOKS)


class Hooks(NamedTuple):
    bootstrap_sh: str = ""
    preload_py: str = ""
    bootstrap_py: str = ""


def nearest(root: str, folder: str) -> Hooks:
    """The nearest hook of each kind. For .env, see environment/variables.py."""
    return Hooks(*(nearest_named(root, folder, name) for name in _SCRIPT_HOOKS))


def nearest_named(root: str, folder: str, name: str) -> str:
    """Searches from `folder` up to `root`. A folder outside `root` gets the hooks of `root`."""
    folders = [folder if inside(folder, root) else root]
    while len(folders[-1]) > len(root):
        folders.append(os.path.dirname(folders[-1]))
    for folder in folders:
        path = f"{folder}/{name}"
        try:
            if stat.S_ISDIR(os.stat(path).st_mode):
                continue  # A virtual environment may be called .env.
            reason = path_distrust_reason(root, path)
        except OSError as error:
            if isinstance(error, FileNotFoundError | NotADirectoryError) and not os.path.islink(path):
                continue
            raise UnusableFile(path, None, f"cannot be read ({error.strerror}); repair or remove it") from None
        if reason:
            raise UnusableFile(path, None, reason)
        return path
    return ""
