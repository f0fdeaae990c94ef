"""Gives runs their warm processes, and has children forked ahead ("spares") for the runs that are about to be due."""

from __future__ import annotations

import os
import resource
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from runner.launcher.event_loop import NEVER, EventLoop
from runner.launcher.forkserver.connection import Deliver, Fork, Forkserver
from runner.launcher.forkserver.diagnostics import write_note
from runner.launcher.forkserver.preload_policy import Scan, is_standard
from runner.launcher.forkserver.scanner import Scanner
from runner.launcher.process.command import Command
from runner.launcher.process.registry import Processes
from runner.launcher.process.sources import Signatures
from runner.launcher.process.spawn import CannotStart, Setting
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
# Each kind of forkserver is started only while there are fewer than so many in all.
MAX_FOR_TAILORED = 6  # One that imports exactly what a script does.
MAX_FOR_PACKAGES = 9  # One that imports only a script's third-party packages.
MAX_FORKSERVERS = 12  # One that imports nothing, and so can serve any script.
MIN_IDLE_TO_EVICT_S = 10

Modules = tuple[str, ...]


class _Key(NamedTuple):
    """What must be the same for two commands to share a forkserver."""

    python: tuple[str, ...]
    setting: Setting
    environment: frozenset[tuple[str, str]]
    preload_py: str
    preload: Modules
    folders: tuple[str, ...]  # Those that the preloading can import from.
    imports: frozenset[str]
    held_imports: frozenset[str]


