"""Decides when each run starts, and in which process."""

from __future__ import annotations

import _thread
import os
import time
from collections import deque
from contextlib import suppress
from functools import cache, partial

from runner.launcher.batches import Batches
from runner.launcher.event_loop import NEVER, EventLoop, coarse_now_ms, now_ms
from runner.launcher.forkserver.pool import Pool
from runner.launcher.handouts import Handouts
from runner.launcher.journal import Journal
from runner.launcher.persistent_workers import PersistentWorkers
from runner.launcher.process.command import Command
from runner.launcher.process.files import RunFiles
from runner.launcher.process.kill_tree import ProcessTable
from runner.launcher.process.registry import Process, Processes
from runner.launcher.process.spawn import CannotStart, Spawner
from runner.launcher.protocol import Ended, Program, Returned, Start
from runner.launcher.run.execution import Run, RunServices
from runner.launcher.run.outcome import timeout_message
from runner.launcher.run.output import LateOutput
from runner.launcher.run.sampler import Sampler

_MAX_CLOCK_LAG_S = 0.05  # A coarse clock that lags by more than this was set back.
_START_SLICE_S = 0.02  # How long runs are started in a row, before pipes and exits are attended to.
_MOUNT_RETRY_S = 0.05
_MOUNT_TIMEOUT_S = 0.02
_MOUNT_RECHECK_S = 1  # A check costs a thread, which would otherwise delay most starts.
# When many runs are ready at once, warm ones put off their exit until the others have had time to start.
_MIN_BURST_RUNS = 9
_EXIT_DELAY_PER_RUN_S = 0.001
_MAX_EXIT_DELAY_S = 0.1


