"""The forkserver process: it loads what its children share, checks that it is safe to fork, and forks on request."""

from __future__ import annotations

import _io
import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import fcntl
import gc
import os
import select
import stat
import sys
import time

from . import hooks, imports
from .channel import CHANNEL, Channel, Record
from .generators import Generators
from .held_imports import HeldImports
from .inputs import InputRecorder, has_children, report_search_path
from .unnamed import unnamed_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .channel import Instructions
    from .native import Native

_CHILD_FDS = (0, 1, 2, CHANNEL)


class InheritedState:
    """What a child needs to know about its forkserver, to behave as if it had done the loading itself."""

    def __init__(self, native: Native) -> None:
        self.native = native
        self.output: list[tuple[int, bytes]] = []
        self.files: list[Any] = []
        self.finalizers: list[Any] = []
        self.last_module = ""
        self.exit_not_before = 0.0
        self.generators: Generators | None = None
        self.held: HeldImports | None = None

    def refresh(self) -> None:
        """In a new child: replace the random state and ids that must differ from process to process."""
        modules = sys.modules
        if self.generators:
            self.generators.reseed()
        if "threading" in modules:
            modules["threading"].main_thread()._set_native_id()
        if "multiprocessing.process" in modules:
            modules["multiprocessing.process"].current_process().authkey = os.urandom(32)
        if "numpy.random" in modules:
            generator = modules["numpy.random"].mtrand._rand._bit_generator
            if generator._seed_seq is not None:  # None after a fixed seed.
                modules["numpy.random"].seed()

    def begin(self, report: str, exit_not_before: float) -> None:
        """In the child, as its run starts."""
        self.exit_not_before = exit_not_before
        self.native.set_marker(report)
        if logging := sys.modules.get("logging"):
            vars(logging)["_startTime"] = time.time_ns() if sys.version_info >= (3, 13) else time.time()
        for stream, data in self.output:
            while data:
                data = data[os.write(stream, data) :]


def serve(channel: Channel, instructions: Instructions, native: Native | None) -> InheritedState:
    """Returns only in a child, whose descriptors are then its own."""
    if not native:
        channel.send(Record.ERROR, "this Python has no ctypes, or /proc is missing")
        os._exit(0)
    # The title has no path in it, since a script's own `pgrep -f` might take that for another copy of the script.
    native.set_title(["(scriptrunner's forkserver)", *instructions.imports, *instructions.held_imports])
    native.reserve_marker()
    inherited = InheritedState(native)
    _warm_up(channel, instructions, inherited)
    channel.send(Record.READY, "")
    if not _fork_on_request(channel, native):
        _shut_down(inherited.finalizers)
    inherited.refresh()
    return inherited


def _warm_up(channel: Channel, instructions: Instructions, inherited: InheritedState) -> None:
    """Its variables are freed before any fork. A child that freed them would have to copy their memory pages."""
    before, fds, pid = set(sys.modules), _descriptors(), os.getpid()
    what = instructions.preload_py or "importing " + ", ".join(
        [*instructions.preload, *instructions.imports, *instructions.held_imports]
    )
    try:
        _load(channel, instructions, inherited)
        refusal = _find_hazard(fds)
        if inherited.generators and inherited.generators.has_varying_seed:
            refusal = "seeds a random generator from the clock or the process id"
    except BaseException as error:
        refusal = f"raised {type(error).__name__}"  # Not its text, which may hold a secret. Each run shows that.
    if os.getpid() != pid:
        os._exit(0)
    report_search_path(channel)
    project, installed = imports.loaded_files(set(sys.modules) - before)
    channel.send(Record.PROJECT_FILE, *project)
    if refusal:
        channel.send(Record.ERROR, f"{what} {refusal}, so it is done afresh for each run")
        _shut_down(_disown_finalizers())
    channel.send(Record.INSTALLED_FILE, *installed)
    if not (instructions.preload_py or instructions.preload):  # They might send warnings elsewhere.
        for path in (instructions.bootstrap_py, instructions.script):
            imports.compile_ahead(path)
    inherited.finalizers = _disown_finalizers()
    gc.collect()
    kinds = _io.TextIOWrapper, _io.BufferedWriter
    inherited.files = [item for item in gc.get_objects() if type(item) in kinds and _flushes(item)]
    inherited.native.fflush(None)
    sys.modules.pop("__mp_main__", None)
    del sys.modules["__main__"]  # Each child makes its own, which is not frozen.
    inherited.last_module = next(reversed(sys.modules))
    gc.freeze()


def _load(channel: Channel, instructions: Instructions, inherited: InheritedState) -> None:
    """Whatever the loading prints is saved, and each run prints it, as a cold run would."""
    copies = {stream: (os.dup(stream), unnamed_file(b"")) for stream in (1, 2)}
    for stream, (_, memory) in copies.items():
        os.dup2(memory, stream)
    custom = instructions.preload_py or instructions.preload
    try:
        if custom:
            _preload(channel, instructions, inherited)
        sought = imports.import_ahead(instructions.imports)
        if instructions.held_imports:
            inherited.held = HeldImports(instructions.held_imports)
            sought |= inherited.held.sought
        if sought and not custom:
            channel.send(Record.IMPORT_NAME, *sought)
            # Scripts may write to the user's folders on sys.path, so only the sought modules are watched there.
            standard = os.path.dirname(os.__file__)
            folders = [path for path in sys.path if not (path.endswith("-packages") or path.startswith(standard))]
            channel.send(Record.MODULE_SEARCH, *(f"{','.join(sought)} {path}" for path in folders))
        for file in (sys.stdout, sys.stderr):
            file.flush()
        inherited.native.fflush(None)
    finally:
        for stream, (original, memory) in copies.items():
            if not os.path.sameopenfile(stream, memory):
                raise RedirectedOutput
            if data := os.pread(memory, min(os.fstat(memory).st_size, 1_000_000), 0):
                inherited.output.append((stream, data))
            os.dup2(original, stream)
            os.close(original)
            os.close(memory)


