"""`runner.tick`: the `tick` command as a function."""

from __future__ import annotations

import os
import sys
from datetime import timedelta

from runner.sdk.durations import duration_text


def tick(
    tasks: str | os.PathLike[str] | None = None,
    *,
    duration: float | timedelta | str | None = None,
    max_parallel: int | None = None,
    state: str | os.PathLike[str] | None = None,
    database: str | None = None,
) -> int:
    """Run what came due since the last tick, run each loop once, wait, and return the number of failed runs.

    `duration` is the command's `--for`: seconds, a timedelta or text such as "55s".
    """
    if sys.version_info < (3, 11):
        raise RuntimeError("runner.tick needs Python 3.11 or later; use `scriptrunner tick`")

    from runner.runtime import tick
    from runner.schedule.durations import parse_duration

    flags: dict[str, object] = {
        "tasks": os.fspath(tasks) if tasks else None,
        "state": os.fspath(state) if state else None,
        "database": database,
        "max_parallel": max_parallel,
    }
    return tick.tick(flags, None if duration is None else parse_duration(duration_text(duration)))
