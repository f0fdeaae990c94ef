"""The launcher's processes: starting them, reading their pipes and channels, and reaping them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from . import shells
from .files import PACKAGE, RunFiles
from .inside.channel import CHANNEL
from .inside.unnamed import unnamed_file
from .loop import Loop
from .recipe import Recipe
from .spawn import Setting, Spawner
from .stamps import Stamps
from .tree import clock
from .wire import Wire, frame, socket_pair

_PIPE = 1 << 16
# Loads inside/ as a package of its own, which leaves the name `runner` free for the script.
# The working folder, which -c puts on sys.path, comes off it before anything is imported.
_STUB = (
    "import sys;safe=bool(sys.path[0]);sys.path[:1-safe]=[{folder!a}];before=set(sys.modules);"
    "__import__('inside.entry').entry.main(before,safe)"
)


def _ignore(*_: object) -> None:
    pass


class Process:
    """Whoever has the use of it sets the three callbacks."""

    def __init__(self) -> None:
        self.pid = 0
        self.seen = 0.0
        self.born_ns = time.time_ns()
        self.code: int | None = None  # Negative: the signal that ended it.
        self.pipes: dict[int, int] = {}
        self.channel: Wire | None = None
        self.hook_variables: set[tuple[str, str]] = set()  # Each name and value that a hook has set.
        self.hooks_done = False
        self.sources = Stamps()  # The project's files that it has loaded.
        self.early: list[tuple[int, bytes]] = []
        self.release()

    def release(self) -> None:
        self.on_output: Callable[[int, bytes], None] = _ignore  # Empty data: that pipe has closed.
        self.on_record: Callable[[str, bytes], None] = _ignore
        self.on_exit: Callable[[], None] = _ignore

    def keep_early(self, stream: int, data: bytes) -> None:
        if data and len(self.early) < 1000:
            self.early.append((stream, data))


class Processes:
    def __init__(self, spawner: Spawner, loop: Loop, files: RunFiles) -> None:
        self._spawner = spawner
        self._loop = loop
        self._files = files
        self.living: dict[int, Process] = {}

    def connect(
        self, setting: Setting, stdin: str, start: Callable[[Process, dict[int, int]], None], *, channel: bool
    ) -> Process:
        """Make a process's descriptors, and have `start` hand them on."""
        process = Process()
        theirs: dict[int, int] = {}
        ours: dict[int, int] = {}
        try:
            theirs[0] = unnamed_file(os.fsencode(stdin)) if stdin else os.dup(self._spawner.null)
            for stream in (1, 2):
                ours[stream], theirs[stream] = os.pipe()
                if setting.account:  # Or it could not open /dev/stderr.
                    with suppress(OSError):
                        os.fchown(theirs[stream], *setting.account[:2])
            if channel:
                ours[CHANNEL], theirs[CHANNEL] = socket_pair()
            start(process, theirs)
        except BaseException:
            for fd in ours.values():
                os.close(fd)
            raise
        finally:
            for fd in theirs.values():
                os.close(fd)
        if channel:
            process.channel = Wire(ours.pop(CHANNEL))
            self._loop.watch(process.channel.fd, partial(self.listen, process))
        for stream, fd in ours.items():
            os.set_blocking(fd, False)
            process.pipes[fd] = stream
            self._loop.watch(fd, partial(self._read, process))
        return process

    def spawn(
        self, argv: Sequence[str], env: Mapping[str, str], setting: Setting, *, stdin: str = "", channel: bool
    ) -> Process:
        def start(process: Process, fds: dict[int, int]) -> None:
            self.know(process, self._spawner.spawn(argv, env, setting, fds))

        return self.connect(setting, stdin, start, channel=channel)

    def know(self, process: Process, pid: int) -> None:
        process.pid, process.seen = pid, clock()
        self.living[pid] = process

    def stub(self, python: Sequence[str], setting: Setting) -> list[str]:
        """The command that runs inside/entry.py, which then asks on its channel what to do."""
        place = self._files.place(setting.account)
        folder = f"{place}/lib/runner/launcher" if setting.account else os.path.dirname(os.path.abspath(__file__))
        return [*python, "-u", "-c", _STUB.format(folder=folder)]

    def lib(self, recipe: Recipe) -> str:
        return f"{self._files.place(recipe.setting.account)}/lib"

    def _command(self, recipe: Recipe) -> tuple[list[str], dict[str, str]]:
        """For a script that is not run by our own Python code: argv, and the variables to add."""
        program = recipe.program
        argv = [program.script, *program.args] if recipe.is_executed_directly else recipe.command
        if program.script.endswith(".py"):
            folders = [program.env.get("PYTHONPATH", ""), self.lib(recipe)]
            return argv, {"PYTHONUNBUFFERED": "1", "PYTHONPATH": ":".join(filter(None, folders))}
        return argv, {}

    def brief(self, recipe: Recipe, ahead: Sequence[str] = (), *, speculative: bool = False) -> bytes:
        """What a Python process is told about its program. See inside/entry.py."""
        program = recipe.program
        argv, added = (recipe.command, {}) if recipe.is_python else self._command(recipe)
        lib = self.lib(recipe)

        def readable(path: str) -> str:
            """A script of our own, such as the one behind `call`, is run from the copy that another user can read."""
            is_ours = recipe.setting.account and path.startswith(PACKAGE + "/")
            return f"{lib}/runner{path[len(PACKAGE) :]}" if is_ours else path

        brief: dict[str, Any] = {
            "script": readable(program.script) if recipe.is_python else "",
            "args": program.args,
            "argv": argv,
            "added": added,
            "coerced": "LC_CTYPE" not in program.env and not program.hooks.bootstrap_sh,
            "folders": [readable(folder) for folder in recipe.folders],
            "lib": lib,
            "preload_py": program.hooks.preload_py,
            "preload": recipe.preload,
            "bootstrap_py": program.hooks.bootstrap_py,
            "has_hooks": recipe.has_hooks,
            "resident": program.resident,
            "ahead": tuple(ahead),
            "speculative": speculative,
            "stub": self.stub(recipe.find_python(), recipe.setting),
        }
        return frame(brief)

    def start_cold(self, recipe: Recipe, variables: Mapping[str, str]) -> Process:
        program = recipe.program
        hook = program.hooks.bootstrap_sh
        brief = self.brief(recipe) if recipe.python else b""
        added: dict[str, str]
        if brief:  # The script's name is there for `ps`.
            argv, added = [*self.stub(recipe.find_python(), recipe.setting), *recipe.command], {}
        else:
            argv, added = self._command(recipe)
        if hook:
            argv, added = shells.after_hook(hook, argv, added, program.secrets, keep_channel=bool(brief)), {}
        env = {**program.env, **added, **variables}
        process = self.spawn(argv, env, recipe.setting, stdin=program.stdin, channel=bool(brief or hook))
        if brief:
            self.tell(process, brief)
        return process

    def tell(self, process: Process, data: bytes) -> None:
        if process.channel:
            self._loop.send(process.channel, data)

    def listen(self, process: Process, _fd: int = 0) -> None:
        if channel := process.channel:
            is_open = channel.pull()
            for record in channel.records():
                kind, _, text = bytes(record).partition(b"=")
                process.on_record(os.fsdecode(kind), text)
            if not is_open:
                self.hang_up(process)

    def hang_up(self, process: Process) -> None:
        """A process that is waiting for a run takes this as its cue to exit."""
        if process.channel:
            self._loop.forget(process.channel.fd)
            process.channel.socket.close()
            process.channel = None

    def _read(self, process: Process, fd: int) -> bool:
        try:
            data = os.read(fd, _PIPE)
        except BlockingIOError:
            return False
        stream = process.pipes[fd]
        if not data:
            self._loop.forget(fd)
            os.close(fd)
            del process.pipes[fd]
        process.on_output(stream, data)
        return bool(data)

    def drain(self, process: Process) -> None:
        """Read what has been written so far; not all that a child of its may go on to write."""
        for fd in list(process.pipes):
            for _ in range(17):
                if fd not in process.pipes or not self._read(process, fd):
                    break

    def reap(self) -> None:
        """Orphans too: they come to us."""
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                self.exited(found[0], os.waitstatus_to_exitcode(found[1]))

    def exited(self, pid: int, code: int) -> None:
        if process := self.living.pop(pid, None):
            for _ in range(16):  # It ends with the channel, unless a child of the process holds that open.
                self.listen(process)
            self.hang_up(process)
            self.drain(process)
            process.code = code
            process.on_exit()