class Supervisor:
    def __init__(self, folder: str, spawner: Spawner, loop: EventLoop) -> None:
        self._loop = loop
        files = RunFiles(folder)
        self.journal = Journal(folder)
        self.processes = Processes(spawner, loop, files)
        self.pool = Pool(loop, self.processes, os.path.dirname(folder))
        self.runs: dict[int, Run] = {}  # All that have no final event yet, except for their followers.
        self.ready: deque[Run] = deque()  # Those to start now.
        self._delayed: dict[Run, float] = {}  # Those to start later, with the time on the monotonic clock.
        self._active: dict[int, Run] = {}  # Those that are running, or waiting for a process.
        self.late_output = LateOutput(loop)
        self.sampler = Sampler(loop, self.processes, self._active)
        self.persistent_workers = PersistentWorkers(loop, self.processes, self.ready)
        self.urgent = False  # The engine may be waiting for one of the unsent events.
        self.batches = Batches(loop, self.runs, self._make_ready, self._give_back_follower)
        self._handouts = Handouts(folder, loop, self.journal, self.processes, self._on_handout_advance)
        self._commands: dict[str, Command] = {}
        self._slice_began = self._burst_ends = 0.0
        self._mounts = MountProbe()
        self._services = RunServices(
            loop=loop,
            journal=self.journal,
            files=files,
            processes=self.processes,
            late_output=self.late_output,
            sample=self.sampler.sample,
            on_end=self._finish,
            on_process_lost=self._start_again,
        )

    def submit(self, requests: list[Start]) -> None:
        followers, previous = None, 0
        for request in requests:
            if request.run in self.runs:
                followers = None
            elif followers is not None and request.follows == previous:
                followers.append(request)
            elif request.follows:
                followers = self.batches.add(request)
            elif request.not_before and request.not_before > coarse_now_ms():
                self._delay(run := self._admit(request), min(request.not_before / 1000 - time.time(), 2))
                self.prepare([run.program], run.not_before)
                followers = run.followers
            else:
                followers = self._make_ready(request).followers
            previous = request.run

    def _admit(self, request: Start) -> Run:
        run = self.runs[request.run] = Run(self._services, request)
        return run

    def _make_ready(self, request: Start) -> Run:
        self.ready.append(run := self._admit(request))
        return run

    def unfinished(self) -> set[int]:
        return {*self.runs, *(request.run for run in self.runs.values() for request in run.followers)}

    def prepare(self, programs: list[Program], at: int | None) -> None:
        """Have a process forked and waiting for each program by that time, or at once."""
        commands = []
        have_workers = {key.task for key in self.persistent_workers.slots}
        for program in programs:
            if program.task in have_workers or self._hung_folder(program, time.monotonic()):
                continue
            try:
                command = self._command(program)
            except (CannotStart, OSError, ValueError):  # The run itself will report it.
                continue
            if command.matches_header:
                commands.append(command)
        self.pool.prepare(commands, None if at is None else time.monotonic() + at / 1000 - time.time())

    def stop(self, id: int, reason: str) -> None:
        self._handouts.close_all()
        if not (run := self.runs.get(id)):
            self.batches.return_from(id)
        elif run.process:
            run.terminate("stopped", reason)
        else:
            self._give_back(run)

    def recall(self, task: str) -> None:
        self._handouts.close_all()
        for run in [run for run in self.runs.values() if run.program.task == task]:
            self.batches.return_rest(run)
            if run.follows and not run.process:
                self._give_back(run)

    def set_deadlines(self, deadlines: dict[int, float]) -> None:
        self._handouts.close_all()
        for run in self.runs.values():
            if run.id in deadlines:
                run.deadline = deadlines[run.id] or NEVER
                self._loop.wake_by(run.deadline)
            run.followers = deque(
                request._replace(deadline=deadlines[request.run]) if request.run in deadlines else request
                for request in run.followers
            )

    def retire(self, task: str) -> None:
        self._handouts.close_all()
        self.persistent_workers.retire(task, time.monotonic())
        self.batches.forget(task)
        if command := self._commands.pop(task, None):
            self.pool.drop_spares(command)

    def wind_down(self) -> None:
        """The engine is gone. What has started goes on to its end, and nothing else starts."""
        self._handouts.close_all()
        for run in list(self.runs.values()):
            self.batches.return_rest(run)
            if not run.process:
                self._give_back(run)
        self.persistent_workers.retire(None, time.monotonic())
        self.pool.retire_all()

    def start_ready(self) -> None:
        self._slice_began = time.monotonic()  # The pool checks a forkserver's files once for all runs of a slice.
        if len(self.ready) >= _MIN_BURST_RUNS:
            delay = min(len(self.ready) * _EXIT_DELAY_PER_RUN_S, _MAX_EXIT_DELAY_S)
            self._burst_ends = max(self._burst_ends, self._slice_began + delay)
        while self.ready and (now := time.monotonic()) < self._slice_began + _START_SLICE_S:
            self._start(self.ready.popleft(), now)

    def _start(self, run: Run, now: float, process: Process | None = None) -> None:
        if self.runs.get(run.id) is not run:
            return
        if self._loop.is_due(run.deadline, now):
            self._give_back(run)
            return
        run.begun = min(run.begun, now)
        self._active[run.id] = run
        self.batches.return_rest_if_slow(run, now)
        try:
            if process:
                self._start_in(run, process)
            else:
                self._find_process(run, now)
        except CannotStart as error:
            self._fail(run, "failed", str(error), error.code)
        except ValueError as error:
            self._fail(run, "failed", f"cannot start: {error}; check its arguments and variables", 126)
        except OSError as error:
            self.pool.free_resources()
            if isinstance(error, BlockingIOError):
                self.persistent_workers.stop_idle(now)
            self._give_back(run, f"cannot start a run for now: {_shortage(error)}")

    def _find_process(self, run: Run, now: float) -> None:
        """Its worker's persistent process, or else a forkserver's child, or else a cold start."""
        program = run.program
        if program.timeout:
            self._loop.wake_by(run.begun + program.timeout / 1000)
        command = self.persistent_workers.recently_checked(run, now)
        if not command and self._hung_folder(program, now):
            self._delay(run, _MOUNT_RETRY_S)
            return
        command = run.command = command or self._command(program)
        if not command.matches_header:
            self._give_back(run)
            return
        process = None
        if program.persistent:
            if not (slot := self.persistent_workers.acquire(run, now)):
                return
            process = slot.process
        if process or not self.pool.acquire(command, partial(self._on_forked, run, command), self._slice_began):
            self._start_in(run, process)

    def _on_forked(self, run: Run, command: Command, process: Process | None) -> None:
        if process and self.runs.get(run.id) is run and command.is_current():
            self._start(run, time.monotonic(), process)
        else:
            self.ready.append(run)
        if process and run.process is not process:
            self.processes.close_channel(process)

    def _start_in(self, run: Run, process: Process | None) -> None:
        if not (process and self._handouts.start(run, process)):
            run.start(process, self._burst_ends)
        if run.program.persistent:
            self.persistent_workers.keep_process(run)

    def _on_handout_advance(self, ended: Run, request: Start, started_at: int) -> None:
        del self.runs[ended.id], self._active[ended.id]
        run = self._active[request.run] = self._admit(request)
        run.take_over(ended, started_at)
        self.persistent_workers.pass_on(run)
        self.urgent = True

    def _start_again(self, run: Run) -> None:
        self.pool.note_loss(run.command)
        self.persistent_workers.release(run, time.monotonic())
        self.ready.appendleft(run)

    def _delay(self, run: Run, seconds: float) -> None:
        self._delayed[run] = time.monotonic() + seconds
        self._loop.wake_by(self._delayed[run])

    def _hung_folder(self, program: Program, now: float) -> str:
        """The working folder or the script's, if it does not respond; otherwise empty."""
        for folder in (program.cwd, program.script.rpartition("/")[0]):
            if folder and not self._mounts.responds(folder, now):
                return folder
        return ""

    def _command(self, program: Program) -> Command:
        command = self._commands.get(program.task)
        if not command or command.program is not program or not command.is_current():
            if command:
                self.pool.drop_spares(command)
            command = self._commands[program.task] = Command(program)
        return command

    def _fail(self, run: Run, status: str, message: str, code: int | None) -> None:
        """End a run that never got a process."""
        line = " ".join(message.replace("\0", " ").encode(errors="replace").decode().split())[:1000]
        now, waited = now_ms(), int(max(time.monotonic() - run.begun, 0) * 1000)
        self._finish(run, Ended(run.id, status, now - waited, now, exit_code=code, message=line))

    def _give_back(self, run: Run, reason: str = "") -> None:
        if self.runs.get(run.id) is run:
            self._finish(run, Returned(run.id, reason))

    def _give_back_follower(self, id: int) -> None:
        self.journal.finish(Returned(id))
        self.urgent = True

    def _finish(self, run: Run, event: Ended | Returned) -> None:
        del self.runs[run.id]
        self._active.pop(run.id, None)
        self._delayed.pop(run, None)
        self.journal.finish(event)
        run.clean_up()
        self.persistent_workers.release(run, time.monotonic(), event)
        if not self.batches.advance(run, event):
            self.urgent = True
        if run.process:
            self.pool.note_end(run.command, run.process, isinstance(event, Ended) and event.status == "succeeded")
        elif hasattr(run, "command"):
            self.pool.replace_if_stuck(run.command)

    def sweep(self, now: float) -> None:
        """Act on every deadline that has come."""
        self._loop.wake = NEVER
        self._handouts.sweep(now)
        coarse_now = coarse_now_ms()
        for run, at in list(self._delayed.items()):
            if not self._loop.is_due(at, now):
                continue
            if coarse_now < run.not_before and now < at + _MAX_CLOCK_LAG_S:
                self._loop.wake_by(now + 0.0002)  # Or a script that is due at midnight could read yesterday's date.
            else:
                del self._delayed[run]
                self.ready.append(run)
        self.sampler.sweep(now)
        table = cache(ProcessTable)  # Read only if a run is being terminated, and then once for all.
        for run in list(self._active.values()):
            self.batches.return_rest_if_slow(run, now)
            if run.process:
                run.sweep(now, table)
            elif self._loop.is_due(run.deadline, now):
                self._give_back(run)
            elif run.program.timeout and self._loop.is_due(run.begun + run.program.timeout / 1000, now):
                self._fail(run, "timed_out", f"{timeout_message(run.program)}, {self._why_waiting(run, now)}", None)
        self.late_output.sweep(now)
        self.persistent_workers.sweep(now)
        self.pool.sweep(now)

    def _why_waiting(self, run: Run, now: float) -> str:
        if folder := self._hung_folder(run.program, now):
            return f"while {folder} did not respond; check its mount"
        hook = run.program.hooks.preload_py
        return f"while {hook} was still loading" if hook else "before its process was ready"


