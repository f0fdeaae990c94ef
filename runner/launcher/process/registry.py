"""The launcher's processes: starting them, reading their pipes and channels, and reaping them."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import select
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from runner.launcher import shell
from runner.launcher.child.channel import CHANNEL, Instructions, Record
from runner.launcher.child.job_meter import MAX_RSS_UNIT
from runner.launcher.child.unnamed import unnamed_file
from runner.launcher.event_loop import EventLoop
from runner.launcher.process.command import Command
from runner.launcher.process.files import PACKAGE, RunFiles
from runner.launcher.process.kill_tree import clock
from runner.launcher.process.meter import LauncherPeak, Meter, Totals
from runner.launcher.process.sources import RECORD_KINDS, Sources
from runner.launcher.process.spawn import Setting, Spawner
from runner.launcher.wire import Wire, frame, socket_pair, wait_for

_READ_BYTES = 1 << 16
_MAX_DRAIN_READS = 17  # Enough to empty a pipe of the largest size, 1 MiB, and see its end.
_MAX_EARLY_CHUNKS = 1000
_MAX_PLAN_RECORDS = 5000
_HANDOUT_PAUSE_S = 0.25
# Loads child/ as a package of its own, which leaves the name `runner` free for the script.
# The working folder, which -c puts on sys.path, comes off it before anything is imported.
_ENTRY_CODE = (
    "import sys;safe=bool(sys.path[0]);sys.path[:1-safe]=[{folder!a}];before=set(sys.modules);"
    "__import__('child.entry').entry.main(before,safe)"
)


def _ignore(*_: object) -> None:
    pass


class Process:
    """A child of the launcher or of a forkserver. The run or forkserver that is using it sets the callbacks."""

    def __init__(self) -> None:
        self.pid = 0
        self.seen = 0.0  # When its pid was noted. A process that was born later has only reused the pid.
        self.born_ns = time.time_ns()
        self.code: int | None = None  # Negative: the signal that ended it.
        self.pipes: dict[int, int] = {}
        self.channel: Wire | None = None
        self.hook_variables: set[tuple[str, str]] = set()  # Each name and value that a hook has set.
        self.hooks_done = False
        self.sources = Sources()
        self.plan_records: list[tuple[str, str]] | None = None  # What its run was seen to import, if it is watched.
        self.has_tentative_plan = False  # It follows a plan from a run that did not succeed.
        self.on_plan_fault: Callable[[str], None] = _ignore
        self.meter = Meter()
        self.payload_path = ""  # The same for all its runs, since a child of it may outlive one.
        self.is_exiting = False  # It is exiting between runs, and takes no more.
        self.left_unread = False  # It ended, or its channel closed, before it had read all that was sent.
        self.far_end: int | None = None  # A copy of its end of the channel, which shows whether anything is unread.
        self.early_output: list[tuple[int, bytes]] = []  # What it wrote before it had a run.
        self.is_set_up = False  # It has built its class task.
        self.is_quick = False  # Its last run was.
        self.no_handouts_until = 0.0
        self.before_event: Callable[[], None] = _ignore  # Called before a record, its exit or its stop is passed on.
        self.release()

    def release(self) -> None:
        self.on_output: Callable[[int, bytes], None] = _ignore  # Empty data: that pipe has closed.
        self.on_record: Callable[[str, bytes], None] = _ignore
        self.on_exit: Callable[[], None] = _ignore
        self.on_stop: Callable[[], None] = self.kill  # A suspended process is of no use, unless a run has begun in it.

    def pause_handouts(self) -> None:
        """Its runs have turned out not to suit them."""
        self.no_handouts_until = time.monotonic() + _HANDOUT_PAUSE_S

    def has_unread(self) -> bool:
        return self.left_unread if self.far_end is None else wait_for(self.far_end, select.POLLIN, 0)

    def close_far_end(self) -> None:
        if self.far_end is not None:
            self.left_unread = self.has_unread()
            os.close(self.far_end)
            self.far_end = None

    def kill(self) -> None:
        if self.pid and self.code is None:
            with suppress(OSError):
                os.kill(self.pid, _signal.SIGKILL)

    def keep_early_output(self, stream: int, data: bytes) -> None:
        if data and len(self.early_output) < _MAX_EARLY_CHUNKS:
            self.early_output.append((stream, data))


class Processes:
    def __init__(self, spawner: Spawner, loop: EventLoop, files: RunFiles) -> None:
        self._spawner = spawner
        self._loop = loop
        self._files = files
        self.living: dict[int, Process] = {}
        self._own_peak = LauncherPeak()

    def connect(
        self,
        setting: Setting,
        stdin: str,
        start: Callable[[Process, dict[int, int]], None],
        *,
        channel: bool,
        awaits_runs: bool,
    ) -> Process:
        """Make a process's pipes and channel. `start` passes the far ends on, keyed by the numbers they will have."""
        process = Process()
        theirs: dict[int, int] = {}
        ours: dict[int, int] = {}
        try:
            # The launcher's own input is /dev/null, except under `run --here`.
            theirs[0] = unnamed_file(os.fsencode(stdin)) if stdin else os.dup(0)
            for stream in (1, 2):
                ours[stream], theirs[stream] = os.pipe()
                if setting.account:  # Or it could not open /dev/stderr.
                    with suppress(OSError):
                        os.fchown(theirs[stream], *setting.account[:2])
            if channel:
                ours[CHANNEL], theirs[CHANNEL] = socket_pair()
            start(process, theirs)
            if channel and awaits_runs:
                process.far_end = theirs.pop(CHANNEL)
        except BaseException:
            for fd in ours.values():
                os.close(fd)
            raise
        finally:
            for fd in theirs.values():
                os.close(fd)
        if channel:
            process.channel = Wire(ours.pop(CHANNEL))
            self._loop.watch(process.channel.fd, partial(self._read_channel, process))
        for stream, fd in ours.items():
            os.set_blocking(fd, False)
            process.pipes[fd] = stream
        self.resume_output(process)
        return process

    def pause_output(self, process: Process, until_event: Callable[[], None]) -> None:
        """Leave its pipes unread. The callback must call `resume_output`."""
        process.before_event = until_event
        for fd in process.pipes:
            self._loop.forget(fd)

    def resume_output(self, process: Process) -> None:
        process.before_event = _ignore
        for fd in process.pipes:
            self._loop.watch(fd, partial(self._read, process))

    def spawn(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        setting: Setting,
        stdin: str = "",
        *,
        channel: bool,
        awaits_runs: bool = False,
    ) -> Process:
        def start(process: Process, fds: dict[int, int]) -> None:
            self.register(process, self._spawner.spawn(argv, env, setting, fds))
            process.meter.launcher_peak = self._own_peak

        return self.connect(setting, stdin, start, channel=channel, awaits_runs=awaits_runs)

    def register(self, process: Process, pid: int) -> None:
        process.pid, process.seen = pid, clock()
        self.living[pid] = process

    def entry_command(self, python: Sequence[str], setting: Setting) -> list[str]:
        """The command that runs child/entry.py, which then reads its instructions from the channel."""
        folder = self._readable(setting, f"{PACKAGE}/launcher")
        return [*python, "-u", "-c", _ENTRY_CODE.format(folder=folder)]

    def _readable(self, setting: Setting, path: str) -> str:
        """Our own code, such as the script behind `call`, is run from the copy that another user can read."""
        is_ours = setting.account and path.startswith(PACKAGE + "/")
        return f"{self._lib(setting)}/runner{path[len(PACKAGE) :]}" if is_ours else path

    def _lib(self, setting: Setting) -> str:
        return f"{self._files.place(setting.account)}/lib"

    def _command(self, command: Command) -> tuple[list[str], dict[str, str]]:
        """For a script that is not run by our own Python code: argv, and the variables to add."""
        program = command.program
        argv = [program.script, *program.args] if command.is_executed_directly else command.argv
        if program.script.endswith(".py"):
            folders = [program.env.get("PYTHONPATH", ""), self._lib(command.setting)]
            return argv, {"PYTHONUNBUFFERED": "1", "PYTHONPATH": ":".join(filter(None, folders))}
        return argv, {}

    def instructions(
        self,
        command: Command,
        *,
        is_forkserver: bool = False,
        steps: Sequence[str] = (),
        learned_at_ns: int = 0,
        volatile_paths: Sequence[str] | None = None,
    ) -> bytes:
        """The first frame for a process that runs child/entry.py."""
        program = command.program
        argv, added = (command.argv, {}) if command.is_python else self._command(command)
        instructions = Instructions(
            is_forkserver=is_forkserver,
            is_persistent=program.persistent,
            script=self._readable(command.setting, program.script) if command.is_python else "",
            args=program.args,
            argv=argv,
            process_name=command.process_name,
            exec_variables=added,
            drop_lc_ctype="LC_CTYPE" not in program.env and not program.hooks.bootstrap_sh,
            lib=self._lib(command.setting),
            installed=self._files.installed,
            root=program.root,
            folders=[self._readable(command.setting, folder) for folder in command.folders],
            last_folders=command.last_folders,
            preload_py=program.hooks.preload_py,
            preload=command.preload,
            bootstrap_py=program.hooks.bootstrap_py,
            has_hooks=command.has_hooks,
            steps=steps,
            learned_at_ns=learned_at_ns,
            volatile_paths=volatile_paths,
        )
        return frame(vars(instructions))

    def start_cold(self, command: Command, variables: Mapping[str, str]) -> Process:
        program = command.program
        hook = program.hooks.bootstrap_sh
        instructions = self.instructions(command) if command.python else b""
        added: dict[str, str]
        if instructions:  # The script's name is there for `ps`.
            argv, added = [*self.entry_command(command.find_python(), command.setting), *command.argv], {}
        else:
            argv, added = self._command(command)
        if hook:
            argv, added = shell.after_hook(hook, argv, added, program.secrets, keep_channel=bool(instructions)), {}
        env = {**program.env, **added, **variables}
        sources = Sources()
        if program.persistent:  # Before it starts, so that no change can slip in between.
            sources.add_folder(program.cwd)
            sources.files.add([argv[0]])
        channel = bool(instructions or hook)
        process = self.spawn(argv, env, command.setting, program.stdin, channel=channel, awaits_runs=program.persistent)
        process.sources = sources
        if instructions:
            self.send(process, instructions)
        return process

    def send(self, process: Process, data: bytes) -> None:
        if process.channel:
            self._loop.send(process.channel, data)

    def _read_channel(self, process: Process, _fd: int = 0) -> None:
        if channel := process.channel:
            is_open = channel.pull()
            for record in channel.records():
                process.before_event()
                kind, _, text = bytes(record).partition(b"=")
                self._on_record(process, os.fsdecode(kind), text)
            if not is_open:
                self.close_channel(process)

    def _on_record(self, process: Process, kind: str, text: bytes) -> None:
        if kind in RECORD_KINDS:  # These count whether or not a run is using the process.
            process.sources.update(kind, os.fsdecode(text), process.born_ns)
        elif kind == Record.PLAN_FAULT:
            process.on_plan_fault(os.fsdecode(text))
        elif kind in (Record.STEP, Record.VARIABLE, Record.NOT_AHEAD, Record.PACKAGE_LEFT):
            if process.plan_records is not None and len(process.plan_records) < _MAX_PLAN_RECORDS:
                process.plan_records.append((kind, os.fsdecode(text[:1000])))
        else:
            process.is_exiting |= kind == Record.EXITING
            process.on_record(kind, text)

    def close_channel(self, process: Process) -> None:
        """A process that is waiting for a run exits when its channel closes."""
        process.close_far_end()
        if process.channel:
            self._loop.forget(process.channel.fd)
            process.channel.socket.close()
            process.channel = None

    def _read(self, process: Process, fd: int) -> bool:
        try:
            data = os.read(fd, _READ_BYTES)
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
        """Read what is in its pipes now, without waiting for a child that keeps writing to them."""
        for fd in list(process.pipes):
            for _ in range(_MAX_DRAIN_READS):
                if fd not in process.pipes or not self._read(process, fd):
                    break

    def reap(self, meter_of: Callable[[int], Meter | None]) -> None:
        """This includes the runs' orphans, since the launcher is their subreaper. `meter_of` says whose each is."""
        with suppress(ChildProcessError):
            while pid := _next_to_reap():
                owner = meter_of(pid) if pid > 0 and pid not in self.living else None
                pid, status, usage = os.wait4(pid, os.WNOHANG | os.WUNTRACED)
                if not pid:
                    return
                totals = Totals(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * MAX_RSS_UNIT, usage.ru_minflt)
                if os.WIFSTOPPED(status):
                    self.stopped(pid)
                elif owner:
                    owner.note_orphan(totals)
                else:
                    self.exited(pid, os.waitstatus_to_exitcode(status), totals)

    def stopped(self, pid: int) -> None:
        if process := self.living.get(pid):
            process.before_event()
            process.on_stop()

    def exited(self, pid: int, code: int, totals: Totals | None) -> None:
        if process := self.living.pop(pid, None):
            process.before_event()
            process.close_far_end()
            for _ in range(_MAX_DRAIN_READS):  # Bounded, since a child of the process may keep writing.
                self._read_channel(process)
            self.close_channel(process)
            self.drain(process)
            process.code, process.meter.totals = code, totals
            process.on_exit()


def _next_to_reap() -> int:
    """A child that has exited or stopped, while its session can still be read. 0: none. -1: any, on other systems."""
    if sys.platform != "linux":
        return -1
    found = os.waitid(os.P_ALL, 0, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
    return found.si_pid if found else 0
