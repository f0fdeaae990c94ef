"""An entry of the audit log: something that a person did, or a change to a task."""

from enum import StrEnum
from typing import NamedTuple


class Action(StrEnum):
    """The values are stored, and shown as they are."""

    PAUSE = "pause"
    RESUME = "resume"
    RUN = "run"
    RERUN = "rerun"
    BACKFILL = "backfill"
    STOP = "stop"
    RESTART = "restart"
    RETRY = "retry"
    CANCEL = "cancel"
    ADD_TOKEN = "token add"
    REVOKE_TOKEN = "token revoke"
    FORGET_HOST = "hosts forget"
    # A runner or a command sees these in the task folder.
    ADD = "add"
    CHANGE = "change"
    REMOVE = "remove"


class AuditEntry(NamedTuple):
    at: int
    who: str | None  # None for a change in the task folder, since a file does not say who edited it.
    action: str
    task: int = 0  # 0: it is about a group, all tasks, or no task.
    group_name: str | None = None  # Set if it is about a whole group. Empty: all tasks.
    detail: str = ""
    host: str = ""  # The id of the host on which it was done or seen.
    version: str = ""  # For a change, it identifies the task's new text and settings.
    id: int = 0
