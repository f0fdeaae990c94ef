"""The launcher's side of one forkserver: its state, and the children that it is asked for. See child/forkserver.py."""

from __future__ import annotations

import _socket
import os
import sys
import time
from collections import deque
from collections.abc import Callable

from runner.launcher.child.channel import MAX_MARKER_BYTES, MAX_TITLE_BYTES, Record
from runner.launcher.forkserver.diagnostics import subject_under, write_note
from runner.launcher.forkserver.plans import Plan
from runner.launcher.process.command import Command
from runner.launcher.process.kill_tree import kill_group
from runner.launcher.process.meter import Totals
from runner.launcher.process.registry import Process, Processes
from runner.launcher.process.sources import Signatures, Sources
from runner.model.file_signature import signature_of

_MAX_FORKS_IN_FLIGHT = 4
_INSTALLED_CHECK_SHARE = 1 / 50  # Installed modules are many, so checking their files may take only this much time.

Deliver = Callable[["Process | None"], None]  # Gets the run's process; or None, and then the run asks again.


class Fork:
    """A request for one child. It is a spare until a run takes it."""

    def __init__(
        self,
        command: Command,
        plan: Plan | None,
        instructions: bytes,
        expires_at: float,
        on_fault: Callable[[str], None],
    ) -> None:
        self.command = command
        self.plan = plan
        self.instructions = instructions
        self.expires_at = expires_at
        self.on_fault = on_fault
        self.memory = 0  # What it is expected to take while it waits.
        self.is_watched = False
        self.process: Process | None = None
        self.deliver: Deliver | None = None  # Set while a run is waiting for it.


