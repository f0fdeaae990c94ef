"""Makes users' paths absolute. A process's first post needs this, so it imports little."""

import os
from collections.abc import Mapping
from contextlib import suppress


def working_folder() -> str:
    """The working folder as the shell names it, with its symlinks unresolved."""
    named = os.environ.get("PWD", "")
    with suppress(OSError):
        if os.path.isabs(named) and os.path.samefile(named, "."):
            return os.path.normpath(named)
    try:
        return os.getcwd()
    except OSError:
        return "/"  # It was deleted, as by a deploy.


def absolute(path: str, base: str = "") -> str:
    path = os.path.expanduser(path)
    if not os.path.isabs(path):
        if not base:
            # The kernel resolves `../x` from the real working folder, not from the symlink that led to it.
            base = os.path.realpath(working_folder()) if path.startswith("..") else working_folder()
        path = os.path.join(base, path)
    return os.path.normpath(path)


def task_folder(flags: Mapping[str, object]) -> str:
    return absolute(str(flags.get("tasks") or os.environ.get("SCRIPTRUNNER_TASKS") or "tasks"))
