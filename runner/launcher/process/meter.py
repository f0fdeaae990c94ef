"""Adds up the CPU time and memory of a process, and of all that it starts, for one run after another.

The kernel gives exact figures for a process that has ended: its CPU time, with that of the children that it waited
for, and the peak of the largest one among them. What processes hold side by side is known only from samples.
"""

from __future__ import annotations

import _thread
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from runner.launcher.event_loop import NEVER
from runner.launcher.process.readings import Reader, Reading, held_together, memory_of
from runner.launcher.protocol import Account

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_SLACK_BYTES = 1_000_000  # The kernel's counts of pages are this rough.
# The share of a core that dividing a run's shared pages may take: for its peak, and when it may be over its limit.
_DIVIDING_SHARE, _URGENT_DIVIDING_SHARE = 0.02, 0.2


class Totals(NamedTuple):
    """What `wait4` says of a process."""

    cpu_s: float
    peak: int
    faults: int


class LauncherPeak:
    """The kernel counts what a process held before its `exec`, so our children's peaks start at our own."""

    def __init__(self) -> None:
        self._known = 0

    def is_below(self, peak: int) -> bool:
        if peak > self._known + _SLACK_BYTES:
            self._known = max(self._known, memory_of(os.getpid()).peak)
        return peak > self._known + _SLACK_BYTES


