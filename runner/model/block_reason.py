"""Why a job does not start. The dispatcher decides it, and `why`, `list`, `jobs` and the pages show it."""

from enum import StrEnum
from typing import NamedTuple


class BlockReason(StrEnum):
    """The values are stored as the reasons of skipped runs, so they must not change."""

    # The task starts nothing by itself.
    BROKEN = "problem"
    PAUSED = "paused"
    HELD = "held"  # The machine's own cron still runs it.
    DISABLED = "disabled"
    BEFORE_FROM = "before its @from"
    PAST_UNTIL = "past its @until"
    DELETED = "deleted"
    EXCEPTED = "excepted"  # By its @except.
    # This job must not run.
    RUNNER_DOWN = "runner down"  # Its time passed while no runner was up.
    INACTIVE = "inactive"  # The bootstrap's active() returned false.
    OVERLAP = "overlap"
    EARLIER_STEP = "pipeline"  # A step that it needs has not succeeded.
    # A limit is reached.
    WORKERS = "workers"
    LOCK = "lock"
    QUEUE_LIMIT = "queue limit"
    RATE = "rate"
    KEY = "key"  # Another job with the same key comes first.
    MAX_PARALLEL = "max_parallel"
    # Something else has to happen first.
    CATCHING_UP = "catching up"  # The task's missed times run before this one.
    BEING_WRITTEN = "its script is still open for writing"
    HOOK_BEING_WRITTEN = "a hook is still open for writing"
    SCRIPT_CHANGED = "script changed"  # Its header has to be read again.
    INSTALLING = "installing"  # Its inline dependencies are being installed.
    CANNOT_START = "cannot start"  # Its interpreter is missing, say. This fails the run.


class Block(NamedTuple):
    reason: BlockReason
    detail: str = ""
    run: int | None = None  # The run that is in the way, if there is one.

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason.value
