"""Gives runs their warm processes, and has children forked ahead ("spares") for the runs that are about to be due."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from runner.launcher.event_loop import NEVER, EventLoop
from runner.launcher.forkserver.connection import Deliver, Fork, Forkserver
from runner.launcher.forkserver.notes import write_note
from runner.launcher.forkserver.preload_policy import Scan
from runner.launcher.forkserver.process_limit import process_limit
from runner.launcher.forkserver.scanner import Scanner
from runner.launcher.forkserver.selection import Forkservers
from runner.launcher.process.command import Command
from runner.launcher.process.registry import Processes
from runner.launcher.process.sources import Signatures
from runner.launcher.process.spawn import CannotStart
from runner.model.file_signature import Signature

MAX_SPARES = 256
SPARE_TIMEOUT_S = 5.0  # Counted from the time that it was meant for.
REPEAT_WINDOW_S = 0.5  # A command that starts twice within this time gets a spare for its next run.
IDLE_TIMEOUT_S = 75.0  # Longer than a minute, so that a task that runs each minute keeps its forkserver.
PRELOAD_IDLE_TIMEOUT_S = 900.0
STARTUP_TIMEOUT_S = 60.0
SHORTAGE_PAUSE_S = 60.0
MIN_PROCESS_LIMIT = 64  # Under a lower limit on processes, all of them are left to the runs.
IDLE_SHARE = 1 / 8  # Of a higher limit, forkservers take at most this share, and so do spares.


class Pool:
    def __init__(self, loop: EventLoop, processes: Processes, notes: str) -> None:
        self.enabled = False
        self._loop = loop
        self._processes = processes
        self._notes = notes
        limit = process_limit()
        self._max_idle = limit * IDLE_SHARE if limit >= MIN_PROCESS_LIMIT else 0
        self._forkservers = Forkservers(partial(Forkserver, processes, notes, self.free_resources), self._max_idle)
        self._scanner = Scanner(loop, self._on_scanned, self.free_resources)
        self._unscanned_runs: list[tuple[Command, Deliver]] = []
        self._unscanned_spares: dict[Command, tuple[int, float]] = {}  # How many are wanted, and for what time.
        self._last_starts: dict[Command, float] = {}
        self._paused_until = 0.0
        # By path and signature, how each bootstrap was seen to affect imports: empty if it did not.
        self._bootstrap_effects: dict[tuple[str, Signature], str] = {}

    def acquire(self, command: Command, deliver: Deliver, now: float) -> bool:
        """False: start it cold. Otherwise `deliver` is called, now or later. The run was ready by the time `now`."""
        if not self._can_warm(command):
            return False
        if not (scan := self._scanner.get(command)):
            self._unscanned_runs.append((command, deliver))
            self._loop.wake_by(now)  # The sweep starts one scan for all the runs that need it.
            return True
        is_repeating = now - self._last_starts.get(command, -NEVER) < REPEAT_WINDOW_S
        self._last_starts[command] = now
        forkserver = self._find_spare(command, now) or self._request_fork(command, scan, now, now)
        if not forkserver:
            return False
        forkserver.needed_at = now
        forkserver.take_spare(command, deliver)
        if is_repeating and not command.program.persistent:
            self._add_spare(command, scan, now, now)
        forkserver.send_requests()
        return True

    def prepare(self, commands: Sequence[Command], at: float) -> None:
        """Have a spare ready at that time for each of the commands, which may repeat."""
        self._prepare({command: (count, at) for command, count in Counter(commands).items()})

    def drop_spares(self, command: Command) -> None:
        """The command is out of date, or its task is gone."""
        self._unscanned_spares.pop(command, None)
        self._last_starts.pop(command, None)
        for forkserver in self._forkservers.all:
            if command in forkserver.spares:
                forkserver.drop_spares(lambda fork: fork.command is command)

    def replace_if_stuck(self, command: Command) -> None:
        """A run has given up waiting. If its forkserver seems to be stuck, the next run gets a new one."""
        for forkserver in self._forkservers.all:
            is_stuck = not forkserver.is_ready and time.time_ns() - forkserver.process.born_ns > STARTUP_TIMEOUT_S * 1e9
            if is_stuck and any(fork.command is command for fork in forkserver.queue):
                forkserver.retire()

    def free_resources(self) -> None:
        """The machine is short of processes, memory or descriptors. Runs start cold for a while."""
        self._paused_until = time.monotonic() + SHORTAGE_PAUSE_S
        self.retire_all()

    def note_bootstrap_effect(self, command: Command, effect: str) -> None:
        """Once a bootstrap has been seen to affect imports, none are made ahead of it again."""
        hook, signature = key = command.program.hooks.bootstrap_py, command.bootstrap_signature
        if self._bootstrap_effects.get(key):
            return
        self._bootstrap_effects[key] = effect
        if effect:
            reason = f"its imports are not preloaded: {hook} {effect}"
            write_note(self._notes, hook, reason, Signatures({hook: signature}))
            for forkserver in self._forkservers.all:
                forkserver.drop_spares(lambda fork: fork.command.program.hooks.bootstrap_py == hook)

    def retire_all(self) -> None:
        self._unscanned_spares.clear()
        for forkserver in self._forkservers.all:
            if not forkserver.is_retired:
                forkserver.retire(cancel_waiting=True)

    def kill_all(self) -> None:
        for forkserver in self._forkservers.all:
            forkserver.kill()

    def sweep(self, now: float) -> None:
        if unscanned := dict(self._unscanned_runs) | self._unscanned_spares:
            self._scanner.start(list(unscanned))
        for forkserver in self._forkservers.all:
            forkserver.drop_spares(lambda fork: self._loop.is_due(fork.expires_at, now))
            timeout = PRELOAD_IDLE_TIMEOUT_S if forkserver.preload_py else IDLE_TIMEOUT_S
            if not forkserver.is_retired and self._loop.is_due(forkserver.needed_at + timeout, now):
                forkserver.retire()
        self._forkservers.forget_retired()

    def _can_warm(self, command: Command) -> bool:
        return self.enabled and self._max_idle > 0 and not command.why_cold and time.monotonic() >= self._paused_until

    def _on_scanned(self) -> None:
        runs, self._unscanned_runs = self._unscanned_runs, []
        for _, deliver in runs:
            deliver(None)
        wanted, self._unscanned_spares = self._unscanned_spares, {}
        self._prepare(wanted)

    def _prepare(self, wanted: dict[Command, tuple[int, float]]) -> None:
        now, scans = time.monotonic(), {}
        for command in filter(self._can_warm, wanted):
            if scan := self._scanner.get(command):
                scans[command] = scan
            else:
                self._unscanned_spares[command] = wanted[command]
        # The commonest lists of imports come first, and so get the tailored forkservers.
        shares = Counter(scan.script_imports for scan in scans.values())
        for command in sorted(scans, key=lambda command: -shares[scans[command].script_imports]):
            count, at = wanted[command]
            for forkserver in self._forkservers.all:
                if command in forkserver.spares and forkserver.is_current(now, check_installed=True):
                    for fork in forkserver.spares[command]:
                        fork.expires_at = max(fork.expires_at, at + SPARE_TIMEOUT_S)
                        count -= 1
            for _ in range(count):
                self._add_spare(command, scans[command], at, now)
        if self._unscanned_spares:
            self._loop.wake_by(now)

    def _find_spare(self, command: Command, now: float) -> Forkserver | None:
        for forkserver in self._forkservers.all:
            if command in forkserver.spares:
                is_current = forkserver.is_current(now, check_installed=False)
                if (
                    is_current
                    and forkserver.python == command.find_python()
                    and not forkserver.is_shadowed_for(command)
                ):
                    return forkserver
                forkserver.drop_spares(lambda fork: fork.command is command)
        return None

    def _add_spare(self, command: Command, scan: Scan, at: float, now: float) -> None:
        count = sum(sum(map(len, forkserver.spares.values())) for forkserver in self._forkservers.all)
        if count < min(MAX_SPARES, self._max_idle) and self._can_warm(command):
            with suppress(OSError, ValueError, CannotStart):  # The run itself will report it.
                if forkserver := self._request_fork(command, scan, at, now):
                    forkserver.send_requests()

    def _request_fork(self, command: Command, scan: Scan, at: float, now: float) -> Forkserver | None:
        """Returns the forkserver that has the request among its spares."""
        imports, held = scan.script_imports, scan.script_imports[:0]
        if hook := command.program.hooks.bootstrap_py:
            # The bootstrap runs first. The script's imports are made ahead only once a run has shown it harmless.
            is_harmless = self._bootstrap_effects.get((hook, command.bootstrap_signature)) == ""
            imports, held = scan.bootstrap_imports, imports if is_harmless else ()
        if forkserver := self._forkservers.choose(command, imports, held, now):
            missing = [module for module in imports if module not in forkserver.imports]
            instructions = self._processes.instructions(
                command, imports=missing, held_imports=held, bootstrap_imports=scan.bootstrap_imports
            )
            forkserver.needed_at = max(forkserver.needed_at, at)
            forkserver.add_spare(Fork(command, scan, instructions, at + SPARE_TIMEOUT_S))
            self._loop.wake_by(at + SPARE_TIMEOUT_S)
        return forkserver