class RedirectedOutput(Exception):
    """The preloading moved stdout or stderr, which a child gets anew."""


def _preload(channel: Channel, instructions: Instructions, inherited: InheritedState) -> None:
    inherited.generators = generators = Generators()
    inputs = InputRecorder(channel)
    try:
        with generators:
            hooks.preload(instructions)
    finally:
        inputs.stop(follow_writes=False)
    generators.find_numpy()


def _descriptors() -> set[int]:
    return {int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")}


def _find_hazard(given: set[int]) -> str:
    """Why the process is not safe to fork; empty if it is."""
    gc.collect()
    if _thread._count():
        return "leaves a thread running"
    for fd in _descriptors() - given:
        mode, flags = os.fstat(fd).st_mode, fcntl.fcntl(fd, fcntl.F_GETFL)
        is_log = stat.S_ISREG(mode) and flags & os.O_APPEND and flags & os.O_ACCMODE == os.O_WRONLY
        if not is_log and not stat.S_ISCHR(mode):  # Anything else has a position or a peer that runs would share.
            return f"leaves {'a socket' if stat.S_ISSOCK(mode) else os.readlink(f'/proc/self/fd/{fd}')} open"
    if has_children():
        return "leaves a process running"
    if any(_signal.getitimer(which)[0] for which in (_signal.ITIMER_REAL, _signal.ITIMER_VIRTUAL, _signal.ITIMER_PROF)):
        return "leaves a timer set"
    if "gevent.monkey" in sys.modules or "eventlet" in sys.modules:
        return "loads a library that patches os.fork"
    if len(os.listdir("/proc/self/task")) > 1:  # OpenBLAS, for one, ends its threads for a fork.
        if not (pid := os.fork()):
            os._exit(0)
        os.waitpid(pid, 0)
        for _ in range(50):  # A thread that has been joined stays in the list for a moment.
            if len(os.listdir("/proc/self/task")) == 1:
                return ""
            time.sleep(0.002)
        return "leaves a thread running"
    return ""


def _flushes(file: Any) -> bool:
    try:
        file.flush()
    except (OSError, ValueError):
        return False
    return file.fileno() > 2 if hasattr(file, "name") else False


def _disown_finalizers() -> list[Any]:
    """A TemporaryDirectory that was preloaded must outlive the first run."""
    registry = sys.modules["weakref"].finalize._registry if "weakref" in sys.modules else ()
    finalizers = [finalizer for finalizer in registry if finalizer.atexit]
    for finalizer in finalizers:
        finalizer.atexit = False
    return finalizers


def _shut_down(finalizers: list[Any]) -> None:
    try:
        for finalizer in reversed(finalizers):
            finalizer()
    finally:
        os.killpg(0, _signal.SIGKILL)  # Ends this process, and any that the preloading started.


def _fork_on_request(channel: Channel, native: Native) -> bool:
    """True in a child; False in the forkserver, once the launcher has closed the channel."""
    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, CHANNEL)
    socket.setblocking(True)  # The preloading may have set a default timeout.
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    handler = _signal.signal(_signal.SIGCHLD, lambda *_: None)
    _signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    poller = select.poll()
    for fd in (CHANNEL, reader):
        poller.register(fd, select.POLLIN)
    room = _socket.CMSG_SPACE(4 * len(_CHILD_FDS))
    while True:
        ready = dict(poller.poll())
        if reader in ready:
            os.read(reader, 4096)
            _report_exits(channel, native)
        if CHANNEL not in ready:
            continue
        try:
            request, extras, _, _ = socket.recvmsg(1, room)
        except OSError:
            return False
        if not request:
            return False
        fds = memoryview(extras[0][2]).cast("i").tolist() if extras else []
        try:
            pid = os.fork() if len(fds) == len(_CHILD_FDS) else -1
        except OSError:
            pid = -1
        if pid == 0:
            os.setsid()
            socket.detach()
            _signal.set_wakeup_fd(-1)
            _signal.signal(_signal.SIGCHLD, handler)
            for fd, target in zip(fds, _CHILD_FDS):
                os.dup2(fd, target, target != CHANNEL)
            fds += (reader, writer)
        for fd in fds:
            os.close(fd)
        if pid == 0:
            return True
        channel.send(Record.FORKED, str(max(pid, 0)))


def _report_exits(channel: Channel, native: Native) -> None:
    try:
        # Report first, then reap: if we are killed in between, the launcher inherits the child and its status.
        while found := os.waitid(os.P_ALL, 0, os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT):
            if found.si_code == os.CLD_STOPPED:
                channel.send(Record.STOPPED, str(found.si_pid))
                os.waitid(os.P_PID, found.si_pid, os.WSTOPPED | os.WNOHANG)
                continue
            code = found.si_status if found.si_code == os.CLD_EXITED else -found.si_status
            channel.send(Record.EXITED, f"{found.si_pid} {code}")
            channel.send(Record.REAPED, "{} {} {}".format(*native.reap(found.si_pid)))
    except OSError:
        pass
