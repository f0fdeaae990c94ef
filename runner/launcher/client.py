"""The engine's connection to a launcher, which it has started itself or adopted from an earlier engine."""

from __future__ import annotations

import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from typing import TYPE_CHECKING

from runner.launcher import codec
from runner.launcher.journal import MAX_IN_FLIGHT_BYTES, segment_path
from runner.launcher.process.files import PACKAGE, lock, remove_folder
from runner.launcher.process.kill_tree import HAS_PROC, boot_id
from runner.launcher.protocol import FINAL_EVENTS, LauncherEvent, Output, Program, Start
from runner.launcher.snapshot import snapshot
from runner.launcher.wire import Wire, wait_for

if TYPE_CHECKING:
    from runner.launcher.recovery import Recovery, UnknownLauncher

_MAIN = (
    "import gc,sys;gc.disable();sys.path.append(sys.argv[1]);"
    "from runner.launcher.server import main;main(*sys.argv[2:])"
)
_ABANDONED_AFTER_S = 3600  # A half-made or half-removed folder of this age is deleted.
_children: list[subprocess.Popen[bytes]] = []  # Kept until they are reaped.


class LauncherClient:
    """Requests are queued until `flush`. Once the launcher is dead, `receive` reads its journal instead."""

    def __init__(self, folder: str, held: int, boot: str, fd: int | None, request_kinds: int) -> None:
        self.id = os.path.basename(folder)
        self.done = False  # The launcher is dead, and `receive` has returned all its events.
        self.faults = ""  # Once it is dead: the internal error that it died of, if it did.
        self._folder = folder
        self._lock: int | None = held  # Keeps other engines from adopting the launcher.
        self._boot = boot
        self._request_kinds = request_kinds
        self._wire = None if fd is None else Wire(fd)
        self._child: subprocess.Popen[bytes] | None = None
        self._code = ""  # The snapshot of this package that the launcher runs.
        self._recovery: Recovery | None = None
        self._unknown: UnknownLauncher | None = None
        self._requests: list[codec.Request] = []
        self._programs: dict[str, Program] = {}
        self._open: set[int] = set()  # Runs whose final event has not arrived.
        self._received = self._acknowledged = 0  # Frame numbers.
        self._replayed = 0  # Roughly the bytes read from the journal since the last acknowledgement.

    @staticmethod
    def pin_code(folder: str) -> None:
        """Copy the launcher's code now, before an upgrade can change it. If that fails, `start` tries again."""
        with suppress(OSError):
            snapshot(folder)

    @classmethod
    def start(cls, folder: str, stdin: int | None = None) -> LauncherClient:
        """A new launcher, whose runs read `stdin`. Raises OSError if the machine cannot start one now."""
        _reap()
        folder, id = os.path.abspath(folder), os.urandom(5).hex()
        os.makedirs(folder, 0o700, exist_ok=True)
        code = snapshot(folder)
        partial, home = f"{folder}/.new-{id}", f"{folder}/{id}"  # Nobody adopts it before it is locked.
        with ExitStack() as undo, ExitStack() as temporary:
            os.mkdir(partial, 0o700)
            undo.callback(lambda: remove_folder(home if os.path.isdir(home) else partial))
            undo.callback(os.close, held := lock(f"{partial}/held"))
            temporary.callback(os.close, alive := lock(f"{partial}/alive"))
            with open(f"{partial}/about", "w") as about, open(segment_path(partial, 1), "w"):
                about.write(f"{codec.VERSION} {boot_id()} {codec.REQUEST_KINDS}")
            os.symlink(code, f"{partial}/lib")
            listener = temporary.enter_context(socket.socket(socket.AF_UNIX))
            with _short_path(partial) as short:
                listener.bind(f"{short}/socket")
            listener.listen()
            ours, theirs = map(temporary.enter_context, socket.socketpair())
            os.rename(partial, home)
            fds = (theirs.fileno(), listener.fileno(), alive)
            child = subprocess.Popen(
                [sys.executable, "-I", "-S", "-Wignore", "-c", _MAIN, code, home, *map(str, fds)],
                stdin=subprocess.DEVNULL if stdin is None else stdin,
                stdout=subprocess.DEVNULL,
                stderr=temporary.enter_context(open(f"{home}/faults", "wb")),
                pass_fds=fds,
                cwd="/",
                start_new_session=True,
            )
            undo.pop_all()
            _children.append(child)
            client = cls(home, held, boot_id(), ours.detach(), codec.REQUEST_KINDS)
            client._child, client._code = child, code
            return client

    @classmethod
    def adopt(cls, folder: str) -> list[LauncherClient]:
        """Every launcher in the folder, living or dead, that no other engine is using."""
        _reap()
        clients = []
        folder = os.path.abspath(folder)
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):
                home = f"{folder}/{name}"
                with suppress(OSError):  # It is in use, is being removed, or cannot be reached for now.
                    if name.startswith((".new-", ".gone-")):
                        if time.time() - os.stat(home).st_mtime > _ABANDONED_AFTER_S:
                            remove_folder(home)
                    elif not name.startswith(".") and (client := cls._adopt(home)):
                        clients.append(client)
        return clients

    @classmethod
    def _adopt(cls, home: str) -> LauncherClient | None:
        with ExitStack() as undo:
            undo.callback(os.close, held := lock(f"{home}/held"))
            with open(f"{home}/about", "a+", errors="replace") as about:  # A power cut may leave it empty or missing.
                about.seek(0)
                version, boot, kinds, *_ = *about.read().strip("\0").split(" "), "", ""
            fd = unknown = None
            if version not in ("", codec.VERSION):
                from runner.launcher.recovery import UnknownLauncher

                unknown = UnknownLauncher(home, version)
            elif _is_alive(home):
                with socket.socket(socket.AF_UNIX) as connection, _short_path(home) as short:
                    connection.setblocking(False)
                    connection.connect(f"{short}/socket")
                    fd = connection.detach()
            undo.pop_all()
            client = cls(home, held, boot, fd, int(kinds) if kinds.isdecimal() else codec.BASIC_REQUEST_KINDS)
            client._unknown = unknown
            return client

    def expect(self, runs: Iterable[int]) -> None:
        """Each of these runs gets a final event, whether or not the launcher has heard of it."""
        listed = list(runs)
        self._open.update(listed)
        self._requests.append(codec.Expect(listed))
        self.done = self.done and not listed

    def fileno(self) -> int | None:
        return self._wire.fd if self._wire else None

    def launch(self, starts: Sequence[Start]) -> None:
        for _, group in groupby(starts, lambda start: id(start.program)):
            request = codec.Launch(list(group))
            self._open.update([start.run for start in request.starts])
            self._define(request.starts[0].program)
            self._requests.append(request)
            self.done = False

    def prepare(self, programs: Sequence[Program], at: int | None) -> None:
        """A hint that each will start once at that time. None: it may start at any time, as a posted job does."""
        self._requests.append(codec.Prepare([self._define(program) for program in programs], at))

    def _define(self, program: Program) -> str:
        """Send the program, unless the launcher has it. Returns the name by which requests refer to it."""
        known = self._programs.get(program.task)
        if known is not program:
            self._programs[program.task] = program
            if known != program:
                if program.script.startswith(f"{PACKAGE}/"):  # One of ours, such as the script behind `call`.
                    program = program._replace(script=f"{self._code}/runner{program.script[len(PACKAGE) :]}")
                self._requests.append(program)
        return program.task

    def stop(self, run: int, reason: str) -> None:
        self._requests.append(codec.Stop(run, reason))

    def recall(self, task: str) -> None:
        """Have each run of the task returned that follows another and has not started."""
        self._request_if_known(codec.Recall(task))

    def set_deadlines(self, deadlines: dict[int, float]) -> None:
        """Replace the `Start.deadline` of these runs."""
        self._request_if_known(codec.SetDeadlines(dict(deadlines)))

    def _request_if_known(self, request: codec.Request) -> None:
        """An adopted launcher may be older than this kind of request."""
        if codec.is_known(request, self._request_kinds):
            self._requests.append(request)

    def retire(self, task: str, with_interpreter: bool = False) -> None:
        """End the task's idle processes, and if asked the warm interpreter, which other tasks may share."""
        if self._programs.pop(task, None) or with_interpreter:
            self._requests.append(codec.Retire(task, with_interpreter))

    def acknowledge(self) -> None:
        """All that `receive` has returned is committed."""
        self._replayed = 0
        if self._acknowledged < self._received:
            self._acknowledged = self._received
            self._requests.append(codec.Acknowledge(self._received))

    def flush(self) -> None:
        requests, self._requests = self._requests, []
        if self._wire:
            if requests:
                self._wire.outgoing += codec.encode_requests(requests)
            # The launcher never blocks, so it makes room soon. If it is frozen, the rest goes with the next flush.
            while self._wire.outgoing and not self._wire.push() and wait_for(self._wire.fd, select.POLLOUT, 1):
                pass

    def receive(self) -> list[LauncherEvent]:
        events: list[LauncherEvent] = []
        if connection := self._wire:
            size, is_open = -1, True
            while is_open and len(connection.incoming) > size:
                size, is_open = len(connection.incoming), connection.pull()
            for encoded in connection.frames():
                self._received, new = codec.decode_events(*encoded)
                self._collect(new, events)
            if not is_open:
                connection.socket.close()
                self._wire = None
        if not self._wire and not self.done and self._lock is not None and self._replayed <= MAX_IN_FLIGHT_BYTES:
            with suppress(OSError):  # Out of descriptors, for example. The next call goes on from here.
                self._recover(events)
        return events

    def _recover(self, events: list[LauncherEvent]) -> None:
        if self._unknown:
            if not _is_alive(self._folder) or self._unknown.is_idle():
                self._collect(self._unknown.end_runs(self._open), events)
                self.done = not self._open
            return
        if not self._recovery:
            from runner.launcher.recovery import Recovery  # It loads most of the launcher, and is seldom needed.

            if _is_alive(self._folder):
                time.sleep(0.005)  # A dying process closes its descriptors one by one, and the lock may be the last.
                if _is_alive(self._folder):
                    return
            self._recovery = Recovery(self._folder, self._boot, self._received)
            self.faults = self._recovery.crash
        for new in self._recovery.replay():
            self._collect(new, events)
            if self._replayed > MAX_IN_FLIGHT_BYTES:
                return
        self._collect(self._recovery.end_runs(self._open), events)
        self.done = not self._open

    def _collect(self, new: list[LauncherEvent], events: list[LauncherEvent]) -> None:
        events += new
        self._open.difference_update([event.run for event in new if isinstance(event, FINAL_EVENTS)])
        if self._recovery or self._unknown:
            self._replayed += sum(100 + (len(event.data) if isinstance(event, Output) else 0) for event in new)

    def close(self) -> None:
        """Disconnect. Runs go on to their end, and unacknowledged events are kept for the next engine."""
        if self._lock is None:
            return
        if connection := self._wire:
            self._requests = [request for request in self._requests if not isinstance(request, codec.Prepare)]
            self._requests.append(codec.Close())
            self.flush()
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_WR)
            # Wait for it to disconnect. An idle launcher does so only as it exits, after removing its folder.
            deadline = time.monotonic() + 1
            while not self._open and connection.pull() and (left := deadline - time.monotonic()) > 0:
                wait_for(connection.fd, select.POLLIN, left)
            connection.socket.close()
            self._wire = None
        elif not self._replayed and self._acknowledged == self._received:
            if self.done:
                remove_folder(self._folder)
            elif self._recovery:
                self._recovery.acknowledge()
        os.close(self._lock)
        self._lock = None
        if self._child and not self._open:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(0.1)
        _reap()


def _reap() -> None:
    _children[:] = [child for child in _children if child.poll() is None]


def _is_alive(home: str) -> bool:
    try:
        os.close(lock(f"{home}/alive"))
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@contextmanager
def _short_path(folder: str) -> Iterator[str]:
    """Another name for the folder, short enough for a socket's address."""
    if HAS_PROC:
        fd = os.open(folder, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{fd}"
        finally:
            os.close(fd)
    else:
        import tempfile

        with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
            os.symlink(folder, f"{temporary}/l")
            yield f"{temporary}/l"
