"""Who asks for something, as the audit log and a job's `started_by` have it."""

import os
import pwd
from functools import cache

from runner.model.post import RUN_STATE
from runner.model.text import printable
from runner.operations.project import Project

API = "API"  # For a webhook, and the token in the state folder, which has no name.


def who(project: Project) -> str:
    return project.token_name or user()


def user() -> str:
    return printable(os.environ.get("SUDO_USER", ""))[:200] or _name_of(os.getuid())


def poster() -> str | None:
    """None inside a run, whose posts nobody has asked for."""
    return None if RUN_STATE in os.environ else user()


@cache
def _name_of(uid: int) -> str:
    try:
        return printable(pwd.getpwuid(uid).pw_name)
    except KeyError:  # As in a container that was started with a bare number.
        return str(uid)
