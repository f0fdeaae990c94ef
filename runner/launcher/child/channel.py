"""The private socket to the launcher. Frames come in; records go out, each `KIND=TEXT` and a NUL."""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CHANNEL = 7  # A shell can name only 0 to 9, and scripts favour 3, 4 and 9.
LONGEST_TITLE = 2000
LONGEST_MARKER = 1000


class Record:
    """The kinds of record. Any other kind is the name of a variable that a hook has set, as `env -0` prints it."""

    # From a run.
    HOOKS_DONE = ":hooks-done"
    SKIPPED = ":skipped"  # The bootstrap's active() returned false.
    BOOTSTRAP_EFFECT = ":bootstrap-effect"  # How the bootstrap affects later imports; empty if it does not.
    RESTARTING = ":restarting"  # A module of the project hides one that was imported ahead. No hook has run yet.
    EXITING = ":exiting"  # A class task's process is exiting between runs.
    OWN_FILE = ":own-file"  # An input that the process has gone on to write itself.
    MOVED_FILE = ":moved-file"  # An input that the process has gone on to rename or remove.
    RUN_DONE = ":run-done"  # A class task's run has ended, with this exit code.
    # From a run or a warm parent.
    ERROR = ":error"  # Why the script did not start, or why the parent cannot be forked.
    PROJECT_FILE = ":project-file"  # One that was loaded.
    INPUT = ":input"  # An aspect of a path, what was observed, and the path. See inputs.py.
    MODULE_SEARCH = ":module-search"  # The names that imports looked for in a folder, and the folder.
    # From a warm parent.
    INSTALLED_FILE = ":installed-file"
    IMPORT_NAME = ":import-name"  # A top-level name that an import looked for.
    IMPORT_FOLDER = ":import-folder"
    READY = ":ready"
    FORKED = ":forked"  # A child's pid, or 0 if the fork failed.
    STOPPED = ":stopped"  # The pid of a child that a signal has suspended.
    EXITED = ":exited"  # A child's pid and exit code.


class Channel:
    def __init__(self) -> None:
        self.fd = CHANNEL
        self._data = b""

    def receive(self) -> Any:
        """The next frame; None once the launcher has hung up."""
        data = self._data
        while len(data) < (end := 4 + int.from_bytes(data[:4], "little")):
            try:
                more = os.read(self.fd, max(end - len(data), 8192))
            except OSError:
                return None
            if not more:
                return None
            data += more
        self._data = data[end:]
        return marshal.loads(data[4:end])

    def say(self, kind: str, *texts: str) -> None:
        data = b"".join([encode(f"{kind}={text}").replace(b"\0", b" ") + b"\0" for text in texts])
        try:
            while data:
                data = data[os.write(self.fd, data) :]
        except OSError:  # The launcher is gone, and whoever finds that out ends the run.
            pass


def encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeError:
        return text.encode(errors="replace")
