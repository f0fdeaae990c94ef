"""Which project a post or a lookup is for, and whether this process may open its state."""

from __future__ import annotations

import os
import sys

from runner.model.environment import Variables
from runner.sdk import IN_TEST_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    Path = str | os.PathLike[str]

# In a run that a Sandbox started, this variable names the socket that takes the run's posts.
CAPTURE_VARIABLE = "TASK_TEST_QUEUE"

_RELAY_VARIABLES = Variables(CAPTURE_VARIABLE, IN_TEST_VARIABLE, "TASK_RELAY")


def project_flags(tasks: Path | None, state: Path | None, database: str | None) -> dict[str, object]:
    """An application names its task folder everywhere. In a run from that folder, this means the run's own runner."""
    if tasks is state is database is None:
        return {"tasks": None, "state": None, "database": None}
    folder = _absolute(tasks)
    if folder and not (state or database) and _is_folder_of_own_runner(folder):
        folder = None
    return {"tasks": folder, "state": _absolute(state), "database": database}


def _is_folder_of_own_runner(folder: str) -> bool:
    own = os.environ.get("TASK_RUNNER_FOLDER")
    return own is not None and os.path.realpath(own) == os.path.realpath(folder)


def _absolute(path: Path | None) -> str | None:
    return os.path.abspath(os.path.expanduser(path)) if path else None


def route(flags: Mapping[str, object]) -> tuple[str, bool, str]:
    """Why this process may not open the state, if it may not.

    It gives the address of its test's sandbox; whether it is a test without one; and where to find its runner.
    """
    address, in_test, prefix = _RELAY_VARIABLES.values()
    if address:
        return address, False, ""
    # Only a flag counts as naming a test state: a variable may name the real one.
    if (in_test or _is_under_djangos_test_runner()) and not flags.get("state"):
        return "", True, ""
    # TASK_RELAY is set in a run under another @user.
    if prefix and not ("TASK_STATE_DIR" in os.environ or any(map(flags.get, ("tasks", "state", "database")))):
        return "", False, prefix
    return "", False, ""


def _is_under_djangos_test_runner() -> bool:
    """pytest-django sets up the same test environment, but under pytest our plugin's variable decides."""
    utils = sys.modules.get("django.test.utils")
    if utils is None or "pytest_django.plugin" in sys.modules:
        return False
    return hasattr(getattr(utils, "_TestState", None), "saved_data")  # Django has no public way to tell.
