"""A request to post jobs, and its result. A task's own Python imports this, so it must run on 3.9."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runner.model.environment import Variables

RUN_VARIABLES = Variables("TASK_JOB_ID", "TASK_RUN_ID")


class PostRequest(NamedTuple):
    task: str
    payloads: list[str]  # JSON texts, one for each job.
    delay: str
    name: str | None
    queue: str | None
    flags: Mapping[str, object]  # Which project: the values of --tasks, --state and --database.
    inputs: Mapping[str, str] = {}  # The NAME=VALUE words of a command line, to be added to each payload.
    from_run: Sequence[str | None] = (None, None)  # The values of RUN_VARIABLES in the process that posts.


class PostedJob(NamedTuple):
    id: int
    task: str  # Its full name.
    duplicate: bool  # The task had already accepted that name, and this is the first job.


class PostResult(NamedTuple):
    task: str  # Its full name, which is known even if there were no payloads.
    jobs: list[PostedJob]


class PostError(Exception):
    """The job was refused, or could not be stored. The message says why."""
