"""Gives runs their warm processes, and has children forked ahead ("spares") for the runs that are about to be due.

A task's first run is watched, which gives a plan of its imports. For later runs, a forkserver makes the part of the
plan that can be shared, and each child makes the rest while it waits.
"""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from runner.launcher.child.channel import Fault
from runner.launcher.event_loop import NEVER, EventLoop
from runner.launcher.forkserver import budget
from runner.launcher.forkserver.connection import Deliver, Fork, Forkserver
from runner.launcher.forkserver.plans import Parts, Plan, Plans
from runner.launcher.process.command import Command
from runner.launcher.process.registry import Process, Processes
from runner.launcher.process.spawn import CannotStart, Setting

SPARE_TIMEOUT_S = 5.0  # Counted from the time that it was meant for.
REPEAT_WINDOW_S = 0.5  # A command that starts twice within this time gets a spare for its next run.
CLOCK_SLACK_S = 0.05  # A run that starts this much before an announced time is the run that was announced.
IDLE_TIMEOUT_S = 75.0  # Longer than a minute, so that a task that runs each minute keeps its forkserver.
PRELOAD_IDLE_TIMEOUT_S = 900.0
STARTUP_TIMEOUT_S = 60.0
SHORTAGE_PAUSE_S = 60.0
MAX_FOR_TAILORED = 20  # A forkserver that makes a plan's imports is started only while there are fewer in all.
MAX_FORKSERVERS = 24  # The same for one that imports nothing, and so can serve any script.
MIN_IDLE_TO_EVICT_S = 10
# Spares are made this long before their time, and earlier by twice what their imports are expected to take.
MIN_LEAD_S, LEAD_PER_SPARE_S = 5.0, 0.02
QUIET_AFTER_START_S = 0.5  # But not while the runs before them are starting.

_NO_STEPS = Parts([])


class _Key(NamedTuple):
    """What must be the same for two commands to share a forkserver."""

    python: tuple[str, ...]
    setting: Setting
    environment: frozenset[tuple[str, str]]
    preload_py: str
    preload: tuple[str, ...]
    folders: tuple[str, ...]  # Those that the preloading can import from.
    steps: tuple[object, ...]


class _Wanted(NamedTuple):
    spares: int
    at: float


