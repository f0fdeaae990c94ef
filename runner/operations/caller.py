"""Who asks for a job, as its `started_by` has it."""

import os
import pwd
from functools import cache

from runner.model.text import printable

API = "API"


def user() -> str:
    return printable(os.environ.get("SUDO_USER", ""))[:200] or _name_of(os.getuid())


@cache
def _name_of(uid: int) -> str:
    try:
        return printable(pwd.getpwuid(uid).pw_name)
    except KeyError:  # As in a container that was started with a bare number.
        return str(uid)
