"""Scans scripts for their first imports in a short-lived fork, so that no script can stall or crash the launcher."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from collections.abc import Callable, Hashable
from typing import NoReturn

from runner.launcher.event_loop import EventLoop
from runner.launcher.forkserver.preload_policy import Scan, scan
from runner.launcher.process.command import Command
from runner.launcher.process.sources import Signatures
from runner.launcher.wire import Wire, frame, socket_pair

SCAN_TIMEOUT_S = 2
_NO_IMPORTS = Scan((), (), "", Signatures())


def _key(command: Command) -> Hashable:
    """What a scan depends on, besides the files' content."""
    program = command.program
    return program.script, program.hooks.bootstrap_py, command.is_python, command.folders, command.last_folders


class Scanner:
    def __init__(self, loop: EventLoop, on_done: Callable[[], None], on_shortage: Callable[[], None]) -> None:
        self._loop = loop
        self._on_done = on_done
        self._on_shortage = on_shortage
        self._scans: dict[Hashable, tuple[object, Scan]] = {}  # Each with the signatures of the command's files.
        self._is_running = False

    def get(self, command: Command) -> Scan | None:
        """None if it has not been scanned as its files are now."""
        signatures, found = self._scans.get(_key(command), (None, _NO_IMPORTS))
        return found if signatures == command.signatures and found.own_modules.is_current() else None

    def start(self, commands: list[Command]) -> None:
        """Scan them, unless a scan is under way. Either way `on_done` is called, and should ask again for the rest."""
        if self._is_running:
            return
        try:
            wire = _fork(commands)
        except OSError:
            self._on_shortage()
            self._on_done()
        else:
            self._is_running = True
            self._loop.watch(wire.fd, lambda _: self._on_readable(wire, commands))

    def _on_readable(self, wire: Wire, commands: list[Command]) -> None:
        if wire.pull():
            return
        self._loop.forget(wire.fd)
        wire.socket.close()
        self._is_running = False
        scans = [Scan._make([*fields, Signatures(own_modules)]) for fields, own_modules in wire.frames()]
        # If it crashed or timed out, that was on the next command, whose runs then make their imports themselves.
        for command, found in zip(commands, [*scans, _NO_IMPORTS]):
            self._scans[_key(command)] = command.signatures, found
        self._on_done()


def _fork(commands: list[Command]) -> Wire:
    ours, theirs = socket_pair()
    try:
        if os.fork() == 0:  # Processes.reap collects it.
            _scan_all(commands, theirs)
    except OSError:
        os.close(ours)
        raise
    finally:
        os.close(theirs)
    return Wire(ours)


def _scan_all(commands: list[Command], fd: int) -> NoReturn:
    try:
        _signal.set_wakeup_fd(-1)
        _signal.signal(_signal.SIGALRM, _signal.SIG_DFL)  # It ends the process even inside the parser.
        os.dup2(fd, 0)
        # It must not hold the launcher's locks and pipes, nor print the parser's warnings among the launcher's faults.
        os.closerange(1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        for command in commands:
            _signal.alarm(SCAN_TIMEOUT_S)
            *fields, own_modules = scan(command)
            _signal.alarm(0)
            os.write(0, frame((fields, dict(own_modules))))
    finally:
        os._exit(0)
