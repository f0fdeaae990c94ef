"""The launcher process: it serves one engine at a time, and exits when it has no engine, run or output left."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import gc
import os
import time
from contextlib import suppress

from runner.launcher import codec
from runner.launcher.child.native import become_subreaper
from runner.launcher.event_loop import NEVER, EventLoop
from runner.launcher.guard import Guard
from runner.launcher.process.files import remove_folder, remove_public
from runner.launcher.process.spawn import Spawner
from runner.launcher.protocol import Program, Returned
from runner.launcher.supervisor import Supervisor
from runner.launcher.wire import Wire

# Events that free no worker are sent together, after this long or once this many frames are waiting.
_SEND_DELAY_S = 0.02
_MAX_WAITING_FRAMES = 12
_EXIT_TIMEOUT_S = 0.5  # How long idle processes get to exit before the launcher does.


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
        self._guard = Guard(folder)
        self._closed = False
        self._send_at = NEVER
        self._engine: Wire | None = None
        self._old_engine: Wire | None = None  # Kept open while we are about to exit. See LauncherClient.close.
        self._attach(engine)
        reader, writer = os.pipe()
        for fd in (reader, writer):
            os.set_blocking(fd, False)
        _signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        # A service manager signals the runs too. The launcher stays, to record how they ended.
        for number in (_signal.SIGCHLD, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGINT):
            _signal.signal(number, lambda *_: None)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        self._loop.watch(reader, self._on_signal)

    def _on_signal(self, fd: int) -> None:
        with suppress(BlockingIOError):
            os.read(fd, 4096)
        self._supervisor.processes.reap(self._supervisor.sampler.meter_of)

    def _attach(self, fd: int) -> None:
        self._engine, self._closed = Wire(fd), False
        self._loop.watch(fd, self._on_engine)
        self._supervisor.urgent = True

    def _on_connect(self, fd: int) -> None:
        with suppress(OSError):
            self._attach(self._listener._accept()[0])  # type: ignore[attr-defined]
            self._loop.forget(fd)

    def _on_engine(self, fd: int) -> None:
        engine = self._engine
        assert engine
        is_open = engine.pull()
        for requests in engine.frames():
            self._supervisor.batches.engine_heard_at = time.monotonic()
            for request in requests:
                self._handle(codec.decode_request(request, self._programs))
        if not is_open:
            self._loop.forget(fd)
            self._engine, self._old_engine = None, engine
            self._programs.clear()
            self._journal.rewind()
            self._supervisor.wind_down()
            self._loop.watch(self._listener.fileno(), self._on_connect)

    def _handle(self, request: codec.Request) -> None:
        supervisor = self._supervisor
        if isinstance(request, codec.Launch):
            if any(start.deadline for start in request.starts):
                self._guard.start()
            supervisor.submit(request.starts)
        elif isinstance(request, codec.Acknowledge):
            self._journal.acknowledge(request.number)
        elif isinstance(request, Program):
            # Most tasks have the same environment, and need not each keep a copy.
            env = next((p.env for p in list(self._programs.values())[-4:] if p.env == request.env), request.env)
            self._programs[request.task] = request._replace(env=env)
        elif isinstance(request, codec.Prepare):
            supervisor.prepare([self._programs[task] for task in request.tasks], request.at)
        elif isinstance(request, codec.Stop):
            supervisor.stop(request.run, request.reason)
        elif isinstance(request, codec.Retire):
            self._programs.pop(request.task, None)
            supervisor.retire(request.task)
            if request.with_interpreter:
                supervisor.pool.restart(request.task)
        elif isinstance(request, codec.Expect):
            for run in sorted(set(request.runs) - supervisor.unfinished() - self._journal.finished()):
                self._journal.finish(Returned(run))
            supervisor.urgent = True
        elif isinstance(request, codec.Recall):
            supervisor.recall(request.task)
        elif isinstance(request, codec.SetDeadlines):
            if any(request.deadlines.values()):
                self._guard.start()
            supervisor.set_deadlines(request.deadlines)
        elif isinstance(request, codec.Close):
            self._closed = True

    def serve(self) -> None:
        loop, supervisor, journal = self._loop, self._supervisor, self._journal
        while self._engine or self._has_work() or supervisor.persistent_workers.slots:
            if self._old_engine and (self._engine or self._has_work()):
                self._old_engine.socket.close()
                self._old_engine = None
            loop.poll(block=not supervisor.ready)
            now = time.monotonic()
            if now >= loop.wake:
                supervisor.sweep(now)
            if supervisor.ready:
                supervisor.start_ready()
            is_sending = self._is_time_to_send(now)
            if is_sending or not journal.can_wait:
                journal.commit()
            if is_sending and self._engine:
                self._send_at = NEVER
                if data := journal.take():
                    loop.send(self._engine, data)
            supervisor.urgent = False
        self._shut_down()

    def _is_time_to_send(self, now: float) -> bool:
        if not self._engine or not (self._journal.unsent or self._journal.events):
            return False
        self._send_at = min(self._send_at, now + _SEND_DELAY_S)
        is_full = len(self._journal.unsent) >= _MAX_WAITING_FRAMES
        return self._supervisor.urgent or is_full or self._loop.is_due(self._send_at, now)

    def _has_work(self) -> bool:
        return bool(self._supervisor.runs or self._supervisor.late_output or self._must_keep_outcomes())

    def _must_keep_outcomes(self) -> bool:
        """While the disk is full, outcomes exist only in memory. Writing them is tried again each second."""
        self._loop.wake_by(time.monotonic() + 1)
        return bool(self._journal.unwritten) and os.path.isdir(self._folder)

    def _shut_down(self) -> None:
        self._loop.forget(self._listener.fileno())
        self._listener.close()
        self._guard.dismiss()
        deadline = time.monotonic() + _EXIT_TIMEOUT_S
        while self._supervisor.processes.living and not self._loop.is_due(deadline, time.monotonic()):
            self._loop.poll(block=True)
            self._loop.wake = NEVER
        self._supervisor.pool.kill_all()
        remove_public(self._folder)
        # A crashed engine may have claimed runs that never reached us. The journal stays, to show that.
        if self._closed and not self._journal.backlog:
            remove_folder(self._folder)


def main(folder: str, *fds: str) -> None:
    """The descriptors are the engine's socket, the listening socket, and the lock that shows we are alive."""
    given = [int(fd) for fd in fds]
    for fd in given:
        os.set_inheritable(fd, False)
    launcher = Launcher(folder, Spawner(), *given[:2])
    gc.freeze()
    gc.enable()  # It was off for the imports.
    launcher.serve()
    os._exit(0)
