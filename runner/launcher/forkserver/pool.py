"""Warm parents, and the children that are forked from them ahead of their runs."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from runner.launcher.child.channel import LONGEST_MARKER, LONGEST_TITLE, Record
from runner.launcher.event_loop import EventLoop
from runner.launcher.file_signature import Signatures
from runner.launcher.forkserver.notes import under, write_note
from runner.launcher.forkserver.preload_policy import is_standard, local_modules
from runner.launcher.forkserver.process_limit import process_limit
from runner.launcher.process.command import Command
from runner.launcher.process.registry import Process, Processes
from runner.launcher.process.sources import Sources
from runner.launcher.process.spawn import CannotStart, Setting
from runner.launcher.wire import frame
from runner.model.file_signature import signature_of

_TAILORED = 6  # While there are fewer parents, a new one imports exactly what its first script does.
_SHARED = 9  # The rest of the room is kept for parents that import nothing, which can serve any script.
_MOST_PARENTS = 12
_MOST_SPARES = 256
_IDLE = 75.0  # Longer than a minute, so that a task that runs each minute keeps its parent.
_IDLE_WITH_HOOK = 900.0
_STUCK = 60.0
_SPARE_LIFE = 5.0  # After the time that it was meant for.
_LOOPING = 0.5  # A program that starts again within this gets its next process forked at once.
_FORKS_AT_ONCE = 4
_FEWEST_PROCESSES = 64  # Under a lower limit on processes, all of them are left to the runs.
_IDLE_SHARE = 8  # Of a higher limit, parents take one part in so many at most, and so do spares.
_SHORTAGE_PAUSE_S = 60.0


class Family(NamedTuple):
    """What must be the same for two programs to share a parent."""

    python: tuple[str, ...]
    setting: Setting
    environment: frozenset[tuple[str, str]]
    preload_py: str
    preload: tuple[str, ...]
    folders: tuple[str, ...]  # Those that the preloading can import from.


class Imports(NamedTuple):
    """What a parent has imported."""

    loaded: frozenset[str]
    held: frozenset[str]  # Until a bootstrap has run. See child/held_imports.py.


class Parent:
    def __init__(self, family: Family, imports: Imports, process: Process, subject: str) -> None:
        self.family = family
        self.imports = imports
        self.process = process
        self.subject = subject  # The file that a note on it is about.
        self.ready = self.retired = False
        self.refusal = ""  # Why it cannot be forked. It is remembered for as long as it would have lived.
        self.sought: set[str] = set()  # The top-level names that its imports looked for.
        self.folders: list[str] = []  # On its sys.path, but no installer's: scripts may well write there.
        self.found: list[str] = []  # The sought names that those held.
        self.installed = Signatures()
        self.check_installed_at = 0.0
        self.queue: deque[Fork] = deque()
        self.forking: deque[Fork] = deque()
        self.children: set[int] = set()
        self.needed_at = time.monotonic()


class Fork:
    def __init__(self, command: Command, parent: Parent, brief: bytes, expires: float) -> None:
        self.command = command
        self.parent = parent
        self.brief = brief
        self.expires = expires
        self.process: Process | None = None
        self.deliver: Callable[[Process | None], None] | None = None  # Set once a run is waiting for it.
        self.dropped = False


class Pool:
    def __init__(self, loop: EventLoop, processes: Processes, notes: str) -> None:
        self.enabled = False
        self._loop = loop
        self._processes = processes
        self._notes = notes
        self._parents: dict[tuple[Family, Imports], Parent] = {}
        limit = process_limit()
        self._most_idle = limit / _IDLE_SHARE if limit >= _FEWEST_PROCESSES else 0
        self._paused_until = 0.0
        self._retired: set[Parent] = set()
        self._spares: dict[Command, list[Fork]] = {}
        self._verdicts: dict[tuple[str, tuple[int, ...]], str] = {}  # What each bootstrap was seen to disturb.

    def acquire(self, command: Command, deliver: Callable[[Process | None], None], now: float) -> bool:
        """False: start it cold. Otherwise `deliver` gets a process, now or later; or None, to claim again."""
        if command.cold_starts:
            command.cold_starts -= 1
            return False
        if not self.enabled or command.why_cold:
            return False
        looping, command.last_start = now - command.last_start < _LOOPING, now
        fork = self._take_spare(command) or self._order(command, now)
        if not fork:
            return False
        parent = fork.parent
        parent.needed_at = now
        if fork.process and fork.process.pid:
            self._hand_over(fork, deliver)
        else:
            fork.deliver = deliver
            if fork in parent.queue:  # It goes before those that nobody is waiting for.
                parent.queue.remove(fork)
                parent.queue.insert(sum(1 for other in parent.queue if other.deliver), fork)
        if looping and not command.program.persistent:
            self._add_spare(command, now)
        self._pump(parent)
        return True

    def prepare(self, commands: Sequence[Command], at: float) -> None:
        wanted = Counter(command for command in commands if self.enabled and not command.why_cold)
        # The commonest lists of imports get the tailored parents.
        shares = Counter(command.script_imports for command in wanted)
        for command in sorted(wanted, key=lambda command: -shares[command.script_imports]):
            spares = self._spares.get(command, [])
            for fork in spares:
                fork.expires = max(fork.expires, at + _SPARE_LIFE)
                self._is_sound(fork.parent, thorough=True)
            for _ in range(wanted[command] - len(self._spares.get(command, []))):
                self._add_spare(command, at)

    def drop_spares(self, command: Command) -> None:
        for fork in list(self._spares.get(command, [])):
            self._drop(fork)

    def replace_if_stuck(self, command: Command) -> None:
        """A run has given up waiting. If its parent seems to be stuck, the next run gets a new one."""
        for parent in list(self._parents.values()):
            stuck = not parent.ready and time.time_ns() - parent.process.born_ns > _STUCK * 1e9
            if stuck and any(fork.command is command for fork in parent.queue):
                self._retire(parent)

    def free_resources(self) -> None:
        """The machine is short of something, which the runs need more than idle processes do."""
        self._paused_until = time.monotonic() + _SHORTAGE_PAUSE_S
        self.retire_all()

    def note_bootstrap_effect(self, command: Command, disturbance: str) -> None:
        """A run has seen what its bootstrap did. Once it has disturbed imports, none are made ahead of it again."""
        hook = command.program.hooks.bootstrap_py
        if disturbance and not self._disturbance(command):
            self._verdicts[hook, command.stamps[1]] = disturbance
            stamps = Signatures({hook: command.stamps[1]})
            write_note(self._notes, hook, f"its imports are not preloaded: {hook} {disturbance}", stamps)
            for other in [other for other in self._spares if other.program.hooks.bootstrap_py == hook]:
                self.drop_spares(other)
        elif not disturbance:
            self._verdicts.setdefault((hook, command.stamps[1]), "")

    def _disturbance(self, command: Command) -> str | None:
        """None while it is not known."""
        return self._verdicts.get((command.program.hooks.bootstrap_py, command.stamps[1]))

    def _add_spare(self, command: Command, at: float) -> None:
        with suppress(OSError, ValueError, CannotStart):
            if sum(map(len, self._spares.values())) < min(_MOST_SPARES, self._most_idle) and (
                fork := self._order(command, at)
            ):
                self._spares.setdefault(command, []).append(fork)
                self._loop.wake_by(fork.expires)
                self._pump(fork.parent)

    def _take_spare(self, command: Command) -> Fork | None:
        while command in self._spares:
            fork = self._spares[command][0]
            is_current = fork.parent.family.python == command.find_python() and self._is_sound(
                fork.parent, thorough=False
            )
            if is_current and not self._is_shadowed(fork.parent, command):
                self._unlist(fork)
                return fork
            self._drop(fork)
        return None

    def _order(self, command: Command, at: float) -> Fork | None:
        program = command.program
        if time.monotonic() < self._paused_until:
            return None
        folders = (*command.folders, *command.last_folders) if command.preload else ()
        folders += (program.root,) if program.hooks.preload_py else ()
        family = Family(
            command.find_python(),
            command.setting,
            command.environment,
            program.hooks.preload_py,
            command.preload,
            folders,
        )
        imports, held = command.script_imports, command.script_imports[:0]
        if program.hooks.bootstrap_py:  # It comes first. The script's imports wait until a run has shown it harmless.
            imports, held = command.hook_imports, imports if self._disturbance(command) == "" else ()
        parent = self._choose(command, family, imports, held)
        if not parent:
            return None
        parent.needed_at = max(parent.needed_at, at)
        brief = self._processes.instructions(command, [m for m in imports if m not in parent.imports.loaded], held)
        fork = Fork(command, parent, brief, at + _SPARE_LIFE)
        parent.queue.append(fork)
        return fork

    def _choose(
        self, command: Command, family: Family, imports: tuple[str, ...], held: tuple[str, ...]
    ) -> Parent | None:
        """A parent that has imported nothing but what this script would. Its child imports the rest."""
        options: list[tuple[tuple[str, ...], tuple[str, ...], int]] = [((), (), _MOST_PARENTS)]
        if not family.preload_py:  # Scripts share one parent for each _preload.py, so that it really runs once.
            shared = tuple(module for module in imports if not is_standard(module))
            options[:0] = [(imports, held, _TAILORED), *([(shared, (), _SHARED)] if shared else [])]
        for modules, held_modules, cap in options:
            parent = self._parents.get((family, Imports(frozenset(modules), frozenset(held_modules))))
            if not parent or not self._is_sound(parent, thorough=True):
                parent = self._start(command, family, modules, held_modules) if self._make_room(cap) else None
            if parent and not parent.refusal and not self._is_shadowed(parent, command):
                return parent
        return None

    def _make_room(self, cap: int) -> bool:
        living = [parent for parent in self._parents.values() if not parent.refusal]
        cap = int(min(cap, self._most_idle))
        if len(living) < cap or not cap:
            return bool(cap)
        oldest = min(living, key=lambda parent: parent.needed_at + 1e9 * bool(parent.family.preload_py))
        if len(living) > cap or oldest.needed_at > time.monotonic() - 10 or oldest.queue or oldest.family.preload_py:
            return False
        self._retire(oldest)
        return True

    def _start(self, command: Command, family: Family, modules: tuple[str, ...], held: tuple[str, ...]) -> Parent:
        # The blanks reserve the memory that each child writes its own command line and TASK_REPORT into.
        argv = [*self._processes.stub(family.python, family.setting), " " * LONGEST_TITLE]
        env = {**command.program.env, "TASK_REPORT": " " * LONGEST_MARKER}
        sources = Sources()  # Before it starts, so that no change can slip in between.
        sources.add_folder(family.setting.cwd)
        sources.files.add([family.python[0], family.preload_py, "/etc/localtime"])
        process = self._processes.spawn(argv, env, family.setting, channel=True)
        process.sources = sources
        imports = Imports(frozenset(modules), frozenset(held))
        parent = Parent(family, imports, process, family.preload_py or command.program.script)
        self._parents[family, parent.imports] = parent
        process.on_record, process.on_exit = partial(self._on_record, parent), partial(self._on_exit, parent)
        self._processes.send(
            process, frame({**self._processes.import_brief(command), "imports": modules, "held": held})
        )
        self._loop.wake_by(parent.needed_at + _IDLE)
        return parent

    def _is_sound(self, parent: Parent, *, thorough: bool) -> bool:
        """Whether nothing that it has loaded has changed. An installer shows in the folders of its sys.path."""
        if not parent.ready and not parent.refusal:  # Or new runs could keep it from ever coming up.
            sound = parent.process.sources.files.get(parent.family.preload_py, ()) == signature_of(
                parent.family.preload_py
            )
        else:
            sound = parent.process.sources.is_current() and local_modules(parent.folders, parent.sought) == parent.found
        sound = sound and not parent.retired
        if sound and thorough and parent.ready and (now := time.monotonic()) > parent.check_installed_at:
            sound = parent.installed.is_current()
            parent.check_installed_at = now + 50 * (time.monotonic() - now)
        if not sound:
            self._retire(parent)
        return sound

    def _is_shadowed(self, parent: Parent, command: Command) -> bool:
        hiding = local_modules(command.folders, parent.sought) if parent.sought else []
        if hiding and not command.is_shadowed:
            stamps = Signatures()
            stamps.add(command.folders)
            reason = f"its imports are not preloaded: the project's own {hiding[0]} hides a module that they use"
            write_note(self._notes, command.program.script, reason, stamps)
            command.is_shadowed = True
        return bool(hiding)

    def _on_record(self, parent: Parent, kind: str, data: bytes) -> None:
        text = os.fsdecode(data)
        if kind == Record.FORKED:
            self._on_forked(parent.forking.popleft(), int(text))
        elif kind == Record.EXITED:
            pid, code = map(int, text.split())
            parent.children.discard(pid)
            self._processes.exited(pid, code)
        elif kind == Record.IMPORT_NAME:
            parent.sought.add(text)
        elif kind == Record.STOPPED:
            self._processes.stopped(int(text))
        elif kind == Record.IMPORT_FOLDER:
            parent.folders.append(text)
        elif kind == Record.INSTALLED_FILE:
            parent.installed.add([text], parent.process.born_ns)
        elif kind == Record.ERROR:
            self._refuse(parent, text)
        elif kind == Record.READY:
            parent.ready, parent.found = True, local_modules(parent.folders, parent.sought)
            if parent.family.preload_py:
                write_note(self._notes, under(parent.family.python, parent.subject), "", Signatures())
            for fork in list(parent.queue):
                if self._is_shadowed(parent, fork.command):
                    self._drop(fork)
        self._pump(parent)

    def _refuse(self, parent: Parent, reason: str) -> None:
        parent.refusal, parent.folders = reason, []
        parent.needed_at = time.monotonic()
        stamps = Signatures(parent.process.sources.files)
        stamps.add([parent.subject])
        write_note(self._notes, under(parent.family.python, parent.subject), f"starts cold: {reason}", stamps)
        # Whatever its own start changed must not undo the refusal, or the waiting runs would start it again for ever.
        parent.process.sources.accept_changes()
        self._drop_all(parent)

    def _on_exit(self, parent: Parent) -> None:
        """Its children have come to us, and their runs go on."""
        if not parent.ready and not parent.refusal and not parent.retired:
            self._refuse(parent, f"the warm interpreter ended with status {parent.process.code} as it started")
        parent.children.clear()
        if parent.ready:
            self._retire(parent)
        self._drop_all(parent)
        while parent.forking:
            self._drop(parent.forking.popleft())
        self._retired.discard(parent)

    def _pump(self, parent: Parent) -> None:
        channel = parent.process.channel
        while channel and parent.ready and parent.queue and len(parent.forking) < _FORKS_AT_ONCE:
            fork = parent.queue.popleft()

            def send(_: Process, fds: dict[int, int]) -> None:
                packed = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds.values())
                channel.socket.sendmsg([b"f"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])

            try:
                fork.process = self._processes.connect(
                    fork.command.setting, fork.command.program.stdin, send, channel=True, takes_orders=True
                )
            except OSError:
                self._give_up(fork)
                continue
            fork.process.on_output = fork.process.keep_early
            self._processes.send(fork.process, fork.brief)
            parent.forking.append(fork)
        if parent.retired and not (parent.queue or parent.forking or parent.children):
            self._processes.close_channel(parent.process)
            if not parent.ready:
                self._kill(parent)

    def _on_forked(self, fork: Fork, pid: int) -> None:
        process = fork.process
        assert process
        if not pid:
            self._give_up(fork)
            return
        self._processes.know(process, pid)
        fork.parent.children.add(pid)
        process.on_exit = partial(self._drop, fork)
        if fork.deliver and not fork.dropped:
            self._hand_over(fork, fork.deliver)

    def _hand_over(self, fork: Fork, deliver: Callable[[Process | None], None]) -> None:
        process, fork.deliver = fork.process, None
        assert process
        process.release()
        if fork.command.program.persistent:
            process.sources.inherit(fork.parent.process.sources)
        deliver(process)

    def _give_up(self, fork: Fork) -> None:
        """The machine is short of something. A cold start will find out what."""
        fork.command.cold_starts += bool(fork.deliver)
        self._drop(fork)
        self.free_resources()

    def _unlist(self, fork: Fork) -> None:
        spares = self._spares.get(fork.command, [])
        if fork in spares:
            spares.remove(fork)
            if not spares:
                del self._spares[fork.command]

    def _drop(self, fork: Fork) -> None:
        self._unlist(fork)
        deliver, fork.deliver, fork.dropped = fork.deliver, None, True
        if fork.process:
            fork.process.release()
            self._processes.close_channel(fork.process)
        elif fork in fork.parent.queue:
            fork.parent.queue.remove(fork)
        if deliver:
            deliver(None)

    def _drop_all(self, parent: Parent, *, spares_only: bool = False) -> None:
        spares = [fork for forks in self._spares.values() for fork in forks if fork.parent is parent]
        for fork in spares if spares_only else [*spares, *parent.queue]:
            self._drop(fork)

    def _retire(self, parent: Parent, *, at_once: bool = False) -> None:
        """It takes no more orders, and ends when its children have."""
        if not parent.retired:
            parent.retired = True
            del self._parents[parent.family, parent.imports]
            if parent.process.code is None:
                self._retired.add(parent)
        # Runs that are waiting for a parent to come up should not wait for a hook that has since been edited.
        self._drop_all(parent, spares_only=parent.ready and not at_once)
        self._pump(parent)

    def _kill(self, parent: Parent) -> None:
        if parent.process.code is None:
            with suppress(OSError):
                os.killpg(parent.process.pid, _signal.SIGKILL)

    def retire_all(self) -> None:
        for parent in list(self._parents.values()):
            self._retire(parent, at_once=True)

    def kill_all(self) -> None:
        for parent in self._retired:
            self._kill(parent)

    def sweep(self, now: float) -> None:
        for fork in [fork for forks in self._spares.values() for fork in forks]:
            if self._loop.is_due(fork.expires, now):
                self._drop(fork)
        for parent in list(self._parents.values()):
            life = _IDLE_WITH_HOOK if parent.family.preload_py else _IDLE
            if self._loop.is_due(parent.needed_at + life, now):
                self._retire(parent)
