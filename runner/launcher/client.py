"""The engine's end of a launcher."""

from __future__ import annotations

import fcntl
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from runner.launcher import wire
from runner.launcher.journal import WINDOW, segment_path
from runner.launcher.process.files import PACKAGE, remove_folder
from runner.launcher.process.kill_tree import HAS_PROC
from runner.launcher.protocol import Ended, Event, Output, Program, Reported, Returned, Start, Started
from runner.launcher.recovery import Recovery, boot_id
from runner.launcher.snapshot import snapshot
from runner.launcher.wire import Wire

_EVENTS: tuple[Callable[..., Event], ...] = (Started, Output, Reported, Ended, Returned)
_MAIN = "import sys;sys.path.append(sys.argv[1]);from runner.launcher.server import main;main(*sys.argv[2:])"
_children: list[subprocess.Popen[bytes]] = []  # Kept until they are reaped.


class LauncherClient:
    def __init__(self, folder: str, hold: int, boot: str, fd: int | None) -> None:
        self.id = os.path.basename(folder)
        self.done = False
        self.faults = ""  # Once it is dead: the internal error that it died of, if it did.
        self._folder = folder
        self._hold: int | None = hold
        self._boot = boot
        self._wire = None if fd is None else Wire(fd)
        self._child: subprocess.Popen[bytes] | None = None
        self._code = ""  # The snapshot of this package that the launcher runs.
        self._recovery: Recovery | None = None
        self._requests: list[tuple[Any, ...]] = []
        self._programs: dict[str, Program] = {}
        self._open: set[int] = set()  # Runs that are still owed their last event.
        self._received = self._acknowledged = 0
        self._replayed = 0  # Roughly the bytes that came from the remains since the last acknowledgement.

    @classmethod
    def start(cls, folder: str) -> LauncherClient:
        """A new launcher. Raises OSError if the machine cannot start one now."""
        _reap()
        folder, id = os.path.abspath(folder), os.urandom(5).hex()
        os.makedirs(folder, 0o700, exist_ok=True)
        code = snapshot(folder)
        draft, home = f"{folder}/.new-{id}", f"{folder}/{id}"  # Nobody adopts it before it is locked.
        with ExitStack() as undo, ExitStack() as lent:
            os.mkdir(draft, 0o700)
            undo.callback(lambda: remove_folder(home if os.path.isdir(home) else draft))
            undo.callback(os.close, hold := _lock(f"{draft}/held"))
            lent.callback(os.close, alive := _lock(f"{draft}/alive"))
            with open(f"{draft}/about", "w") as about, open(segment_path(draft, 1), "w"):
                about.write(f"{wire.VERSION} {boot_id()}")
            os.symlink(code, f"{draft}/lib")
            listener = lent.enter_context(socket.socket(socket.AF_UNIX))
            with _short_path(draft) as short:
                listener.bind(f"{short}/socket")
            listener.listen()
            ours, theirs = map(lent.enter_context, socket.socketpair())
            os.rename(draft, home)
            fds = (theirs.fileno(), listener.fileno(), alive)
            child = subprocess.Popen(
                [sys.executable, "-I", "-S", "-Wignore", "-c", _MAIN, code, home, *map(str, fds)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=lent.enter_context(open(f"{home}/faults", "wb")),
                pass_fds=fds,
                cwd="/",
                start_new_session=True,
            )
            undo.pop_all()
            _children.append(child)
            link = cls(home, hold, boot_id(), ours.detach())
            link._child, link._code = child, code
            return link

    @classmethod
    def adopt(cls, folder: str) -> list[LauncherClient]:
        """Each launcher in the folder that no living engine holds, be it alive or only its files."""
        _reap()
        links = []
        folder = os.path.abspath(folder)
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):
                with suppress(OSError):  # It is held, on its way out, or out of reach for now.
                    if (
                        name.startswith((".new-", ".gone-"))
                        and time.time() - os.stat(f"{folder}/{name}").st_mtime > 3600
                    ):
                        remove_folder(f"{folder}/{name}")
                    elif not name.startswith(".") and (link := cls._adopt(f"{folder}/{name}")):
                        links.append(link)
        return links

    @classmethod
    def _adopt(cls, home: str) -> LauncherClient | None:
        with ExitStack() as undo:
            undo.callback(os.close, hold := _lock(f"{home}/held"))
            with open(f"{home}/about", errors="replace") as about:
                version, _, boot = about.read().partition(" ")
            if boot and version != wire.VERSION:  # A power cut may have left it empty.
                return None
            fd = None
            if _is_alive(home):
                with socket.socket(socket.AF_UNIX) as connection, _short_path(home) as short:
                    connection.setblocking(False)
                    connection.connect(f"{short}/socket")
                    fd = connection.detach()
            undo.pop_all()
            return cls(home, hold, boot, fd)

    def expect(self, runs: Iterable[int]) -> None:
        """Each of these runs gets its last event, whether or not the launcher has heard of it."""
        listed = list(runs)
        self._open.update(listed)
        self._requests.append((wire.EXPECT, listed))
        self.done = self.done and not listed

    def fileno(self) -> int | None:
        return self._wire.fd if self._wire else None

    def launch(self, starts: Sequence[Start]) -> None:
        for run, program, *rest in starts:
            self._open.add(run)
            self._requests.append((wire.LAUNCH, run, self._define(program), *rest))
            self.done = False

    def prepare(self, programs: Sequence[Program], at: int) -> None:
        """A hint that each will start once at that time."""
        self._requests.append((wire.PREPARE, [self._define(program) for program in programs], at))

    def _define(self, program: Program) -> str:
        known = self._programs.get(program.task)
        if known is not program:
            self._programs[program.task] = program
            if known != program:
                if program.script.startswith(f"{PACKAGE}/"):  # One of ours, such as the script behind `call`.
                    program = program._replace(script=f"{self._code}/runner{program.script[len(PACKAGE) :]}")
                self._requests.append((wire.DEFINE, *program._replace(hooks=tuple(program.hooks))))  # type: ignore[arg-type]
        return program.task

    def stop(self, run: int, reason: str) -> None:
        self._requests.append((wire.STOP, run, reason))

    def retire(self, task: str) -> None:
        if self._programs.pop(task, None):
            self._requests.append((wire.RETIRE, task))

    def acknowledge(self) -> None:
        """All that `receive` has returned is committed."""
        self._replayed = 0
        if self._acknowledged < self._received:
            self._acknowledged = self._received
            self._requests.append((wire.ACKNOWLEDGE, self._received))

    def flush(self) -> None:
        requests, self._requests = self._requests, []
        if self._wire:
            if requests:
                self._wire.outgoing += wire.frame(requests)
            # The launcher never blocks, so it makes room soon. If it is frozen, the rest goes with the next flush.
            while self._wire.outgoing and not self._wire.push() and _wait(self._wire.fd, select.POLLOUT, 1):
                pass

    def receive(self) -> list[Event]:
        found: list[tuple[Any, ...]] = []
        if connection := self._wire:
            size, is_open = -1, True
            while is_open and size < (size := len(connection.incoming)):
                is_open = connection.pull()
            for self._received, events in connection.frames():
                found += events
            if not is_open:
                connection.socket.close()
                self._wire = None
        self._open.difference_update([event[1] for event in found if event[0] >= wire.ENDED])
        if not self._wire and not self.done and self._hold is not None:
            with suppress(OSError):  # We are out of descriptors, say. The next call goes on from here.
                self._salvage(found)
        return [_EVENTS[event[0]](*event[1:]) for event in found]

    def _salvage(self, found: list[tuple[Any, ...]]) -> None:
        if self._replayed > WINDOW:
            return
        if not self._recovery:
            # A dying process closes its descriptors one by one, and the lock may be the last.
            if _is_alive(self._folder) and (time.sleep(0.005) or _is_alive(self._folder)):  # type: ignore[func-returns-value]
                return
            self._recovery = Recovery(self._folder, self._boot, self._received)
            self.faults = self._recovery.crash
        for events in self._recovery.replay():
            self._take(events, found)
            if self._replayed > WINDOW:
                return
        self._take(self._recovery.account_for(self._open), found)
        self.done = not self._open

    def _take(self, events: list[tuple[Any, ...]], found: list[tuple[Any, ...]]) -> None:
        found += events
        self._open.difference_update([event[1] for event in events if event[0] >= wire.ENDED])
        self._replayed += sum(100 + (len(event[4]) if event[0] == wire.OUTPUT else 0) for event in events)

    def close(self) -> None:
        """Let go. The launcher sees its runs to their end, and keeps what is not acknowledged for the next engine."""
        if self._hold is None:
            return
        if connection := self._wire:
            self._requests = [request for request in self._requests if request[0] != wire.PREPARE]
            self._requests.append((wire.CLOSE,))
            self.flush()
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_WR)
            # It hangs up at once if it stays, and otherwise as it exits. Then whoever looks next finds nothing of it.
            deadline = time.monotonic() + 1
            while not self._open and connection.pull() and (left := deadline - time.monotonic()) > 0:
                _wait(connection.fd, select.POLLIN, left)
            connection.socket.close()
            self._wire = None
        elif self._recovery and not self._replayed and self._acknowledged == self._received:
            if self.done:
                remove_folder(self._folder)
            else:
                self._recovery.settle()
        os.close(self._hold)
        self._hold = None
        if self._child and not self._open:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(0.1)
        _reap()


def _reap() -> None:
    _children[:] = [child for child in _children if child.poll() is None]


def _wait(fd: int, event: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(fd, event)
    return bool(poller.poll(seconds * 1000))


def _lock(path: str) -> int:
    fd = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise
    return fd


def _is_alive(home: str) -> bool:
    try:
        os.close(_lock(f"{home}/alive"))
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
        with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
            os.symlink(folder, f"{temporary}/l")
            yield f"{temporary}/l"
