"""Keeps a test suite from posting jobs to the project's real queue."""

from __future__ import annotations

import os
from collections.abc import Mapping

# The pytest plugin sets it, and subprocesses inherit it. Like every SCRIPTRUNNER_* variable, it is not passed to runs,
# so those of a runner that a test started can post to that runner.
IN_TEST_VARIABLE = "SCRIPTRUNNER_IN_TEST"

REFUSAL = (
    "a test tried to post to the real queue, so nothing was posted; give the test the `scriptrunner` fixture, which "
    "takes the posts of the test and of the tasks that it runs, or name a test state with state= or --state"
)


def is_accidental(flags: Mapping[str, object]) -> bool:
    """Whether a post comes from a test that names no state. Variables do not count: they may name the real state."""
    return bool(os.environ.get(IN_TEST_VARIABLE)) and not flags.get("state")
