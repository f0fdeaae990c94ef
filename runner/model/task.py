"""A task as its header, crontab line or settings table describes it."""

import re
from enum import StrEnum
from typing import NamedTuple

from runner.model.input import Input
from runner.model.trigger import Trigger

CRON_PATH = "/usr/bin:/bin"

# The variable that a crontab line gets for cronie's `-n` option.
MAIL_ONLY_FAILURES = ("TASK_MAIL", "on-failure")

STEP_FIELDS = ("after", "needs", "after_failure", "finally_")  # Those of TaskSpec that name other tasks.

MAX_RATE_WINDOW_MS = 366 * 86_400_000

Pairs = tuple[tuple[str, str], ...]


class Origin(StrEnum):
    SCRIPT = "script"
    CRONTAB = "crontab"
    RUN_PARTS = "run-parts"
    SETTINGS = "settings"


CRON_ORIGINS = (Origin.CRONTAB, Origin.RUN_PARTS)


class Overlap(StrEnum):
    SKIP = "skip"
    QUEUE = "queue"
    ALLOW = "allow"
    REPLACE = "replace"


class Catchup(StrEnum):
    ONCE = "once"
    SKIP = "skip"
    ALL = "all"


class Rate(NamedTuple):
    """The most runs that may start within any window of this many milliseconds."""

    starts: int
    window: int


class Allowance(NamedTuple):
    """What a task's rate allows at one moment."""

    starts: int
    next_at: int  # If that is none, when it allows the next.


class Problem(NamedTuple):
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class Source(NamedTuple):
    """What a task runs. It is valid even if the task's tags are broken. One of script, command and call is set."""

    origin: Origin
    root: str  # The absolute task folder that it was found in. No path here has its symlinks resolved.
    file: str  # The absolute file that defines it.
    line: int | None = None
    script: str = ""  # Absolute.
    command: str = ""  # For the shell; `@python` is still in it, and a crontab's `%` is already split off.
    call: str = ""
    kwargs: str = ""  # JSON, for `call`.
    stdin: str = ""
    variables: Pairs = ()  # Those that its crontab sets above its line.
    shebang: tuple[str, ...] = ()  # The interpreter and at most one argument, as the kernel splits them.
    resident: bool = False  # It runs as a persistent worker: it subclasses runner.Task or runner.Listener.
    inline_dependencies: str = ""  # The text of its PEP 723 block.
    fingerprint: str = ""  # A hash of a script's content or a crontab line's title, to recognise a rename.
    stamp: tuple[int, ...] = ()  # The content_part of the script's signature when it was read.

    @property
    def is_python(self) -> bool:
        return bool(self.call) or is_python(self.script, self.shebang)

    @property
    def mails_only_failures(self) -> bool:
        return MAIL_ONLY_FAILURES in self.variables


def is_python(script: str, shebang: tuple[str, ...]) -> bool:
    return script.lower().endswith(".py") or bool(re.search(r"python|pypy|\buv run|/uv ", " ".join(shebang)))


class Timing(NamedTuple):
    """When a task comes due by the clock."""

    schedules: tuple[str, ...] = ()
    timezone: str = "UTC"
    first: int | None = None
    last: int | None = None
    exceptions: tuple[str, ...] = ()  # Normalised, and with each file's lines in place of its name.


class TaskSpec(NamedTuple):
    """A task's settings, with every default filled in. Durations and times are in milliseconds."""

    name: str
    source: Source
    title: str = ""
    description: str = ""
    group: str = ""
    triggers: tuple[Trigger, ...] = ()
    timing: Timing = Timing()
    workers: int = 1
    sleep_before: int = 0
    sleep_after: int = 60_000
    sleep_after_error: int = 60_000
    stop_wait: int = 10_000
    force_stop: bool = False
    timeout: int | None = None
    overlap: Overlap = Overlap.SKIP
    catchup: Catchup | int = Catchup.ONCE  # A duration means once, unless that would be later than this.
    retries: int | None = None  # None: 3 for posted jobs, otherwise 0.
    retry_delay: int = 10_000
    jitter: int = 0
    after: tuple[str, ...] = ()  # Full task names, like the next three.
    needs: tuple[str, ...] = ()
    after_failure: tuple[str, ...] = ()
    finally_: tuple[str, ...] = ()
    sets_overlap: bool = False  # It is a step with an @overlap of its own, which may drop its triggers.
    on_file: tuple[str, ...] = ()  # Absolute glob patterns.
    webhook: str = ""  # The name of the variable that holds its secret.
    lock: str = ""
    queue: str | None = None  # None: no @queue tag, and posted jobs go to `default`.
    priority: int = 0  # Of its posted jobs.
    rate: Rate | None = None
    time_slice: int = 600_000
    host: str = ""  # A glob on the host's name, or `each`.
    args: tuple[str, ...] = ()
    inputs: tuple[Input, ...] = ()
    cwd: str = ""  # Absolute. Empty: the user's home.
    env: Pairs = ()
    env_files: tuple[str, ...] = ()  # Absolute.
    secrets: tuple[str, ...] = ()  # Names of variables.
    user: str = ""
    interpreter: tuple[str, ...] = ()
    memory_limit: int | None = None  # Bytes.
    nice: int | None = None
    warm: bool = True
    preload: tuple[str, ...] = ()
    enabled: bool = True
    notify: tuple[str, ...] = ()  # Its own URLs. Empty: those of the settings.
    alert_after: int = 1
    expect_every: int | None = None
    ping: str = ""
    listener: bool = False
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    defaulted: tuple[str, ...] = ()  # The tags that it has from [defaults], such as `timeout` and `env LEVEL`.

    @property
    def is_loop(self) -> bool:
        return Trigger.LOOP in self.triggers

    @property
    def upstream(self) -> tuple[str, ...]:
        """The tasks that it names as a step of a pipeline."""
        named = self.after + self.needs + self.after_failure + self.finally_
        return named and tuple(dict.fromkeys(named))


class Entry(NamedTuple):
    """A task as it was found. With problems, only the name and source of its spec may be trusted."""

    spec: TaskSpec
    problems: tuple[Problem, ...] = ()
    fatal: bool = False  # The problems stop it even if it has last good settings.
    held: str = ""  # Why it must not start by itself for now, although it is valid.


class Task(NamedTuple):
    """A task as one host has stored it."""

    id: int
    spec: TaskSpec
    problems: tuple[Problem, ...] = ()
    good: bool = True  # The spec holds valid settings: the current ones, or the last good ones.
    broken: bool = False  # Its problems keep it from running at all.
    held: str = ""  # See Entry.held.

    @property
    def is_removed(self) -> bool:
        """It is a `removed_task`."""
        return not self.spec.source.file


def removed_task(id: int, name: str) -> Task:
    """Stands in for a task that no host has any more."""
    return Task(id, TaskSpec(name, Source(Origin.SCRIPT, "", ""), name, queue=""))


class TaskStats(NamedTuple):
    """What all hosts share about a task. The `last_*` fields name runs."""

    id: int
    name: str
    first_seen: int
    paused: bool
    last_run: int | None
    last_success: int | None
    last_failure: int | None
    succeeded_at: int | None
    streak: int  # Failures since the last success.
    successes: int
    failures: int


class SchedulePosition(NamedTuple):
    """A task's position in its schedules: every time up to `through` has been queued or skipped."""

    task: int
    scope: str  # The host's id under `@host each`, otherwise empty.
    timing: str
    through: int
    next_at: int | None

    def is_due(self, now: int) -> bool:
        return self.next_at is not None and self.next_at <= now
