"""The processes of class tasks and listeners. Each worker keeps one, which serves its runs one after another."""

from __future__ import annotations

from collections import deque
from functools import partial

from runner.launcher.event_loop import NEVER, EventLoop
from runner.launcher.process.command import Command
from runner.launcher.process.kill_tree import TERM_GRACE_S, kill_group
from runner.launcher.process.registry import Process, Processes
from runner.launcher.protocol import Ended, Returned
from runner.launcher.run.execution import Run, WorkerKey

_RECHECK_S = 0.02  # Within a batch, how often the script and the files that it has loaded are checked for changes.
_MAX_FAILURES = 2  # In a row. Then the process is replaced, in case its state is at fault, such as a dead connection.


class WorkerSlot:
    def __init__(self) -> None:
        self.process: Process | None = None
        self.command: Command | None = None
        self.run: Run | None = None  # The one that is using the slot.
        self.waiting: deque[Run] = deque()
        self.retired = False
        self.kill_at = NEVER  # Set once its process has been asked to exit.
        self.checked_at = 0.0
        self.failures = 0


class PersistentWorkers:
    def __init__(self, loop: EventLoop, processes: Processes, ready: deque[Run]) -> None:
        self._loop = loop
        self._processes = processes
        self._ready = ready
        self.slots: dict[WorkerKey, WorkerSlot] = {}

    def recently_checked(self, run: Run, now: float) -> Command | None:
        """The command of the run's process, if the run is in a batch and no check of its files is due yet."""
        slot = self.slots.get(run.worker)
        if run.follows and slot and slot.command and slot.command.program is run.program:
            return slot.command if now <= slot.checked_at + _RECHECK_S else None
        return None

    def acquire(self, run: Run, now: float) -> WorkerSlot | None:
        """The run's slot, with its process if that is up to date. None: the run is made ready again once it is free."""
        slot = self.slots.get(run.worker) or self.slots.setdefault(run.worker, WorkerSlot())
        if slot.run in (None, run) and slot.process and slot.kill_at == NEVER:
            stale = slot.command is not run.command or slot.process.is_exiting
            if not run.follows or now > slot.checked_at + _RECHECK_S:
                slot.checked_at, stale = now, stale or not slot.process.sources.is_current()
            if stale:
                self._stop_process(slot, now)
        # The old process must exit first, since it may hold a port or a lock that the new one needs.
        if slot.run not in (None, run) or slot.kill_at != NEVER:
            slot.waiting.append(run)
            return None
        slot.run = run
        return slot

    def keep_process(self, run: Run) -> None:
        slot = self.slots[run.worker]
        if slot.process is not run.process and run.process:
            slot.process, slot.command = run.process, run.command
            run.process.sources.files.add(run.program.hooks, run.process.born_ns)

    def pass_on(self, run: Run) -> None:
        """Its process has gone on to this run, from one that succeeded."""
        slot = self.slots[run.worker]
        slot.run, slot.failures = run, 0

    def release(self, run: Run, now: float, event: Ended | Returned | None = None) -> None:
        slot = self.slots.get(run.worker)
        if not slot or slot.run is not run:
            return
        slot.run = None
        if not slot.process or slot.process.code is not None:
            self._remove(run.worker)
            return
        slot.process.on_exit = partial(self._remove, run.worker)
        if isinstance(event, Ended):
            # A run that refuses a retry blames its job, and not its process.
            is_suspect = event.status == "failed" and event.retry != "false"
            slot.failures = 0 if event.status == "succeeded" else slot.failures + is_suspect
        if slot.retired or slot.failures >= _MAX_FAILURES or slot.process.is_exiting or not slot.process.channel:
            self._stop_process(slot, now)
        self._wake_waiting(slot)

    def _wake_waiting(self, slot: WorkerSlot) -> None:
        self._ready.extend(slot.waiting)
        slot.waiting.clear()

    def _remove(self, key: WorkerKey) -> None:
        self._wake_waiting(self.slots.pop(key))

    def _stop_process(self, slot: WorkerSlot, now: float) -> None:
        if slot.process and slot.kill_at == NEVER:
            self._processes.close_channel(slot.process)
            slot.kill_at = now + TERM_GRACE_S
            self._loop.wake_by(slot.kill_at)

    def stop_idle(self, now: float) -> None:
        for slot in self.slots.values():
            if not slot.run:
                self._stop_process(slot, now)

    def retire(self, task: str | None, now: float) -> None:
        for key, slot in self.slots.items():
            if task in (None, key.task):
                slot.retired = True
                if not slot.run:
                    self._stop_process(slot, now)

    def sweep(self, now: float) -> None:
        for key, slot in list(self.slots.items()):
            if slot.process and self._loop.is_due(slot.kill_at, now):
                kill_group(slot.process.pid)
                slot.process.release()
                self._remove(key)
