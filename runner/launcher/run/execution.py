"""One run, from the moment that it has a process to its outcome."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import time
from typing import TYPE_CHECKING, Any

from runner.launcher.child.channel import Record, encode
from runner.launcher.event_loop import NEVER, wall
from runner.launcher.process.command import Command
from runner.launcher.process.files import create, discard
from runner.launcher.process.kill_tree import Table, Termination
from runner.launcher.process.registry import Process
from runner.launcher.protocol import Program
from runner.launcher.run.error_line import last_line, plain_text, relative_path_hint
from runner.launcher.run.mask import Mask, mask_for
from runner.launcher.run.output import Capture
from runner.launcher.run.report_file import Report
from runner.launcher.shell import ScriptFile
from runner.launcher.wire import ENDED, REPORTED, STARTED, frame

if TYPE_CHECKING:
    from runner.launcher.supervisor import Supervisor

_REPORT_EVERY = 0.1
# Output may follow the exit, as with `exec > >(tee log)`. A run's end is recorded once its pipes are closed, or have
# been quiet for the first of these, or after the second. Output that comes even later is added to the record.
_PIPES_QUIET_S = 0.1
_PIPES_WAIT_S = 2.0
_MOST_MOVES = 3


class Run:
    # Most runs change few of these, and residents make thousands a second.
    command: Command
    report: Report
    process: Process | None = None
    follower: Run | None = None
    begun = NEVER  # When it first tried for a process, on the monotonic clock.
    started_at = 0
    chained = False
    _payload_path = ""
    _script_file: ScriptFile | None = None
    _capture: Capture | None = None
    _mask: Mask | None = None
    _termination: Termination | None = None
    _verdict = ("", "")  # The status and message of a run that we ended.
    _error = b""
    _skipped = False
    _may_move = False  # To another process, if this one ends before the run has begun in it.
    _moves = 0
    _exited_at = 0
    _deadline = _report_at = _give_up_at = _last_chance = _check_at = NEVER

    def __init__(
        self,
        supervisor: Supervisor,
        id: int,
        program: Program,
        worker: int,
        variables: dict[str, str],
        payload: str | None,
    ) -> None:
        self._supervisor = supervisor
        self.id = id
        self.program = program
        self.slot = (program.task, worker)
        self.variables = variables
        self._payload = payload

    def start(self, process: Process | None) -> None:
        """In the given process, or in a new, cold one. If this raises, nothing of the user's has run."""
        supervisor, program, command, variables = self._supervisor, self.program, self.command, self.variables
        journal, account = supervisor.journal, command.setting.account
        path = f"{supervisor.files.place(account)}/{self.id}"
        self.report = Report(f"{path}.report")
        variables["TASK_REPORT"] = self.report.path
        variables["TASK_PAYLOAD_FILE"] = ""
        if account:
            self.report.exists = True
            create(self.report.path, b"", account)
        payload_path = (process and process.payload_path) or f"{path}.json"
        if self._payload is not None:
            self._payload_path = variables["TASK_PAYLOAD_FILE"] = payload_path
            if account or not program.persistent:  # A class task writes it itself, if it is asked for.
                create(self._payload_path, self._payload.encode(errors="backslashreplace"), account)
        if command.reads_as_it_goes:
            self._script_file = ScriptFile(program.script)
        at = wall()
        journal.begin(self.id, at, process.pid if process else 0, process.seen if process else 0, self.report.path)
        if error := journal.commit():
            raise error
        self._may_move = bool(process) and self._moves < _MOST_MOVES
        if process:
            order = frame((variables, self._payload if program.persistent else None, supervisor.rush_ends))
        else:
            process = supervisor.processes.start_cold(command, variables)
            journal.begin(self.id, at, process.pid, process.seen, self.report.path)
            order = frame(({}, self._payload if program.persistent else None, 0)) if command.python else b""
        if order:
            supervisor.processes.send(process, order)
        process.payload_path = payload_path
        if not self.started_at:
            self.started_at = at
            journal.events.append((STARTED, self.id, at))
        self.process, self._order, process.on_stop = process, order, self._on_stop
        process.on_output, process.on_record, process.on_exit = self._on_output, self._on_record, self._on_exit
        if process.hooks_done or not command.has_hooks:
            self._learn_secrets()
        while process.early_output:
            self._on_output(*process.early_output.pop(0))
        now = time.monotonic()
        self._report_at = now + _REPORT_EVERY
        self._deadline = now + program.timeout / 1000 if program.timeout else NEVER
        supervisor.loop.wake_by(min(self._report_at, self._deadline))

    def _learn_secrets(self) -> Mask:
        assert self.process
        self._mask = mask_for(self.command.environment, frozenset(self.process.hook_variables), self.program.secrets)
        if self._capture:
            self._capture.unmute(self._mask, time.monotonic())
            self._supervisor.loop.wake_by(self._capture.deadline())
        return self._mask

    def _on_output(self, stream: int, data: bytes) -> None:
        if not data:
            if self._exited_at:
                self._settle()
            return
        now = time.monotonic()
        if self._give_up_at < NEVER:
            self._give_up_at = min(now + _PIPES_QUIET_S, self._last_chance)
        self._output().write(stream, data, now)
        self._supervisor.loop.wake_by(self._output().deadline())

    def _output(self) -> Capture:
        if not self._capture:
            self._capture = Capture(self.id, self._supervisor.journal, self._mask)
        return self._capture

    def _on_record(self, kind: str, text: bytes) -> None:
        process = self.process
        assert process
        if kind == Record.RUN_DONE and self.program.persistent:
            if not self._termination:
                self._supervisor.processes.drain(process)
                self._exited_at = wall()
                self._finish(int(text))
        elif kind == Record.ERROR:
            self._error = text
        elif kind == Record.SKIPPED:
            self._skipped = True
        elif kind == Record.HOOKS_DONE:
            process.hooks_done = True
            self._learn_secrets()
        elif kind == Record.EXITING:
            self._move()
        elif kind == Record.BOOTSTRAP_EFFECT:
            self._supervisor.pool.note_bootstrap_effect(self.command, os.fsdecode(text))
        elif kind == Record.RESTARTING:
            self._supervisor.processes.send(
                process, self._supervisor.processes.instructions(self.command) + self._order
            )
        elif not kind.startswith("TASK_") or kind in self.program.secrets:
            process.hook_variables.add((kind, os.fsdecode(text)))

    def _on_stop(self) -> None:
        if self.process and self._may_move and self.process.has_unread():
            self.process.kill()

    def _move(self) -> bool:
        """The run never began in its process, so it can have another without counting as an attempt."""
        if not self.process or not self._may_move or self._termination:
            return False
        self.process.release()
        self.process, self._mask, self._error = None, None, b""
        self._moves += 1
        self._supervisor.start_again(self)
        return True

    def _on_exit(self) -> None:
        if self.process and self.process.left_unread and self._move():
            return
        self._exited_at = wall()
        now = time.monotonic()
        self._deadline = NEVER
        if self._termination:
            self._check_at = now
        else:
            self._give_up_at, self._last_chance = now + _PIPES_QUIET_S, now + _PIPES_WAIT_S
        self._supervisor.loop.wake_by(min(self._check_at, self._give_up_at))
        self._settle()

    def _settle(self, *, impatient: bool = False) -> None:
        process = self.process
        if process and process.code is not None and not self._termination and (impatient or not process.pipes):
            self._finish(process.code)

    def end(self, status: str, message: str) -> None:
        """End every process of the run."""
        process = self.process
        if process and not self._verdict[0] and process.code is None:
            self._verdict = status, message
            marks = {self.report.path, *(f"pipe:[{os.fstat(fd).st_ino}]" for fd in process.pipes)}
            self._termination = Termination(process.pid, process.seen, marks, watched=True)
            self._check_at = time.monotonic()
            self._supervisor.loop.wake_by(self._check_at)

    def sweep(self, now: float) -> None:
        supervisor = self._supervisor
        if supervisor.loop.is_due(self._deadline, now):
            self._deadline = NEVER
            self.end("timed_out", timeout_message(self.program))
        if supervisor.loop.is_due(self._report_at, now):
            self._read_report(last=False)
            # On a common grid, so that many long runs share a wake-up.
            step = _REPORT_EVERY if self.report.exists or now - self.begun < 5 else 1
            self._report_at = (now // step + 1) * step
            supervisor.loop.wake_by(self._report_at)
        if self._capture:
            supervisor.loop.wake_by(self._capture.send_if_due(now))
        if self._termination and supervisor.loop.is_due(self._check_at, now):
            self._advance(self._termination, supervisor.table(), now)
        elif supervisor.loop.is_due(self._give_up_at, now):
            self._settle(impatient=True)

    def _advance(self, termination: Termination, table: Table | None, now: float) -> None:
        process = self.process
        assert process
        if not table and process.code is None and now > termination.kill_at:
            termination.kill_group()
        if (termination.advance(table) if table else True) and (process.code is not None or termination.is_hopeless):
            self._supervisor.processes.drain(process)
            self._finish(process.code)
        else:
            self._check_at = now + 0.05
            self._supervisor.loop.wake_by(self._check_at)

    def _read_report(self, *, last: bool) -> None:
        if self.report.read(last=last):
            self._supervisor.journal.events.append((REPORTED, self.id, self.report.progress, self.report.cursor))

    def _finish(self, code: int | None) -> None:
        assert self.process
        self.process.release()
        mask = self._mask or self._learn_secrets()
        has_late_output = self.process.code is not None and bool(self.process.pipes)
        if self._capture:
            (self._capture.send if has_late_output else self._capture.close)(time.monotonic())
        stderr = self._capture.stderr if self._capture else b""
        self._read_report(last=True)
        status, message = self._judge(code, mask, stderr)
        if status == "failed" and (hint := relative_path_hint(self.program, message, stderr)):
            message = f"{message[: 998 - len(hint)]}; {hint}"
            self._output().write(2, encode(f"scriptrunner: {hint}\n"), time.monotonic(), last=True)
            self._output().send(time.monotonic())
        if has_late_output:
            self._supervisor.late_output.add(self.process, self._output())
        exit_code, signal = (None, -code) if code is not None and code < 0 else (code, None)
        good = status == "succeeded"
        ended_at = max(self._exited_at or wall(), self.started_at)
        event: tuple[Any, ...] = (ENDED, self.id, status, self.started_at, ended_at, exit_code, signal, message)
        tail = "" if good else mask.text(plain_text(stderr))[-4000:]
        self._supervisor.finish(self, (*event, tail, good and self.report.continues))

    def _judge(self, code: int | None, mask: Mask, stderr: bytes) -> tuple[str, str]:
        def line(text: bytes) -> str:
            return " ".join(mask.text(plain_text(mask.apply(text, last=True)[0])).split())[:1000]

        assert self.process
        if self._verdict[0] or code is None:
            return self._verdict[0], line(encode(self._verdict[1]))
        if self._skipped:
            return "skipped", line(encode(f"active() in {self.program.hooks.bootstrap_py} returned false"))
        if self._error or (code and self.report.error):
            return "failed", line(self._error or self.report.error)
        if self._script_file and self._script_file.was_overwritten():
            cause = "was overwritten while it ran, so its shell may have skipped or mixed up lines"
            return "failed", line(encode(f"{self.program.task} {cause}; replace it with mv or install"))
        if code == 0 and self.program.persistent and self.process.code is not None:
            return "failed", "its process exited (exit code 0) before the run was done"
        if code == 0:
            return ("failed", self.report.fault) if self.report.fault else ("succeeded", "")
        how = f"exit code {code}" if code > 0 else f"killed by signal {-code}: {_signal.strsignal(-code)}"
        said = line(last_line(stderr))[:900]
        return "failed", f"{said} ({how})" if said else how

    def clean_up(self) -> None:
        if self._script_file:
            self._script_file.close()
        is_served = self.program.persistent and self.process and self.process.code is None  # It removes its own file.
        if self._payload_path and (not is_served or self.command.setting.account):
            discard(self._payload_path)
        if hasattr(self, "report") and self.report.exists:
            discard(self.report.path)


def timeout_message(program: Program) -> str:
    return f"timed out after {(program.timeout or 0) / 1000:g}s"
