"""Ends a killed launcher's runs if no engine does. Otherwise a run could outlast its deadline, with nobody to keep it.

The guard is a shell that waits on a pipe from the launcher. It becomes a Python process only if the launcher dies.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

_MAIN = "import sys;sys.path.append(sys.argv[1]+'/lib');from runner.launcher.guard import main;main(sys.argv[1])"
_ENGINE_FIRST_S = 1.5  # An engine that is up ends the runs itself, and they should not get TERM twice.
_POLL_S = 0.05


class Guard:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._pipe: int | None = None

    def start(self) -> None:
        """Unless it is running already. If no process can be started now, the next call tries again."""
        if self._pipe is not None:
            return
        command = ["/bin/sh", "-c", 'read -r _ || exec "$@"', "guard", sys.executable, "-I", "-S", "-c", _MAIN]
        with suppress(OSError):
            reader, writer = os.pipe()
            try:
                os.posix_spawn(
                    command[0], [*command, self._folder], {}, file_actions=[(os.POSIX_SPAWN_DUP2, reader, 0)]
                )
                self._pipe = os.dup(writer)
            finally:
                os.close(reader)
                os.close(writer)

    def dismiss(self) -> None:
        if self._pipe is not None:
            with suppress(OSError):
                os.write(self._pipe, b"\n")


def main(folder: str) -> None:
    from runner.launcher.process.kill_tree import boot_id
    from runner.launcher.recovery import Recovery

    time.sleep(_ENGINE_FIRST_S)
    with suppress(FileNotFoundError):  # The engine has finished, and removed the folder.
        recovery = Recovery(folder, boot_id(), received=0)
        runs = recovery.unfinished()
        while runs := runs - {event.run for event in recovery.end_runs(runs)}:
            time.sleep(_POLL_S)
