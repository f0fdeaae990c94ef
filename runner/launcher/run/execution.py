"""One run, from the moment that it has a process to its Ended event."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from runner.launcher.child.channel import Record, encode
from runner.launcher.child.handout import LOG_BYTES
from runner.launcher.codec import StartNote
from runner.launcher.event_loop import NEVER, EventLoop, now_ms
from runner.launcher.journal import Journal
from runner.launcher.process.command import Command
from runner.launcher.process.files import RunFiles, create, discard
from runner.launcher.process.kill_tree import ProcessTable, Termination, kill_group
from runner.launcher.process.registry import Process, Processes
from runner.launcher.protocol import Ended, Reported, Start, Started
from runner.launcher.run.mask import Mask, input_secrets, mask_for
from runner.launcher.run.outcome import (
    Evidence,
    Outcome,
    judge,
    one_line,
    plain_text,
    relative_path_hint,
    timeout_message,
)
from runner.launcher.run.output import Capture, LateOutput
from runner.launcher.run.report_file import Report
from runner.launcher.shell import ScriptFile
from runner.launcher.wire import frame

_REPORT_POLL_S = 0.1
_TERMINATION_POLL_S = 0.05
# When a run's memory is first sampled. Python needs it less: it is larger than the launcher, or measures itself.
_FIRST_SAMPLE_S, _FIRST_PYTHON_SAMPLE_S = 0.01, 0.025
# Output may follow the exit, as with `exec > >(tee log)`. So a run ends once its pipes are closed or have been quiet
# for a while, which is longer after a failure, whose last line explains it. Still later output goes to LateOutput.
_QUIET_AFTER_SUCCESS_S = 0.1
_QUIET_AFTER_FAILURE_S = 0.5
_MAX_PIPES_WAIT_S = 2.0
_MAX_MOVES = 3  # To another process, because its process died before the run began in it.
_PAST_DEADLINE = "ended because its runner could not renew its lease, and another host is due to take its place"


class WorkerKey(NamedTuple):
    task: str
    number: int


class RunServices(NamedTuple):
    """All that a run uses of the launcher around it."""

    loop: EventLoop
    journal: Journal
    files: RunFiles
    processes: Processes
    late_output: LateOutput
    sample: Callable[[Run], None]
    on_end: Callable[[Run, Ended], None]
    on_process_lost: Callable[[Run], None]  # The run has not begun, and needs another process.


class Run:
    # Defaults are on the class: most runs change few of them, and persistent workers do thousands of runs a second.
    command: Command  # Set by the supervisor before `start`.
    process: Process | None = None
    begun = NEVER  # When it first asked for a process, on the monotonic clock.
    _report = Report("")
    _payload_path = ""
    _script_file: ScriptFile | None = None
    _capture: Capture | None = None
    _mask: Mask | None = None
    _termination: Termination | None = None
    _forced_outcome: Outcome | None = None  # Of a run that is stopped or timed out.
    _error = _returned = b""
    _skipped = _may_move = False
    started_at = _moves = _exited_at = 0
    _timeout_at = _read_report_at = _check_termination_at = _pipes_quiet_at = _pipes_timeout_at = NEVER
    _stderr_quiet_at = _quiet_s = 0.0

    def __init__(self, services: RunServices, request: Start) -> None:
        self._services = services
        self._payload, self._secrets = request.payload, request.secrets
        self.id = request.run
        self.program = request.program
        self.worker = WorkerKey(request.program.task, request.worker)
        self.variables = dict(request.variables)  # Several requests may share theirs.
        self.not_before = request.not_before
        self.follows = request.follows
        self.followers: deque[Start] = deque()  # The rest of its batch.
        self.deadline = request.deadline or NEVER

    @property
    def slow_at(self) -> float:
        """When its followers will have waited too long."""
        return self.begun + (self.followers[0].max_wait_ms / 1000 or NEVER) if self.followers else NEVER

    def start(
        self,
        process: Process | None,
        exit_not_before: float,
        handout: dict[str, Any] | None = None,
        handed_out: Sequence[int] = (),
    ) -> None:
        """In the given process, or in a new, cold one. If this raises, nothing of the user's has run."""
        services, program, journal = self._services, self.program, self._services.journal
        payload_path = self._create_files(process)
        at = now_ms()
        pid, seen = (process.pid, process.seen) if process else (0, 0)
        journal.note_start(StartNote(self.id, at, pid, seen, self._report.path, handed_out))
        if error := journal.commit():
            raise error
        self._may_move = bool(process) and self._moves < _MAX_MOVES
        # A cold process gets the variables in its environment instead.
        variables = self.variables if process else {}
        payload = self._payload if program.persistent else None
        self._order = frame((variables, payload, exit_not_before, handout and (self.started_at or at, handout)))
        if not process:
            process = services.processes.start_cold(self.command, self.variables)
            journal.note_start(StartNote(self.id, at, process.pid, process.seen, self._report.path))
        if self.command.python:
            services.processes.send(process, self._order)
        process.payload_path = payload_path
        self._attach(process, at)

    def take_over(self, previous: Run, at: int) -> None:
        """The previous run's process has gone on to this one by itself, in a handout."""
        process = previous.process
        assert process
        self.command, self.followers = previous.command, previous.followers
        self.begun, self._may_move = time.monotonic(), True
        process.meter.next_job()
        self._create_files(process)
        self._services.journal.note_start(StartNote(self.id, at, process.pid, process.seen, self._report.path))
        self._attach(process, at)

    def _attach(self, process: Process, at: int) -> None:
        services, program = self._services, self.program
        if not self.started_at:
            self.started_at = at
            services.journal.events.append(Started(self.id, at, program.persistent and not process.is_set_up))
        self.process, process.on_stop = process, self._on_stop
        process.on_output, process.on_record, process.on_exit = self._on_output, self._on_record, self._on_exit
        if process.hooks_done or not self.command.has_hooks:
            self._make_mask()
        while process.early_output:
            self._on_output(*process.early_output.pop(0))
        now = time.monotonic()
        self._read_report_at = now + _REPORT_POLL_S
        self._timeout_at = now + program.timeout / 1000 if program.timeout else NEVER
        sample_at = now + (_FIRST_PYTHON_SAMPLE_S if self.command.python else _FIRST_SAMPLE_S)
        if program.memory_limit:  # A persistent worker may grow over many runs that are each too short for a sample.
            sample_at = min(now + _FIRST_SAMPLE_S, process.meter.due_at)
        process.meter.due_at = sample_at
        services.loop.wake_by(min(sample_at, self._timeout_at, self.deadline, self.slow_at))

    def _create_files(self, process: Process | None) -> str:
        """Returns the path for payloads, which stays the same for all runs of a process."""
        program, account = self.program, self.program.account
        path = f"{self._services.files.place(account)}/{self.id}"
        self._report = Report(f"{path}.report")
        self.variables["TASK_REPORT"] = self._report.path
        self.variables["TASK_PAYLOAD_FILE"] = ""
        if account:  # Another user cannot create files in that folder.
            self._report.exists = True
            create(self._report.path, b"", account)
        payload_path = (process and process.payload_path) or f"{path}.json"
        if self._payload is not None:
            self._payload_path = self.variables["TASK_PAYLOAD_FILE"] = payload_path
            if account or not program.persistent:  # A persistent worker writes the file itself, when it is needed.
                create(payload_path, self._payload.encode(errors="backslashreplace"), account)
        if self.command.reads_as_it_goes:
            self._script_file = ScriptFile(program.script)
        return payload_path

    def mask_in(self, process: Process) -> Mask:
        mask = mask_for(self.command.environment, frozenset(process.hook_variables), self.program.secrets)
        own = input_secrets(self.variables, self.program.secrets) if self.variables.get("TASK_INPUTS") else ()
        return Mask([*mask.secrets, *own, *map(encode, self._secrets)]) if own or self._secrets else mask

    def _make_mask(self) -> Mask:
        assert self.process
        self._mask = self.mask_in(self.process)
        if self._capture:
            self._capture.set_mask(self._mask, time.monotonic())
            self._services.loop.wake_by(self._capture.deadline())
        return self._mask

    def _output(self) -> Capture:
        self._capture = self._capture or Capture(self.id, self._services.journal, self._mask)
        return self._capture

    def _on_output(self, stream: int, data: bytes) -> None:
        if not data:
            self._finish_if_pipes_closed()
            return
        now = time.monotonic()
        if self._quiet_s:
            self._pipes_quiet_at = min(now + self._quiet_s, self._pipes_timeout_at)
            if stream == 2:
                self._stderr_quiet_at = now + self._quiet_s
        self._output().write(stream, data, now)
        self._services.loop.wake_by(self._output().deadline())

    def _on_record(self, kind: str, text: bytes) -> None:
        process, processes = self.process, self._services.processes
        assert process
        if kind == Record.RUN_DONE and self.program.persistent:
            if not self._termination:
                processes.drain(process)
                self._exited_at = now_ms()
                code, is_quick, *job_usage = map(int, text.split())
                process.is_quick = bool(is_quick)
                if self._capture and self._capture.total_bytes > LOG_BYTES // 2:  # It could fill an unread pipe.
                    process.pause_handouts()
                self._finish(code, job_usage)
        elif kind == Record.SET_UP:
            process.is_set_up = True
            self._services.journal.events.append(Started(self.id, now_ms()))
        elif kind == Record.ERROR:
            self._error = text
        elif kind == Record.RESULT:
            self._returned = text
        elif kind == Record.SKIPPED:
            self._skipped = True
        elif kind == Record.HOOKS_DONE:
            process.hooks_done = True
            self._make_mask()
        elif kind == Record.EXITING:
            self._move()
        elif not kind.startswith("TASK_") or kind in self.program.secrets:
            process.hook_variables.add((kind, os.fsdecode(text)))

    def _on_stop(self) -> None:
        """A process that is suspended before the run began in it is killed, and so the run moves."""
        if self.process and self._may_move and self.process.has_unread():
            self.process.kill()

    def _move(self) -> bool:
        """The run never began in its process, so it can have another without counting as an attempt."""
        if not self.process or not self._may_move or self._termination:
            return False
        self.process.release()
        self.process, self._mask, self._error = None, None, b""
        self._moves += 1
        self._services.on_process_lost(self)
        return True

    def _on_exit(self) -> None:
        assert self.process
        if self.process.left_unread and self._move():
            return
        self._exited_at, self._timeout_at = now_ms(), NEVER
        now = time.monotonic()
        if self._termination:
            self._check_termination_at = now
        else:
            self._quiet_s = _QUIET_AFTER_FAILURE_S if self.process.code else _QUIET_AFTER_SUCCESS_S
            self._pipes_quiet_at, self._pipes_timeout_at = now + self._quiet_s, now + _MAX_PIPES_WAIT_S
        self._services.loop.wake_by(min(self._check_termination_at, self._pipes_quiet_at))
        self._finish_if_pipes_closed()

    def _finish_if_pipes_closed(self) -> None:
        if self.process and self._exited_at and not self._termination and not self.process.pipes:
            self._finish(self.process.code)

    def marks(self) -> set[str]:
        """What ties a process to this run after it has left the run's session and its parent."""
        assert self.process
        return {self._report.path, *(f"pipe:[{os.fstat(fd).st_ino}]" for fd in self.process.pipes)}

    def terminate(self, status: str, message: str, *, at_once: bool = False) -> None:
        """End every process of the run. `at_once` leaves them no time to clean up, even if they were given some."""
        process = self.process
        if process and not self._termination and process.code is None:
            self._forced_outcome = Outcome(status, message)
            self._termination = Termination(process.pid, process.seen, self.marks(), is_alive=True)
            self._check_termination_at = time.monotonic()
            self._services.loop.wake_by(self._check_termination_at)
        if at_once and self._termination:
            self._termination.kill_at = min(self._termination.kill_at, time.monotonic())

    def sweep(self, now: float, read_table: Callable[[], ProcessTable]) -> None:
        assert self.process
        loop = self._services.loop
        if loop.is_due(self._timeout_at, now):
            self._timeout_at = NEVER
            self.terminate("timed_out", timeout_message(self.program))
        if loop.is_due(self.deadline, now):
            self.terminate("lost", _PAST_DEADLINE)
        if loop.is_due(self._read_report_at, now):
            self._read_report(last=False)
            # At a multiple of the interval, so that many long runs share one wake-up.
            interval = _REPORT_POLL_S if self._report.exists or now - self.begun < 5 else 1
            self._read_report_at = (now // interval + 1) * interval
            loop.wake_by(self._read_report_at)
        if self._capture:
            loop.wake_by(self._capture.send_if_due(now))
        if self._termination and loop.is_due(self._check_termination_at, now):
            self._advance(self._termination, read_table, now)
        elif loop.is_due(self._pipes_quiet_at, now):
            self._finish(self.process.code)

    def _advance(self, termination: Termination, read_table: Callable[[], ProcessTable], now: float) -> None:
        process = self.process
        assert process
        try:
            all_gone = termination.advance(read_table())
        except OSError:  # There is no descriptor to read /proc with, so only the run's process group can be ended.
            all_gone = True
            if process.code is None and now > termination.kill_at:
                kill_group(process.pid)
        if all_gone and (process.code is not None or termination.has_timed_out):
            self._services.processes.drain(process)
            self._finish(process.code)
        else:
            # On a machine with many processes, scans are spaced out to take at most a third of the launcher's time.
            self._check_termination_at = now + max(_TERMINATION_POLL_S, 3 * (time.monotonic() - now))
            self._services.loop.wake_by(self._check_termination_at)

    def _read_report(self, *, last: bool) -> None:
        if self._report.read(last=last):
            self._services.journal.events.append(Reported(self.id, self._report.progress, self._report.cursor))

    def _finish(self, code: int | None, job_usage: Sequence[int] = ()) -> None:
        """`code` is None if the process outlived KILL. `job_usage` is what a persistent worker has measured."""
        process = self.process
        assert process
        process.release()
        mask = self._mask or self._make_mask()
        has_late_output = process.code is not None and bool(process.pipes)
        if self._capture:
            (self._capture.send if has_late_output else self._capture.close)(time.monotonic())
        stderr = self._capture.stderr if self._capture else b""
        self._read_report(last=True)
        result = self._result()
        if self._forced_outcome:
            status, message = self._forced_outcome.status, one_line(encode(self._forced_outcome.message), mask)
        else:
            status, message = judge(self.program, self._evidence(process, code or 0, stderr), mask)
        if status == "failed" and (hint := relative_path_hint(self.program, message, stderr)):
            message = f"{message[: 998 - len(hint)]}; {hint}"
            self._output().write(2, encode(f"scriptrunner: {hint}\n"), time.monotonic(), last=True)
            self._output().send(time.monotonic())
        if has_late_output:
            self._services.late_output.add(process, self._output())
        exit_code, signal = (None, -code) if code and code < 0 else (code, None)
        ended_at = max(self._exited_at or now_ms(), self.started_at)
        tail = "" if status == "succeeded" else mask.text(plain_text(stderr))[-4000:]
        continues = status == "succeeded" and self._report.continues
        if (meter := process.meter).needs_last_sample:
            self._services.sample(self)
        cpu_ms, max_rss = meter.end_of_job(*job_usage) if job_usage else meter.end_of_process()
        retry = one_line(self._report.retry, mask) if self._report.retry and status != "succeeded" else ""
        how = exit_code, signal, message, tail, continues, result, cpu_ms, max_rss, retry
        self._services.on_end(self, Ended(self.id, status, self.started_at, ended_at, *how))

    def _result(self) -> str | None:
        """One that cannot be used fails the run, since later jobs may depend on it."""
        try:
            return self._returned.decode() if self._returned else self._report.result()
        except ValueError as error:
            self._report.problem = str(error)
            return None

    def _evidence(self, process: Process, code: int, stderr: bytes) -> Evidence:
        return Evidence(
            code=code,
            skipped=self._skipped,
            error=self._error or (self._report.error if code else b""),
            report_problem=self._report.problem,
            script_overwritten=bool(self._script_file and self._script_file.was_overwritten()),
            process_exited=process.code is not None,
            stderr=stderr,
            stderr_still_flowing=self._stderr_quiet_at > self._pipes_timeout_at and 2 in process.pipes.values(),
        )

    def clean_up(self) -> None:
        if self._script_file:
            self._script_file.close()
        # A living persistent worker removes its own payload file, if it is allowed to.
        is_removed = self.program.persistent and self.process and self.process.code is None and not self.program.account
        if self._payload_path and not is_removed:
            discard(self._payload_path)
        if self._report.exists:
            discard(self._report.path)