class Forkserver:
    def __init__(
        self,
        processes: Processes,
        notes: str,
        on_shortage: Callable[[], None],
        command: Command,
        plan: Plan | None,
        memory: int,
    ) -> None:
        """Starts the process, with the interpreter, variables and preloads of `command`, and what the plan shares."""
        program, python = command.program, command.find_python()
        self._processes = processes
        self._notes = notes
        self._on_shortage = on_shortage
        self.python = python
        steps = plan.parts.texts[: len(plan.parts.shareable)] if plan else ()
        self.step_count = len(steps)
        self.memory = memory  # With that of its spares.
        self.preload_py = program.hooks.preload_py
        self._note_file = self.preload_py or program.script  # The file that `check` finds our notes under.
        self.is_ready = False
        self.is_retired = False
        self.is_unusable = False  # It cannot be forked. We keep it, so that its runs start cold without a new attempt.
        self.needed_at = time.monotonic()
        self.tasks: set[str] = set()  # All that it has been asked to fork for.
        self.spares: dict[Command, list[Fork]] = {}
        self.queue: deque[Fork] = deque()  # Requests that have not been sent.
        self._in_flight: deque[Fork] = deque()
        self._children: set[int] = set()
        self._exited: tuple[int, int] | None = None  # The pid and exit code of a child that it is about to reap.
        self._installed = Signatures()
        self._checked_at = self._check_installed_at = 0.0
        sources = Sources()  # Before it starts, so that no change can slip in between.
        sources.add_folder(program.cwd)
        sources.files.add([python[0], self.preload_py, "/etc/localtime"])
        learned_at_ns = plan.learned_at_ns if plan else 0
        instructions = processes.instructions(command, is_forkserver=True, steps=steps, learned_at_ns=learned_at_ns)
        # The blanks reserve the memory that each child writes its own command line and TASK_REPORT into.
        argv = [*processes.entry_command(python, command.setting), " " * MAX_TITLE_BYTES]
        env = {**program.env, "TASK_REPORT": " " * MAX_MARKER_BYTES}
        self.process = process = processes.spawn(argv, env, command.setting, channel=True)
        process.sources, process.on_record, process.on_exit = sources, self._on_record, self._on_exit
        process.on_plan_fault = self._on_plan_fault
        processes.send(process, instructions)

    def is_current(self, since: float, *, check_installed: bool) -> bool:
        """Whether nothing that it loaded had changed by the time `since`. If something had, it is retired."""
        if self.is_retired:
            return False
        sources, is_current = self.process.sources, True
        if not self.is_ready and not self.is_unusable:  # With a full check, new runs could keep it from ever starting.
            is_current = sources.files.get(self.preload_py, ()) == signature_of(self.preload_py)
        elif self._checked_at < since:
            self._checked_at = time.monotonic()
            is_current = sources.is_current()
        if is_current and check_installed and self.is_ready and (now := time.monotonic()) > self._check_installed_at:
            is_current = self._installed.is_current()
            self._check_installed_at = now + (time.monotonic() - now) / _INSTALLED_CHECK_SHARE
        if not is_current:
            self.retire()
        return is_current

    def add_spare(self, fork: Fork) -> None:
        self.spares.setdefault(fork.command, []).append(fork)
        self.queue.append(fork)
        self.tasks.add(fork.command.program.task)
        self.memory += fork.memory

    def take_spare(self, command: Command, deliver: Deliver) -> None:
        fork = self.spares[command][0]
        self._unlist(fork)
        fork.deliver = deliver
        if fork.process and fork.process.pid:
            self._hand_over(fork, fork.process)
        elif fork in self.queue:  # It goes before those that no run is waiting for.
            self.queue.remove(fork)
            self.queue.insert(sum(1 for other in self.queue if other.deliver), fork)

    def drop_spares(self, which: Callable[[Fork], bool] = lambda _: True) -> None:
        for fork in [fork for forks in self.spares.values() for fork in forks if which(fork)]:
            self._cancel(fork)

    def send_requests(self) -> None:
        while self.process.channel and self.is_ready and self.queue and len(self._in_flight) < _MAX_FORKS_IN_FLIGHT:
            fork = self.queue.popleft()
            setting, stdin = fork.command.setting, fork.command.program.stdin
            try:
                process = self._processes.connect(setting, stdin, self._send_fds, channel=True, awaits_runs=True)
            except OSError:
                self._cancel(fork)
                self._on_shortage()
                continue
            fork.process, process.on_output = process, process.keep_early_output
            process.on_plan_fault = fork.on_fault
            self._processes.send(process, fork.instructions)
            self._in_flight.append(fork)
        if self.is_retired and not (self.queue or self._in_flight or self._children):
            self._processes.close_channel(self.process)
            if not self.is_ready:
                self.kill()

    def retire(self, *, cancel_waiting: bool = False) -> None:
        """It takes no more requests, and exits when its children have."""
        self.is_retired = True
        self.drop_spares()
        if cancel_waiting or not self.is_ready:  # Runs should not wait for a _preload.py that has since been edited.
            self._cancel_all()
        self.send_requests()

    def kill(self) -> None:
        if self.process.code is None:
            kill_group(self.process.pid)

    def _send_fds(self, _: Process, fds: dict[int, int]) -> None:
        assert self.process.channel
        packed = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds.values())
        self.process.channel.socket.sendmsg([b"f"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])

    def _on_record(self, kind: str, data: bytes) -> None:
        text = os.fsdecode(data)
        if kind == Record.FORKED:
            self._on_forked(self._in_flight.popleft(), int(text))
        elif kind == Record.EXITED:
            self._pass_on_exit(None)
            pid, code = map(int, text.split())
            self._exited = pid, code
        elif kind == Record.REAPED:
            cpu_us, peak, faults = map(int, text.split())
            self._pass_on_exit(Totals(cpu_us / 1e6, peak, faults))
        elif kind == Record.STOPPED:
            self._processes.stopped(int(text))
        elif kind == Record.INSTALLED_FILE:
            self._installed.add([text], self.process.born_ns)
        elif kind == Record.ERROR:
            self._mark_unusable(text)
        elif kind == Record.READY:
            self.is_ready = True
            if self.preload_py:
                write_note(self._notes, subject_under(self.python, self._note_file), "", Signatures())
        self.send_requests()

    def _on_plan_fault(self, fault: str) -> None:
        """It is exiting. The plans are corrected before their runs ask again."""
        self.is_retired = True
        for on_fault in {fork.plan: fork.on_fault for fork in self.queue}.values():
            on_fault(fault)
        self.retire()

    def _pass_on_exit(self, totals: Totals | None) -> None:
        if self._exited:
            (pid, code), self._exited = self._exited, None
            self._children.discard(pid)
            self._processes.exited(pid, code, totals)

    def _on_forked(self, fork: Fork, pid: int) -> None:
        assert fork.process
        if not pid:
            self._cancel(fork)
            self._on_shortage()
            return
        self._processes.register(fork.process, pid)
        self._children.add(pid)
        fork.process.on_exit = lambda: self._cancel(fork)
        if fork.deliver:
            self._hand_over(fork, fork.process)

    def _hand_over(self, fork: Fork, process: Process) -> None:
        deliver, fork.deliver = fork.deliver, None
        assert deliver
        process.release()
        process.plan_records = [] if fork.is_watched else None
        process.has_tentative_plan = bool(fork.plan and not fork.plan.is_from_success)
        if fork.is_watched or fork.command.program.persistent:
            process.sources.inherit(self.process.sources)
        deliver(process)

    def _on_exit(self) -> None:
        """The launcher inherits its children, and their runs go on."""
        self._pass_on_exit(None)
        if not (self.is_ready or self.is_unusable or self.is_retired):
            self._mark_unusable(f"the warm interpreter ended with status {self.process.code} as it started")
        self._children.clear()
        self.is_retired |= self.is_ready
        self._cancel_all()
        while self._in_flight:
            self._cancel(self._in_flight.popleft())

    def _mark_unusable(self, reason: str) -> None:
        self.is_unusable, self.needed_at = True, time.monotonic()
        signatures = Signatures(self.process.sources.files)
        signatures.add([self._note_file])
        write_note(self._notes, subject_under(self.python, self._note_file), f"starts cold: {reason}", signatures)
        # If the changes that it made as it started counted, the waiting runs would start it again for ever.
        self.process.sources.accept_changes()
        self._cancel_all()

    def _unlist(self, fork: Fork) -> None:
        spares = self.spares.get(fork.command, [])
        if fork in spares:
            spares.remove(fork)
            self.memory -= fork.memory
            if not spares:
                del self.spares[fork.command]

    def _cancel(self, fork: Fork) -> None:
        self._unlist(fork)
        deliver, fork.deliver = fork.deliver, None
        if fork.process:
            fork.process.release()
            self._processes.close_channel(fork.process)
        elif fork in self.queue:
            self.queue.remove(fork)
        if deliver:
            deliver(None)

    def _cancel_all(self) -> None:
        self.drop_spares()
        while self.queue:
            self._cancel(self.queue.popleft())