class Pool:
    def __init__(self, loop: EventLoop, processes: Processes, notes: str) -> None:
        self.enabled = False
        self._loop = loop
        self._processes = processes
        self._notes = notes
        self._plans = Plans(notes)
        self._max_idle, self._max_memory = budget.idle_processes(), budget.idle_memory()
        self._max_spares = budget.spares()
        self._forkservers: list[Forkserver] = []  # Retired ones too, until they have exited.
        self._by_key: dict[_Key, Forkserver] = {}
        self._wanted: dict[Command, _Wanted] = {}  # Until its time, in case its spares have to be made again.
        self._unprepared: set[Command] = set()
        self._due_any_time: set[Command] = set()  # Such as those of @queue tasks.
        self._prepare_at = NEVER
        self._last_starts: dict[Command, float] = {}
        self._paused_until = 0.0

    def acquire(self, command: Command, deliver: Deliver, now: float) -> bool:
        """False: start it cold. Otherwise `deliver` is called, now or later. The run was ready by the time `now`."""
        if not self._can_warm(command):
            return False
        is_repeating = now - self._last_starts.get(command, -NEVER) < REPEAT_WINDOW_S
        program, is_first = command.program, command not in self._last_starts
        self._last_starts[command] = now
        if (wanted := self._wanted.get(command)) and wanted.at <= now + CLOCK_SLACK_S:
            self._wanted[command] = wanted._replace(spares=wanted.spares - 1)
        if is_first and program.runs_once and not (program.hooks.preload_py or command.preload):
            return False  # Starting a forkserver and watching its imports would only delay it.
        plan = self._plan(command)
        forkserver = self._find_spare(command, plan, now) or self._request_fork(command, plan, now, now, is_due=True)
        if not forkserver:
            return False
        if plan:
            plan.was_used = True
        forkserver.needed_at = now
        forkserver.take_spare(command, deliver)
        if is_repeating and plan:
            self._add_spare(command, plan, now, now)
        forkserver.send_requests()
        return True

    def prepare(self, commands: Sequence[Command], at: float | None) -> None:
        """Have a spare ready at that time for each of the commands, which may repeat. None: they may start any time."""
        now = time.monotonic()
        for command, count in Counter(filter(self._can_warm, commands)).items():
            self._wanted[command] = _Wanted(count, now if at is None else max(at, now))
            self._unprepared.add(command)
            if at is None:
                self._due_any_time.add(command)
        self._prepare_by(now)

    def note_end(self, command: Command, process: Process, has_succeeded: bool) -> None:
        """A run has ended. If it was watched, its plan is kept."""
        task = command.program.task
        if process.plan_records is not None:
            plan = Plan(process.sources, process.born_ns, self._plans.changes(task))
            for record in process.plan_records:
                plan.add_record(*record)
            plan.is_from_success = has_succeeded
            with suppress(OSError, CannotStart):
                self._plans.store(command, plan)
            self._start_over(command)
            if command in self._due_any_time:
                self.prepare([command], None)
        elif has_succeeded and process.has_tentative_plan:
            self._plans.forget(task)
            self._start_over(command)

    def note_loss(self, command: Command) -> None:
        """A process died before its run began. Its imports may be the cause, so the run must not get another spare."""
        self._start_over(command)

    def drop_spares(self, command: Command) -> None:
        """The command is out of date, or its task is gone."""
        self._wanted.pop(command, None)
        self._last_starts.pop(command, None)
        self._due_any_time.discard(command)
        self._plans.unload(command.program.task)
        self._start_over(command)

    def restart(self, task: str) -> None:
        """Its next run is watched again, and comes from a new forkserver. Other tasks get new spares."""
        self._plans.forget(task)
        for forkserver in self._forkservers:
            if task in forkserver.tasks:
                others = list(forkserver.spares)
                forkserver.retire()
                for command in others:
                    self._start_over(command)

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

    def retire_all(self) -> None:
        self._wanted.clear()
        self._due_any_time.clear()
        for forkserver in self._forkservers:
            if not forkserver.is_retired:
                forkserver.retire(cancel_waiting=True)

    def kill_all(self) -> None:
        for forkserver in self._forkservers:
            forkserver.kill()

    def sweep(self, now: float) -> None:
        if self._loop.is_due(self._prepare_at, now):
            self._prepare_if_due(now)
        for forkserver in self._forkservers:
            forkserver.drop_spares(lambda fork: self._loop.is_due(fork.expires_at, now))
            timeout = PRELOAD_IDLE_TIMEOUT_S if forkserver.preload_py else IDLE_TIMEOUT_S
            if not forkserver.is_retired and self._loop.is_due(forkserver.needed_at + timeout, now):
                forkserver.retire()
        self._by_key = {key: forkserver for key, forkserver in self._by_key.items() if not forkserver.is_retired}
        self._forkservers = [each for each in self._forkservers if not each.is_retired or each.process.code is None]

    def _can_warm(self, command: Command) -> bool:
        return self.enabled and self._max_idle > 0 and not command.why_cold and time.monotonic() >= self._paused_until

    def _plan(self, command: Command) -> Plan | None:
        """A class task has none, since its process makes its imports only once."""
        return None if command.program.persistent else self._plans.get(command)

    def _start_over(self, command: Command) -> None:
        """Drop its spares. Those that are still wanted are made again shortly."""
        for forkserver in self._forkservers:
            if command in forkserver.spares:
                forkserver.drop_spares(lambda fork: fork.command is command)
        if command in self._wanted and self._wanted[command].spares > 0:
            self._unprepared.add(command)
            self._prepare_by(time.monotonic() + QUIET_AFTER_START_S)

    def _prepare_by(self, moment: float) -> None:
        self._prepare_at = min(self._prepare_at, moment)
        self._loop.wake_by(self._prepare_at)

    def _prepare_if_due(self, now: float) -> None:
        self._wanted = {command: each for command, each in self._wanted.items() if each.at + SPARE_TIMEOUT_S > now}
        self._unprepared &= self._wanted.keys()
        plans: dict[Command, Plan | None] = {}
        for command in self._unprepared:
            with suppress(OSError, ValueError, CannotStart):  # The run itself will report it.
                plans[command] = self._plan(command)
        parts = {command: plan.parts if plan else _NO_STEPS for command, plan in plans.items()}
        lead = MIN_LEAD_S + sum(LEAD_PER_SPARE_S + 2 * each.cpu_s() for each in parts.values()) / (os.cpu_count() or 1)
        times = {command: self._time_to_prepare(command, lead) for command in plans}
        # The imports that most runs share, and then the slowest, come first, and so get the tailored forkservers.
        gains: Counter[object] = Counter()
        for each in parts.values():
            gains[each.shareable] += int(each.cpu_s(0, len(each.shareable)) * 1000)
        for command in sorted((c for c in plans if times[c] <= now), key=lambda c: -gains[parts[c].shareable]):
            self._make_spares(command, plans[command], now)
        self._unprepared = {command for command in plans if times[command] > now}
        self._prepare_at = min((times[command] for command in self._unprepared), default=NEVER)
        self._loop.wake_by(self._prepare_at)

    def _time_to_prepare(self, command: Command, lead: float) -> float:
        if command.program.hooks.preload_py or command.preload:  # The task may be paused later, and that is its code.
            return 0
        at, quiet_until = self._wanted[command].at, self._last_starts.get(command, -NEVER) + QUIET_AFTER_START_S
        return max(at - lead, min(quiet_until, at - QUIET_AFTER_START_S))

    def _make_spares(self, command: Command, plan: Plan | None, now: float) -> None:
        count, at = self._wanted[command]
        forkserver = self._find_spare(command, plan, now)
        if forkserver and forkserver.is_current(now, check_installed=True):
            for fork in forkserver.spares[command]:
                fork.expires_at = max(fork.expires_at, at + SPARE_TIMEOUT_S)
                count -= 1
        for _ in range(count):
            self._add_spare(command, plan, at, now)

    def _find_spare(self, command: Command, plan: Plan | None, now: float) -> Forkserver | None:
        for forkserver in self._forkservers:
            if command in forkserver.spares:
                is_current = forkserver.is_current(now, check_installed=False)
                if is_current and forkserver.python == command.find_python():
                    forkserver.drop_spares(lambda fork: fork.command is command and fork.plan is not plan)
                    if command in forkserver.spares:
                        return forkserver
                forkserver.drop_spares(lambda fork: fork.command is command)
        return None

    def _add_spare(self, command: Command, plan: Plan | None, at: float, now: float) -> None:
        count = sum(sum(map(len, forkserver.spares.values())) for forkserver in self._forkservers)
        has_room = count < self._max_spares and self._has_memory(budget.SPARE_MEMORY)
        if has_room and self._can_warm(command):
            with suppress(OSError, ValueError, CannotStart):  # The run itself will report it.
                if forkserver := self._request_fork(command, plan, at, now, is_due=False):
                    forkserver.send_requests()

    def _has_memory(self, wanted: int) -> bool:
        return wanted + sum(each.memory for each in self._forkservers if not each.is_retired) <= self._max_memory

    def _request_fork(
        self, command: Command, plan: Plan | None, at: float, now: float, *, is_due: bool
    ) -> Forkserver | None:
        """Returns the forkserver that has the request among its spares."""
        if not (forkserver := self._choose(command, plan, now)):
            return None
        parts, shared = plan.parts if plan else _NO_STEPS, forkserver.step_count
        memory = budget.SPARE_MEMORY + parts.memory(shared)
        # A run that is due gains nothing from making imports early, and a spare makes them only if they fit.
        steps = parts.texts if not is_due and self._has_memory(memory) else parts.texts[:shared]
        is_watched = not (plan or command.program.persistent or command.program.has_job_arguments)
        instructions = self._processes.instructions(
            command,
            steps=steps,
            learned_at_ns=plan.learned_at_ns if plan else 0,
            volatile_paths=self._plans.volatile_paths(command.program.task) if is_watched else None,
        )
        fork = Fork(command, plan, instructions, at + SPARE_TIMEOUT_S, partial(self._correct, command, plan))
        fork.memory, fork.is_watched = memory if len(steps) > shared else budget.SPARE_MEMORY, is_watched
        forkserver.needed_at = max(forkserver.needed_at, at)
        forkserver.add_spare(fork)
        self._loop.wake_by(fork.expires_at)
        return forkserver

    def _correct(self, command: Command, plan: Plan | None, text: str) -> None:
        """A process could not follow the plan, and has exited."""
        fault, _, index = text.partition(" ")
        if not plan or not index.isdecimal() or int(index) >= len(plan.steps):
            return
        if fault == Fault.OUTDATED:
            self._plans.forget(command.program.task)
        elif self._plans.get(command) is plan:
            plan.correct(fault, int(index))
            self._plans.store(command, plan)
        self._start_over(command)

    def _choose(self, command: Command, plan: Plan | None, since: float) -> Forkserver | None:
        """A forkserver that has made all of the plan that can be shared, or else one that has made none of it."""
        preload_py = command.program.hooks.preload_py
        folders = (*command.folders, *command.last_folders) if command.preload else ()
        folders += (command.program.root,) if preload_py else ()
        shared = command.find_python(), command.setting, command.environment, preload_py, command.preload, folders
        # Scripts share one forkserver for each _preload.py, so that it really runs once.
        tailored = [(plan, MAX_FOR_TAILORED)] if plan and plan.parts.shareable and not preload_py else []
        for its_plan, limit in [*tailored, (None, MAX_FORKSERVERS)]:
            parts = its_plan.parts if its_plan else _NO_STEPS
            key = _Key(*shared, parts.shareable)
            forkserver = self._by_key.get(key)
            if not forkserver or not forkserver.is_current(since, check_installed=True):
                memory = budget.FORKSERVER_MEMORY + parts.memory(0, len(parts.shareable))
                if not self._make_room(limit, memory):
                    continue
                forkserver = Forkserver(self._processes, self._notes, self.free_resources, command, its_plan, memory)
                self._by_key[key] = forkserver
                self._forkservers.append(forkserver)
            if not forkserver.is_unusable:
                return forkserver
        return None

    def _make_room(self, limit: int, memory: int) -> bool:
        living = [each for each in self._forkservers if not (each.is_retired or each.is_unusable)]
        limit = int(min(limit, self._max_idle))
        if len(living) < limit and self._has_memory(memory):
            return True
        evictable = (forkserver for forkserver in living if not forkserver.preload_py)
        oldest = min(evictable, key=lambda forkserver: forkserver.needed_at, default=None)
        if not oldest or oldest.queue or oldest.needed_at > time.monotonic() - MIN_IDLE_TO_EVICT_S:
            return False
        if len(living) > limit or not self._has_memory(memory - oldest.memory):
            return False
        oldest.retire()
        return True
