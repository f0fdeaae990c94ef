"""A request to post jobs, and its result. A task's own Python imports this, so it must run on 3.9."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class PostRequest(NamedTuple):
    task: str
    payloads: list[str]  # JSON texts, one for each job.
    delay: str
    name: str | None
    queue: str | None
    flags: Mapping[str, object]  # Which project: the values of --tasks, --state and --database.
    inputs: Mapping[str, str] = {}  # The NAME=VALUE words of a command line, to be added to each payload.


class PostedJob(NamedTuple):
    id: int
    task: str  # Its full name.
    duplicate: bool  # The task had already accepted that name, and this is the first job.


class PostResult(NamedTuple):
    task: str  # Its full name, which is known even if there were no payloads.
    jobs: list[PostedJob]


class PostError(Exception):
    """The job was refused, or could not be stored. The message says why."""
