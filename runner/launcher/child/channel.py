"""A process's private socket to the launcher, and the messages on it.

The launcher sends frames: the `Instructions`, and then the variables, payload and handout of each run. The process
sends records, each `KIND=TEXT` and a NUL, which a shell can write too.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from typing_extensions import dataclass_transform

    @dataclass_transform(kw_only_default=True)
    class Fields: ...
else:
    Fields = type(sys.implementation)  # SimpleNamespace. Importing dataclasses would take longer than a warm run.

CHANNEL = 7  # A shell can name only 0 to 9, and scripts favour 3, 4 and 9.
MAX_TITLE_BYTES = 2000  # A forkserver reserves this much for each child's command line,
MAX_MARKER_BYTES = 1000  # and this much for its TASK_REPORT variable.


class Instructions(Fields):
    """What a new Python process is to load and run."""

    is_forkserver: bool
    is_persistent: bool
    script: str  # Empty for a script in another language: then the hooks run, and `argv` is executed.
    args: Sequence[str]
    argv: Sequence[str]  # The whole command line.
    process_name: str  # Empty to keep Python's own.
    exec_variables: dict[str, str]  # Added for a script in another language.
    drop_lc_ctype: bool  # The run was given no LC_CTYPE, so the one that Python sets for itself is not passed on.
    lib: str  # The folder that `runner` is imported from.
    installed: str  # The package that `lib` holds a copy of.
    root: str
    folders: Sequence[str]  # These go first on sys.path,
    last_folders: Sequence[str]  # and these last.
    preload_py: str
    preload: Sequence[str]
    bootstrap_py: str
    has_hooks: bool
    steps: Sequence[str]  # Of the plan: the imports to make before the run is due. See ahead/step.py.
    learned_at_ns: int  # When the run that gave the plan began.
    volatile_paths: (
        Sequence[str] | None
    )  # Given if the run is to be watched: the files that are known to keep changing.


class Fault:
    """How making a step ahead has gone wrong."""

    DIFFERS = "differs"  # It failed, or had other effects than in the run that was watched.
    OUTDATED = "outdated"  # One of its files has changed since.
    WARNS = "warns"  # It gave a warning about the line that imports it.
    NOT_SHAREABLE = "not-shareable"


class Record:
    """The kinds of record. Any other kind is the name of a variable that a hook has set, as `env -0` prints it."""

    # From a run.
    HOOKS_DONE = ":hooks-done"
    SKIPPED = ":skipped"  # The bootstrap's active() returned false.
    EXITING = ":exiting"  # The process is exiting, and its run has not begun.
    OWN_FILE = ":own-file"  # An input that the process has gone on to write itself.
    MOVED_FILE = ":moved-file"  # An input that the process has gone on to rename or remove.
    SET_UP = ":set-up"  # A class task has been built.
    RESULT = ":result"  # What a class task's run returned, as JSON.
    # A class task's run has ended: its exit code, 1 if a handout would pay, its CPU milliseconds, its peak memory, and
    # the process's CPU milliseconds so far.
    RUN_DONE = ":run-done"
    # From a run that is watched.
    STEP = ":step"
    VARIABLE = ":variable"  # The name of one that a step, or the code before it, has read or set.
    NOT_AHEAD = ":not-ahead"  # The first import that cannot be made ahead, and why.
    PACKAGE_LEFT = ":package-left"  # The first package that the task's own code imports from there on, if any.
    # From a run or a forkserver.
    PLAN_FAULT = ":plan-fault"  # A `Fault`, and the index of the step.
    ERROR = ":error"  # Why the script did not start, or why the forkserver cannot be forked.
    PROJECT_FILE = ":project-file"  # A file of the user's that was loaded.
    INPUT = ":input"  # An aspect of a path, what was observed, and the path. See inputs.py.
    MODULE_SEARCH = ":module-search"  # The names that imports looked for in a folder, and the folder.
    # From a forkserver.
    INSTALLED_FILE = ":installed-file"
    READY = ":ready"
    FORKED = ":forked"  # A child's pid, or 0 if the fork failed.
    STOPPED = ":stopped"  # The pid of a child that a signal has suspended.
    EXITED = ":exited"  # A child's pid and exit code.
    REAPED = ":reaped"  # That child's CPU microseconds, peak memory and page faults.


class Channel:
    def __init__(self) -> None:
        self.fd = CHANNEL
        self._data = b""

    def receive(self, read_ahead: int = 8192) -> Any:
        """The next frame; None once the launcher has closed the channel."""
        data = self._data
        while len(data) < (end := 4 + int.from_bytes(data[:4], "little")):
            try:
                more = os.read(self.fd, max(end - len(data), read_ahead))
            except OSError:
                return None
            if not more:
                return None
            data += more
        self._data = data[end:]
        return marshal.loads(data[4:end])

    def send(self, kind: str, *texts: str) -> None:
        data = b"".join([encode(f"{kind}={text}").replace(b"\0", b" ") + b"\0" for text in texts])
        try:
            while data:
                data = data[os.write(self.fd, data) :]
        except OSError:  # The launcher is gone. The engine that notices this ends the run.
            pass


def encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeError:
        return text.encode(errors="replace")
