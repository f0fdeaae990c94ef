"""The runs that a launcher has been given: when each starts, in which process, and what follows its end."""

from __future__ import annotations

import os
import time
from collections import deque
from functools import partial
from typing import Any

from runner.launcher.event_loop import NEVER, EventLoop, slowest_wall, wall
from runner.launcher.forkserver.pool import Pool
from runner.launcher.journal import Journal
from runner.launcher.persistent_workers import PersistentWorkers
from runner.launcher.process.command import Command
from runner.launcher.process.files import RunFiles
from runner.launcher.process.kill_tree import Table
from runner.launcher.process.registry import Process, Processes
from runner.launcher.process.spawn import CannotStart, Spawner
from runner.launcher.protocol import Program
from runner.launcher.run.execution import Run, timeout_message
from runner.launcher.run.late_output import LateOutput
from runner.launcher.wire import ENDED, RETURNED

_CHAIN_PATIENCE = 0.05
_LONGEST_TICK = 0.05  # A clock that lags by more than this was set back.
_RUSH = 8  # With more runs than this ready at once, warm ones put off their exit until the others have started.
_START_COST = 0.0004
_SLICE = 0.02  # How long runs are started in a row, before pipes and exits have their turn.


class Supervisor:
    def __init__(self, folder: str, spawner: Spawner, loop: EventLoop) -> None:
        self.loop = loop
        self.journal = Journal(folder)
        self.files = RunFiles(folder)
        self.processes = Processes(spawner, loop, self.files)
        self.pool = Pool(loop, self.processes, os.path.dirname(folder))
        self.runs: dict[int, Run] = {}
        self.ready: deque[Run] = deque()
        self.late_output = LateOutput(loop)
        self.persistent_workers = PersistentWorkers(loop, self.processes, self.ready)
        self.urgent = False  # The engine may be waiting for one of the events.
        self._active: dict[int, Run] = {}  # Those that have begun: running, or waiting for a process.
        self._timed: dict[int, tuple[float, int, Run]] = {}
        self._commands: dict[str, Command] = {}
        self._successes: dict[tuple[str, int], tuple[Any, ...]] = {}  # Each worker's last, for a follower that is late.
        self._table: Table | None = None
        self.rush_ends = 0.0
        self._second = (0, "")

    def submit(self, run: Run, not_before: int, follows: int) -> None:
        if run.id in self.runs:
            return
        self.runs[run.id] = run
        if leader := self.runs.get(follows):
            if leader.follower:
                self.give_back(run)
            else:
                leader.follower = run
                self.loop.wake_by(leader.begun + _CHAIN_PATIENCE)
        elif follows:
            success = self._successes.get(run.slot)
            if success and success[1] == follows:
                self._follow(run, success)
            else:
                self.give_back(run)
        elif not_before and not_before > slowest_wall():
            self._timed[run.id] = (time.monotonic() + min(not_before / 1000 - time.time(), 2), not_before, run)
            self.loop.wake_by(self._timed[run.id][0])
            self.prepare([run.program], not_before)
        else:
            self.ready.append(run)

    def prepare(self, programs: list[Program], at: int) -> None:
        commands = []
        seated = {task for task, _ in self.persistent_workers.slots}
        for program in programs:
            try:
                command = self._command(program)
            except (CannotStart, OSError, ValueError):  # The run will say so.
                continue
            if command.matches_header and program.task not in seated:
                commands.append(command)
        due = time.monotonic() + max(at / 1000 - time.time(), 0)
        self.pool.prepare(commands, due)

    def stop(self, id: int, reason: str) -> None:
        if run := self.runs.get(id):
            if run.process:
                run.end("stopped", reason)
            else:
                self.give_back(run)

    def retire(self, task: str) -> None:
        self.persistent_workers.retire(task, time.monotonic())
        self._successes = {slot: event for slot, event in self._successes.items() if slot[0] != task}
        if command := self._commands.pop(task, None):
            self.pool.drop_spares(command)

    def wind_down(self) -> None:
        """The engine is gone. What has started goes on to its end, and nothing else starts."""
        for run in list(self.runs.values()):
            if not run.process:
                self.give_back(run)
        self.persistent_workers.retire(None, time.monotonic())
        self.pool.retire_all()

    def _command(self, program: Program) -> Command:
        command = self._commands.get(program.task)
        if not command or command.program is not program or not command.is_current():
            if command:
                self.pool.drop_spares(command)
            command = self._commands[program.task] = Command(program)
        return command

    def start_ready(self) -> None:
        until = time.monotonic() + _SLICE
        if len(self.ready) > _RUSH:
            self.rush_ends = time.monotonic() + len(self.ready) * _START_COST
        while self.ready and (now := time.monotonic()) < until:
            self._begin(self.ready.popleft(), now)

    def _forked(self, run: Run, command: Command, process: Process | None) -> None:
        if process and self.runs.get(run.id) is run and command.is_current():
            self._begin(run, time.monotonic(), process)
        else:
            self.ready.append(run)
        if process and run.process is not process:
            self.processes.close_channel(process)

    def _begin(self, run: Run, now: float, process: Process | None = None) -> None:
        if self.runs.get(run.id) is not run:
            return
        program = run.program
        run.begun = min(run.begun, now)
        self._active[run.id] = run
        if run.follower:
            self.loop.wake_by(run.begun + _CHAIN_PATIENCE)
        try:
            if not process:
                command = run.command = self._command(program)
                if not command.matches_header:
                    self.give_back(run)
                    return
                if program.timeout:
                    self.loop.wake_by(run.begun + program.timeout / 1000)
                if program.persistent:
                    if not (slot := self.persistent_workers.admit(run, now, chained=run.chained)):
                        return
                    process = slot.process
                if not process and self.pool.acquire(command, partial(self._forked, run, command), now):
                    return
            run.start(process)
            if program.persistent:
                self.persistent_workers.occupy(run)
        except CannotStart as error:
            self._fail(run, "failed", str(error), error.code)
        except ValueError as error:
            self._fail(run, "failed", f"cannot start: {error}; check its arguments and variables", 126)
        except OSError as error:
            self.pool.free_resources()
            if isinstance(error, BlockingIOError):
                self.persistent_workers.dismiss_idle(now)
            self.give_back(run, f"cannot start a run for now: {_shortage(error)}")

    def _fail(self, run: Run, status: str, message: str, code: int | None) -> None:
        line = " ".join(message.replace("\0", " ").encode(errors="replace").decode().split())[:1000]
        waited = int(max(time.monotonic() - run.begun, 0) * 1000)
        self.finish(run, (ENDED, run.id, status, wall() - waited, wall(), code, None, line, "", False))

    def start_again(self, run: Run) -> None:
        if run.program.persistent:
            self.persistent_workers.leave(run, time.monotonic(), "")
        self.ready.appendleft(run)

    def give_back(self, run: Run, reason: str = "") -> None:
        if self.runs.get(run.id) is run:
            self.finish(run, (RETURNED, run.id, reason))

    def finish(self, run: Run, event: tuple[Any, ...]) -> None:
        self._close(run, event)
        follower = run.follower
        if event[0] == ENDED and event[2] == "succeeded":
            self._successes[run.slot] = event
            if follower and follower.id in self.runs:
                self._follow(follower, event)
                return
        self.urgent = True
        self._break_chain(run)
        if not run.process and hasattr(run, "command"):
            self.pool.replace_if_stuck(run.command)

    def _close(self, run: Run, event: tuple[Any, ...]) -> None:
        del self.runs[run.id]
        self._active.pop(run.id, None)
        self._timed.pop(run.id, None)
        self.journal.finish(event)
        run.clean_up()
        if run.program.persistent:
            self.persistent_workers.leave(run, time.monotonic(), event[2] if event[0] == ENDED else "")

    def _break_chain(self, run: Run) -> None:
        follower, run.follower = run.follower, None
        while follower and follower.id in self.runs:
            self._close(follower, (RETURNED, follower.id, ""))
            self.urgent = True
            follower = follower.follower

    def _follow(self, run: Run, success: tuple[Any, ...]) -> None:
        started_at, ended_at = success[3:5]
        second, ms = divmod(started_at, 1000)
        if second != self._second[0]:
            self._second = second, time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
        run.variables["TASK_LAST_EXECUTION_DATE"] = f"{self._second[1]}.{ms:03}+00:00"
        run.variables["TASK_LAST_EXECUTION_TIME"] = str(ended_at - started_at)
        run.chained = True
        self.ready.append(run)

    def table(self) -> Table | None:
        """The processes as they are in this sweep; None if there is no descriptor to read them with."""
        try:
            self._table = self._table or Table()
        except OSError:
            return None
        return self._table

    def sweep(self, now: float) -> None:
        self.loop.wake = NEVER
        slowest = slowest_wall()
        for at, not_before, run in list(self._timed.values()):
            if not self.loop.is_due(at, now):
                continue
            if slowest < not_before and now < at + _LONGEST_TICK:
                self.loop.wake_by(now + 0.0002)  # Or a script that is due at midnight could read yesterday's date.
            else:
                del self._timed[run.id]
                self.ready.append(run)
        for run in list(self._active.values()):
            if run.follower and self.loop.is_due(run.begun + _CHAIN_PATIENCE, now):
                self._break_chain(run)
            if run.process:
                run.sweep(now)
            elif run.program.timeout and self.loop.is_due(run.begun + run.program.timeout / 1000, now):
                hook = run.program.hooks.preload_py
                cause = f"while {hook} was still loading" if hook else "before its process was ready"
                self._fail(run, "timed_out", f"{timeout_message(run.program)}, {cause}", None)
        self._table = None
        self.late_output.sweep(now)
        self.persistent_workers.sweep(now)
        self.pool.sweep(now)


def _shortage(error: OSError) -> str:
    if isinstance(error, BlockingIOError):
        return "no more processes are allowed; see `ulimit -u`, or the service's or container's limit"
    return f"{error.strerror}: {error.filename}" if error.filename else str(error.strerror)