class Meter:
    # Defaults are on the class, since most runs end before their first sample.
    due_at = NEVER  # Of the next sample.
    held = 0  # By all the processes, at the last sample.
    launcher_peak: LauncherPeak | None = None  # Set for the launcher's own children.
    totals: Totals | None = None  # Of the first process, once it has exited.
    _peak = _earlier_peak = 0  # Of this run, and the highest of those before it.
    _run_number = 0
    _is_sampled = False  # In this run.
    _reported_cpu_s = 0.0  # The first process's, when its last run ended.
    _orphans_cpu_s = 0.0  # Of those that the launcher has reaped.
    _others_cpu_s = 0.0  # Of the other processes, at the last sample.
    _others_cpu_before_s: float | None = 0.0  # All but the first process's, as this run began. None: not known.
    _divide_at = _divide_urgently_at = 0.0

    def __init__(self) -> None:
        self.members: dict[int, float] = {}  # Its other processes at the last sample, each with its start time.
        self.strangers: set[int] = set()  # The launcher's orphans that are not its own.

    def sample(self, reader: Reader, first: int, orphans: list[int], limit: float, account: Account | None) -> None:
        """`first` is the pid of the run's first process, or 0 once that has exited."""
        readings = self._find(reader, first, orphans)
        known, self.members = self.members, {pid: each.born for pid, each in readings.items() if pid != first}
        self._others_cpu_s = sum(readings[pid].cpu_s for pid in self.members)
        if self._others_cpu_before_s is None:
            self._others_cpu_before_s = self._others_cpu_s + self._orphans_cpu_s
        self._is_sampled = True
        memories = {
            pid: each.memory
            for pid, each in readings.items()
            if pid == first or not _may_be_vforked(each, readings.get(each.parent), pid in known)
        }
        if not memories:
            return
        # A child that outlives a run of a persistent worker may have had its peak in that run.
        peaks = (memory.peak for pid, memory in memories.items() if pid == first or not self._run_number)
        self._peak = max(self._peak, max(peaks, default=0))
        total, files = sum(m.held for m in memories.values()), max(m.files for m in memories.values())
        has_fork = any(readings[pid].is_fork for pid in memories if pid != first)
        if not has_fork and sum(1 for memory in memories.values() if memory.shared) < 2:
            self._note(total, files)
            return
        self._note(max(max(m.held for m in memories.values()), min(self.held, total)), 0)
        now = time.monotonic()
        is_urgent = total > limit and now >= self._divide_urgently_at
        if is_urgent or (total + files > self._peak + _SLACK_BYTES and now >= self._divide_at):
            self._divide_at = self._divide_urgently_at = NEVER
            _in_background(lambda: self._divide(list(memories), files, account))

    def _find(self, reader: Reader, first: int, orphans: list[int]) -> dict[int, Reading]:
        """Parents are read before their children, so a child that is reaped meanwhile does not count twice."""
        readings: dict[int, Reading] = {}
        pending = [*filter(None, [first]), *self.members, *orphans]
        for pid in pending:
            if pid in readings or not (reading := reader.read(pid)):
                continue
            if self.members.get(pid, reading.born) == reading.born:  # Otherwise its pid has been reused.
                readings[pid] = reading
                pending += reader.children(pid, reading.threads)
        return readings

    def _note(self, held: int, files: int) -> None:
        """`files` is the most that one process has mapped, since most of those pages are the same libraries."""
        self.held, self._peak = held, max(self._peak, held + files)

    def _divide(self, pids: list[int], files: int, account: Account | None) -> None:
        run_number, began = self._run_number, time.thread_time()
        held = held_together(pids, account)
        if run_number == self._run_number:
            self._note(held, files)
        self.held = held
        now, cost = time.monotonic(), time.thread_time() - began
        self._divide_at, self._divide_urgently_at = now + cost / _DIVIDING_SHARE, now + cost / _URGENT_DIVIDING_SHARE

    def note_orphan(self, totals: Totals) -> None:
        self._orphans_cpu_s += totals.cpu_s
        if not self._run_number and self._is_own(totals.peak):
            self._peak = max(self._peak, totals.peak)

    def _is_own(self, peak: int) -> bool:
        return peak > self._earlier_peak and (not self.launcher_peak or self.launcher_peak.is_below(peak))

    def end_of_process(self) -> tuple[int | None, int | None]:
        """The CPU milliseconds and peak bytes of the run in which the first process ended. None: not known."""
        if not (totals := self.totals):
            return None, self._peak or None
        peak = self._peak
        if self._is_own(totals.peak):
            peak = max(peak, totals.peak)
        elif not peak and not self._run_number and (touched := totals.faults * _PAGE_BYTES) < totals.peak:
            peak = touched  # It was smaller than the launcher, and ended before its first sample.
        return max(round((totals.cpu_s - self._reported_cpu_s + self._take_others_cpu_s()) * 1000), 0), peak or None

    def end_of_job(self, cpu_ms: int, peak: int, total_cpu_ms: int) -> tuple[int, int | None]:
        """As `end_of_process`, from what a persistent worker reports of itself."""
        if self._is_sampled or self._orphans_cpu_s:
            cpu_ms, peak = max(cpu_ms + round(self._take_others_cpu_s() * 1000), 0), max(peak, self._peak)
        elif self.members:
            self._others_cpu_before_s = None
        self._reported_cpu_s, self._earlier_peak = total_cpu_ms / 1000, max(self._earlier_peak, peak)
        self.next_job()
        return cpu_ms, peak or None

    def next_job(self) -> None:
        self._run_number += 1
        self._peak, self._is_sampled = 0, False

    @property
    def needs_last_sample(self) -> bool:
        """For the CPU time of processes that are still there when the run ends."""
        return self._is_sampled and bool(self.members)

    def _take_others_cpu_s(self) -> float:
        """It is negative if the first process has waited for a child that earlier runs were charged for."""
        before, now = self._others_cpu_before_s, self._others_cpu_s + self._orphans_cpu_s
        self._others_cpu_before_s, self._orphans_cpu_s = self._others_cpu_s, 0.0
        return 0.0 if before is None else now - before


def _may_be_vforked(child: Reading, parent: Reading | None, was_seen_before: bool) -> bool:
    """Between vfork and exec, a child has no memory of its own, and the kernel shows its parent's for it."""
    return child.is_fork and parent is not None and (not was_seen_before or child.memory == parent.memory)


def _in_background(work: Callable[[], None]) -> None:
    try:
        _thread.start_new_thread(work, ())
    except RuntimeError:  # No more threads are allowed.
        work()
