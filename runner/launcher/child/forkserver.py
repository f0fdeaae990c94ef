"""The forkserver process: it loads what its children share, checks that it is safe to fork, and forks on request."""

from __future__ import annotations

import _io
import _signal  # type: ignore[import-not-found]
import _socket
import gc
import os
import select
import sys
import time

from . import hooks, imports
from .ahead.learner import Learner
from .ahead.replay import PlanFault, Replay
from .channel import CHANNEL, Channel, Fault, Record
from .generators import Generators
from .hazards import captured_output, descriptors, find_hazard
from .inputs import InputRecorder, report_search_path
from .own_projects import find_own_files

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
        self.replay = Replay()
        self.files: list[Any] = []
        self.finalizers: list[Any] = []
        self.last_module = ""
        self.held_modules: frozenset[str] = frozenset()  # Its own too, though they enter sys.modules after the last.
        self.exit_not_before = 0.0
        self.generators: Generators | None = None

    def refresh(self) -> None:
        """In a new child: replace the random state and ids that must differ from process to process."""
        if self.generators:
            self.generators.reseed()
        if threading := self.replay.module("threading"):
            threading.main_thread()._set_native_id()
        if process := self.replay.module("multiprocessing.process"):
            process.current_process().authkey = os.urandom(32)
        numpy = self.replay.module("numpy.random")
        if numpy and numpy.mtrand._rand._bit_generator._seed_seq is not None:  # None after a fixed seed.
            numpy.seed()

    def import_ahead(self, channel: Channel, instructions: Instructions) -> None:
        """In a child that waits for its run: make the steps that the forkserver has not."""
        try:
            self.replay.make(instructions.steps, instructions.learned_at_ns)
        except PlanFault as fault:
            channel.send(Record.PLAN_FAULT, str(fault))
            os._exit(1)
        self.replay.touch()
        if self.replay.module("multiprocessing"):
            sys.modules["__mp_main__"] = sys.modules["__main__"]

    def begin(self, report: str, exit_not_before: float) -> None:
        """In the child, as its run starts."""
        self.exit_not_before = exit_not_before
        self.native.set_marker(report)
        if logging := self.replay.module("logging"):
            vars(logging)["_startTime"] = time.time_ns() if sys.version_info >= (3, 13) else time.time()
        for stream, data in self.replay.output:
            while data:
                data = data[os.write(stream, data) :]

    def watcher(self, instructions: Instructions, run_variables: set[str]) -> Learner | None:
        """Call it just before the task's first code."""
        self.replay.begin()
        if instructions.volatile_paths is None:
            return None
        try:
            return Learner(run_variables, instructions.volatile_paths)
        except OSError:  # There is a low limit on descriptors, say.
            return None


def serve(channel: Channel, instructions: Instructions, native: Native | None) -> InheritedState:
    """Returns only in a child, whose descriptors are then its own."""
    if not native:
        channel.send(Record.ERROR, "this Python has no ctypes, or /proc is missing")
        os._exit(0)
    # The title has no path in it, since a script's own `pgrep -f` might take that for another copy of the script.
    native.set_title(["(scriptrunner's forkserver)", *(step.partition(" ")[0] for step in instructions.steps)])
    native.reserve_marker()
    imports.own_installed_files.update(find_own_files())
    inherited = InheritedState(native)
    _warm_up(channel, instructions, inherited)
    channel.send(Record.READY, "")
    if not _fork_on_request(channel, native):
        _shut_down(inherited.finalizers)
    inherited.refresh()
    return inherited


def _warm_up(channel: Channel, instructions: Instructions, inherited: InheritedState) -> None:
    """Its variables are freed before any fork. A child that freed them would have to copy their memory pages."""
    before, fds, pid = set(sys.modules), descriptors(), os.getpid()
    is_custom = instructions.preload_py or instructions.preload
    what, fault = instructions.preload_py or f"importing {', '.join(instructions.preload)}", ""
    try:
        _load(channel, instructions, inherited)
        refusal = find_hazard(fds)
        if inherited.generators and inherited.generators.has_varying_seed:
            refusal = "seeds a random generator from the clock or the process id"
        if refusal and instructions.steps:  # Native code did it unseen, so we cannot tell in which step.
            fault = f"{Fault.NOT_SHAREABLE} 0"
    except PlanFault as error:
        refusal = fault = str(error)
    except BaseException as error:
        refusal = f"raised {type(error).__name__}"  # Not its text, which may hold a secret. Each run shows that.
    if os.getpid() != pid:
        os._exit(0)
    report_search_path(channel)
    project, installed = imports.loaded_files(inherited.replay.all_modules(before))
    channel.send(Record.PROJECT_FILE, *project)
    if refusal:
        if fault:
            channel.send(Record.PLAN_FAULT, fault)
        else:
            channel.send(Record.ERROR, f"{what} {refusal}, so it is done afresh for each run")
        _shut_down(inherited.finalizers)
    channel.send(Record.INSTALLED_FILE, *installed)
    if not is_custom:  # They might send warnings elsewhere.
        for path in (instructions.bootstrap_py, instructions.script):
            imports.compile_ahead(path)
    gc.collect()
    kinds = _io.TextIOWrapper, _io.BufferedWriter
    inherited.files = [item for item in gc.get_objects() if type(item) in kinds and _flushes(item)]
    inherited.native.fflush(None)
    sys.modules.pop("__mp_main__", None)
    del sys.modules["__main__"]  # Each child makes its own, which is not frozen.
    inherited.last_module, inherited.held_modules = next(reversed(sys.modules)), inherited.replay.hidden_names()
    gc.freeze()


def _load(channel: Channel, instructions: Instructions, inherited: InheritedState) -> None:
    """Whatever the loading prints is saved, and each run prints it, as a cold run would."""
    if instructions.preload_py or instructions.preload:
        with captured_output(inherited.replay.output):
            _preload(channel, instructions, inherited)
    inherited.replay.make(instructions.steps, instructions.learned_at_ns)


def _preload(channel: Channel, instructions: Instructions, inherited: InheritedState) -> None:
    inherited.generators = generators = Generators()
    inputs = InputRecorder(channel)
    try:
        with generators:
            hooks.preload(instructions)
    finally:
        inputs.stop(follow_writes=False)
        inherited.finalizers = _disown_finalizers()
    generators.find_numpy()


def _flushes(file: Any) -> bool:
    try:
        file.flush()
    except (OSError, ValueError):
        return False
    return file.fileno() > 2 if hasattr(file, "name") else False


def _disown_finalizers() -> list[Any]:
    """A TemporaryDirectory that was preloaded must outlive the first run."""
    registry = weakref.finalize._registry if (weakref := sys.modules.get("weakref")) else ()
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
