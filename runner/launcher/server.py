"""The launcher process: it serves one engine at a time, and exits when it has no engine, run or output left."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import gc
import os
import time
from contextlib import suppress
from typing import Any

from runner.launcher import wire
from runner.launcher.child.native import become_subreaper
from runner.launcher.event_loop import NEVER, EventLoop
from runner.launcher.process.files import remove_folder, remove_public
from runner.launcher.process.spawn import Spawner
from runner.launcher.protocol import Hooks, Program
from runner.launcher.run.execution import Run
from runner.launcher.supervisor import Supervisor
from runner.launcher.wire import Wire

_HOLD = 0.02  # How long a Started may wait for its Ended.
_HOLD_FRAMES = 24  # In a chain, so many outcomes travel together.


class Launcher:
    def __init__(self, folder: str, spawner: Spawner, engine: int, listener: int) -> None:
        self._folder = folder
        self._loop = EventLoop()
        self._supervisor = Supervisor(folder, spawner, self._loop)
        self._supervisor.pool.enabled = become_subreaper()
        self._journal = self._supervisor.journal
        self._listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, listener)
        self._listener.setblocking(False)
        self._programs: dict[str, Program] = {}
        self._closed = False
        self._send_at = NEVER
        self._engine: Wire | None = None
        self._old_engine: Wire | None = None  # It waits for our hang-up, to learn whether we have left.
        self._attach(engine)
        reader, writer = os.pipe()
        for fd in (reader, writer):
            os.set_blocking(fd, False)
        _signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        # Whoever stops the service signals the runs too, and somebody has to record how they ended.
        for number in (_signal.SIGCHLD, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGINT):
            _signal.signal(number, lambda *_: None)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        self._loop.watch(reader, self._on_signal)

    def _on_signal(self, fd: int) -> None:
        with suppress(BlockingIOError):
            os.read(fd, 4096)
        self._supervisor.processes.reap()

    def _attach(self, fd: int) -> None:
        self._engine, self._closed = Wire(fd), False
        self._loop.watch(fd, self._on_engine)
        self._supervisor.urgent = True

    def _on_knock(self, fd: int) -> None:
        with suppress(OSError):
            self._attach(self._listener._accept()[0])  # type: ignore[attr-defined]
            self._loop.forget(fd)

    def _on_engine(self, fd: int) -> None:
        engine = self._engine
        assert engine
        is_open = engine.pull()
        for requests in engine.frames():
            for request in requests:
                self._obey(*request)
        if not is_open:
            self._loop.forget(fd)
            self._engine, self._old_engine = None, engine
            self._programs.clear()
            self._journal.rewind()
            self._supervisor.wind_down()
            self._loop.watch(self._listener.fileno(), self._on_knock)

    def _obey(self, kind: int, *fields: Any) -> None:
        supervisor = self._supervisor
        if kind == wire.LAUNCH:
            id, task, worker, variables, payload, not_before, follows = fields
            supervisor.submit(
                Run(supervisor, id, self._programs[task], worker, variables, payload), not_before, follows
            )
        elif kind == wire.ACKNOWLEDGE:
            self._journal.settle(fields[0])
        elif kind == wire.DEFINE:
            program = Program(*fields)
            # Most tasks have the same environment, and need not each keep a copy.
            env = next((p.env for p in list(self._programs.values())[-4:] if p.env == program.env), program.env)
            self._programs[program.task] = program._replace(hooks=Hooks(*program.hooks), env=env)
        elif kind == wire.PREPARE:
            supervisor.prepare([self._programs[task] for task in fields[0]], fields[1])
        elif kind == wire.STOP:
            supervisor.stop(*fields)
        elif kind == wire.RETIRE:
            self._programs.pop(fields[0], None)
            supervisor.retire(fields[0])
        elif kind == wire.EXPECT:
            for id in sorted(set(fields[0]) - supervisor.runs.keys() - self._journal.finished()):
                self._journal.finish((wire.RETURNED, id, ""))
            supervisor.urgent = True
        elif kind == wire.CLOSE:
            self._closed = True

    def serve(self) -> None:
        loop, supervisor, journal = self._loop, self._supervisor, self._journal
        while self._engine or self._has_work() or supervisor.persistent_workers.slots:
            if self._old_engine and (self._engine or self._has_work()):
                self._old_engine.socket.close()
                self._old_engine = None
            loop.turn(patient=not supervisor.ready)
            now = time.monotonic()
            if now >= loop.wake:
                supervisor.sweep(now)
            if supervisor.ready:
                supervisor.start_ready()
            journal.commit()
            if self._engine and journal.unsent:
                self._send_at = min(self._send_at, now + _HOLD)
                if supervisor.urgent or len(journal.unsent) >= _HOLD_FRAMES or loop.is_due(self._send_at, now):
                    if data := journal.take():
                        loop.send(self._engine, data)
                    self._send_at = NEVER
            supervisor.urgent = False
        self._leave()

    def _has_work(self) -> bool:
        return bool(self._supervisor.runs or self._supervisor.late_output or self._must_keep_outcomes())

    def _must_keep_outcomes(self) -> bool:
        """While the disk is full, they exist only here."""
        self._loop.wake_by(time.monotonic() + 1)
        return bool(self._journal.unwritten) and os.path.isdir(self._folder)

    def _leave(self) -> None:
        self._loop.forget(self._listener.fileno())
        self._listener.close()
        deadline = time.monotonic() + 0.5
        while self._supervisor.processes.living and not self._loop.is_due(deadline, time.monotonic()):
            self._loop.turn(patient=True)
            self._loop.wake = NEVER
        self._supervisor.pool.kill_all()
        remove_public(self._folder)
        # After a crash the store may name runs that never reached us. The folder stays, to show that they did not.
        if self._closed and not self._journal.backlog:
            remove_folder(self._folder)


def main(folder: str, *fds: str) -> None:
    """The descriptors are the engine's socket, the listening socket, and the lock that shows we are alive."""
    given = [int(fd) for fd in fds]
    for fd in given:
        os.set_inheritable(fd, False)
    launcher = Launcher(folder, Spawner(), *given[:2])
    gc.freeze()
    launcher.serve()
    os._exit(0)
