"""What the engine asks of a launcher, and the events that it gets back. Times are this machine's UTC milliseconds.

Fields are sent in their order here, so reordering them breaks the adoption of an older launcher. See codec.py.
"""

from __future__ import annotations

from typing import NamedTuple, Union

# Of a run's output, this many bytes from the start and from the end are kept.
OUTPUT_HEAD = 5_000_000
OUTPUT_TAIL = 5_000_000


class Hooks(NamedTuple):
    """The absolute paths of the hooks that apply; empty where there is none."""

    bootstrap_sh: str = ""
    preload_py: str = ""
    bootstrap_py: str = ""


class Account(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...]


class Program(NamedTuple):
    """How a task's process starts. The engine passes the same object for as long as nothing in it changes."""

    task: str
    interpreter: tuple[str, ...]  # The start of argv, to be found on the PATH of `env`. Empty: exec the script itself.
    script: str  # Absolute. Empty for a command, which is ("/bin/sh", "-c") as interpreter and its text in `args`.
    args: tuple[str, ...]
    cwd: str
    env: dict[str, str]  # The whole environment, except for the variables of each run.
    python: str  # Runs the Python hooks of a script in another language.
    signature: tuple[int, ...] = ()  # The script's inode, size and mtime_ns. A run is returned if they have changed.
    hooks: Hooks = Hooks()
    stdin: str = ""
    account: Account | None = None  # The user to run as. None: the launcher's own.
    secrets: tuple[str, ...] = ()  # Names of variables to mask, besides those whose names look secret.
    timeout: int | None = None
    memory_limit: int | None = None
    nice: int | None = None
    warm: bool = True
    preload: tuple[str, ...] = ()
    persistent: bool = False  # Each worker keeps one process, which serves many runs.
    root: str = ""  # The task folder. Python scripts can import from it, after everything else on sys.path.
    runs_once: bool = False  # Its only trigger is @reboot, so there is usually no later run to prepare.
    has_job_arguments: bool = False  # One job has added to `args`, so its imports say nothing of the task's other runs.


class Start(NamedTuple):
    run: int
    program: Program
    worker: int
    # The TASK_* variables, except TASK_REPORT and TASK_PAYLOAD_FILE. A run that follows another inherits that one's, so
    # it needs only those that differ and that `batches.inherit` does not derive.
    variables: dict[str, str]
    payload: str | None = None  # JSON.
    not_before: int = 0  # At most a second ahead: the claim is made early, so that the start is on time.
    follows: int = 0  # The previous run of its batch, which must succeed before this one starts. See batches.py.
    max_wait_ms: int = 0  # If the run ahead lasts longer, this one and the rest of its batch are returned. 0: never.
    deadline: float = 0  # On time.monotonic(); 0: none. The run is then returned, or ended as lost if it has started.
    # For a run that follows another. Its TASK_JOB_ID and TASK_PIPELINE_ID cost less as numbers than in `variables`.
    job: int = 0
    pipeline: int = 0
    secrets: tuple[str, ...] = ()  # Texts to mask besides the run's own secrets.


class Started(NamedTuple):
    run: int
    at: int
    is_setting_up: bool = False  # A class task is being built first. Another Started follows when that is done.


class Output(NamedTuple):
    """Masked output. Offsets count both streams together, and a gap between them is output that was cut."""

    run: int
    offset: int
    stream: int  # 1 or 2.
    data: bytes


class Reported(NamedTuple):
    """The latest values in a run's TASK_REPORT file, sent before its Ended; None where there is none."""

    run: int
    progress: float | None
    cursor: str | None


class Ended(NamedTuple):
    run: int
    status: str  # succeeded, failed, timed_out, stopped, skipped or lost.
    started_at: int
    ended_at: int
    exit_code: int | None = None
    signal: int | None = None
    message: str = ""  # One masked line on why it was not a plain success, of at most 1,000 characters and no NUL.
    stderr_tail: str = ""  # Masked, at most 4,000 characters and no NUL. Empty after a success.
    continues: bool = False
    result: str | None = None  # Valid JSON. It is not masked, since later jobs get it as their payload.
    cpu_ms: int | None = None  # Of all its processes, like `max_rss`. None: not known.
    max_rss: int | None = None  # Bytes.
    retry: str = ""  # The value of its last `retry=` report line. Empty after a success.


class Returned(NamedTuple):
    """The run never started, and never will."""

    run: int
    reason: str = ""  # Set where the machine is short of something (processes, descriptors, disk): try again later.


LauncherEvent = Union[Started, Output, Reported, Ended, Returned]
FINAL_EVENTS = (Ended, Returned)  # Each run gets exactly one of these.