class Pool:
    def __init__(self, loop: EventLoop, processes: Processes, notes: str) -> None:
        self.enabled = False
        self._loop = loop
        self._processes = processes
        self._notes = notes
        limit = process_limit()
        self._max_idle = limit * IDLE_SHARE if limit >= MIN_PROCESS_LIMIT else 0
        self._forkservers: list[Forkserver] = []  # Retired ones too, until they have exited.
        self._by_key: dict[_Key, Forkserver] = {}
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
        for forkserver in self._forkservers:
            if command in forkserver.spares:
                forkserver.drop_spares(lambda fork: fork.command is command)

    def replace_if_stuck(self, command: Command) -> None:
        """A run has given up waiting. If its forkserver seems to be stuck, the next run gets a new one."""
        for forkserver in self._forkservers:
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
            for forkserver in self._forkservers:
                forkserver.drop_spares(lambda fork: fork.command.program.hooks.bootstrap_py == hook)

    def retire_all(self) -> None:
        self._unscanned_spares.clear()
        for forkserver in self._forkservers:
            if not forkserver.is_retired:
                forkserver.retire(cancel_waiting=True)

    def kill_all(self) -> None:
        for forkserver in self._forkservers:
            forkserver.kill()

    def sweep(self, now: float) -> None:
        if unscanned := dict(self._unscanned_runs) | self._unscanned_spares:
            self._scanner.start(list(unscanned))
        for forkserver in self._forkservers:
            forkserver.drop_spares(lambda fork: self._loop.is_due(fork.expires_at, now))
            timeout = PRELOAD_IDLE_TIMEOUT_S if forkserver.preload_py else IDLE_TIMEOUT_S
            if not forkserver.is_retired and self._loop.is_due(forkserver.needed_at + timeout, now):
                forkserver.retire()
        self._by_key = {key: forkserver for key, forkserver in self._by_key.items() if not forkserver.is_retired}
        self._forkservers = [each for each in self._forkservers if not each.is_retired or each.process.code is None]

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
            for forkserver in self._forkservers:
                if command in forkserver.spares and forkserver.is_current(now, check_installed=True):
                    for fork in forkserver.spares[command]:
                        fork.expires_at = max(fork.expires_at, at + SPARE_TIMEOUT_S)
                        count -= 1
            for _ in range(count):
                self._add_spare(command, scans[command], at, now)
        if self._unscanned_spares:
            self._loop.wake_by(now)

    def _find_spare(self, command: Command, now: float) -> Forkserver | None:
        for forkserver in self._forkservers:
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
        count = sum(sum(map(len, forkserver.spares.values())) for forkserver in self._forkservers)
        if count < min(MAX_SPARES, self._max_idle) and self._can_warm(command):
            with suppress(OSError, ValueError, CannotStart):  # The run itself will report it.
                if forkserver := self._request_fork(command, scan, at, now):
                    forkserver.send_requests()

    def _request_fork(self, command: Command, scan: Scan, at: float, now: float) -> Forkserver | None:
        """Returns the forkserver that has the request among its spares."""
        imports = scan.script_imports
        held: Modules = ()
        if hook := command.program.hooks.bootstrap_py:
            # The bootstrap runs first. The script's imports are made ahead only once a run has shown it harmless.
            is_harmless = self._bootstrap_effects.get((hook, command.bootstrap_signature)) == ""
            imports, held = scan.bootstrap_imports, imports if is_harmless else ()
        if forkserver := self._choose(command, imports, held, now):
            missing = [module for module in imports if module not in forkserver.imports]
            instructions = self._processes.instructions(
                command, imports=missing, held_imports=held, bootstrap_imports=scan.bootstrap_imports
            )
            forkserver.needed_at = max(forkserver.needed_at, at)
            forkserver.add_spare(Fork(command, scan, instructions, at + SPARE_TIMEOUT_S))
            self._loop.wake_by(at + SPARE_TIMEOUT_S)
        return forkserver

    def _choose(self, command: Command, imports: Modules, held_imports: Modules, since: float) -> Forkserver | None:
        """A forkserver that has imported nothing but what this command would. Its child imports the rest."""
        preload_py = command.program.hooks.preload_py
        folders = (*command.folders, *command.last_folders) if command.preload else ()
        folders += (command.program.root,) if preload_py else ()
        shared = command.find_python(), command.setting, command.environment, preload_py, command.preload, folders
        options: list[tuple[Modules, Modules, int]] = []
        if not preload_py:  # Scripts share one forkserver for each _preload.py, so that it really runs once.
            options.append((imports, held_imports, MAX_FOR_TAILORED))
            if packages := tuple(module for module in imports if not is_standard(module)):
                options.append((packages, (), MAX_FOR_PACKAGES))
        for modules, held, limit in [*options, ((), (), MAX_FORKSERVERS)]:
            key = _Key(*shared, frozenset(modules), frozenset(held))
            forkserver = self._by_key.get(key)
            if not forkserver or not forkserver.is_current(since, check_installed=True):
                if not self._make_room(limit):
                    continue
                forkserver = Forkserver(self._processes, self._notes, self.free_resources, command, modules, held)
                self._by_key[key] = forkserver
                self._forkservers.append(forkserver)
            if not forkserver.is_unusable and not forkserver.is_shadowed_for(command):
                return forkserver
        return None

    def _make_room(self, limit: int) -> bool:
        living = [each for each in self._forkservers if not (each.is_retired or each.is_unusable)]
        limit = int(min(limit, self._max_idle))
        if len(living) != limit:
            return len(living) < limit
        evictable = (forkserver for forkserver in living if not forkserver.preload_py)
        oldest = min(evictable, key=lambda forkserver: forkserver.needed_at, default=None)
        if not oldest or oldest.queue or oldest.needed_at > time.monotonic() - MIN_IDLE_TO_EVICT_S:
            return False
        oldest.retire()
        return True


def process_limit() -> float:
    """How many processes this launcher's user, service or container may have."""
    limits = [float("inf")]
    soft = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if soft >= 0 and os.geteuid() != 0:  # It does not apply to root.
        limits.append(soft)
    for folder in _control_groups():
        with suppress(OSError, ValueError), open(f"{folder}/pids.max") as file:
            limits.append(int(file.read()))
    return min(limits)


def _control_groups() -> list[str]:
    """Ours and those above it, in version 2 and in the `pids` hierarchy of version 1."""
    folders = []
    with suppress(OSError), open("/proc/self/cgroup") as file:
        for line in file:
            _, controller, path = line.rstrip("\n").split(":", 2)
            if controller in ("", "pids"):
                parts = path.rstrip("/").split("/")
                folders += [f"/sys/fs/cgroup/{controller}{'/'.join(parts[: n + 1])}" for n in range(len(parts))]
    return folders
