"""Scans scripts for their first imports in a short-lived fork, so that no script can stall or crash the launcher."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from collections.abc import Callable
from typing import NoReturn

from runner.launcher.event_loop import EventLoop
from runner.launcher.file_signature import Signatures
from runner.launcher.forkserver.preload_policy import Scan, scan
from runner.launcher.process.command import Command
from runner.launcher.wire import Wire, frame, socket_pair

SCAN_TIMEOUT_S = 2
_NO_IMPORTS = Scan((), (), "", Signatures())


class Scanner:
    def __init__(
        self, loop: EventLoop, on_scans: Callable[[dict[Command, Scan]], None], on_shortage: Callable[[], None]
    ) -> None:
        self._loop = loop
        self._on_scans = on_scans
        self._on_shortage = on_shortage
        self._waiting: list[Command] = []
        self._is_running = False

    def add(self, command: Command) -> None:
        self._waiting.append(command)

    def start(self) -> None:
        """Scan the commands that were added. A scan that fails finds no imports, so the run makes them itself."""
        if self._is_running or not self._waiting:
            return
        commands, self._waiting = self._waiting, []
        try:
            wire = _fork(commands)
        except OSError:
            self._on_shortage()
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
        scans.append(_NO_IMPORTS)  # For the command that it crashed or timed out on, if any.
        self._waiting += commands[len(scans) :]
        self._on_scans(dict(zip(commands, scans)))
        self.start()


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