def _shortage(error: OSError) -> str:
    if isinstance(error, BlockingIOError):
        return "no more processes are allowed; see `ulimit -u`, or the service's or container's limit"
    return f"{error.strerror}: {error.filename}" if error.filename else str(error.strerror)


class MountProbe:
    """Asks a folder's file system for its status, in a thread that can hang in the launcher's place.

    A launcher that blocked on a hung network mount could no longer watch or end any run.
    """

    def __init__(self) -> None:
        self._pending: set[str] = set()
        self._answered_at: dict[str, float] = {}

    def responds(self, folder: str, now: float) -> bool:
        """An error, such as that of a missing folder, is a response too."""
        if folder not in self._pending and now > self._answered_at.get(folder, 0) + _MOUNT_RECHECK_S:
            (answered := _thread.allocate_lock()).acquire()
            self._pending.add(folder)
            try:
                _thread.start_new_thread(self._ask, (folder, answered))
                answered.acquire(timeout=_MOUNT_TIMEOUT_S)
            except RuntimeError:  # No more threads are allowed. Starting the run will report the shortage.
                self._pending.remove(folder)
        return folder not in self._pending

    def _ask(self, folder: str, answered: _thread.LockType) -> None:
        with suppress(OSError, ValueError):
            os.statvfs(folder)  # Unlike stat, it is not answered from a cache.
        self._answered_at[folder] = time.monotonic()
        self._pending.remove(folder)
        answered.release()
