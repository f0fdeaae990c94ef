"""Decides when each run is sampled, and ends those that hold more memory than their limit."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import suppress

from runner.launcher.event_loop import NEVER, EventLoop
from runner.launcher.process.kill_tree import HAS_PROC, read_marks
from runner.launcher.process.meter import Meter
from runner.launcher.process.readings import Reader
from runner.launcher.process.registry import Process, Processes
from runner.launcher.run.execution import Run

_MIN_INTERVAL_S = 0.01 if HAS_PROC else 0.5  # Without /proc, each round starts `ps`.
_MAX_INTERVAL_S = 1.0
_MAX_INTERVAL_WITH_LIMIT_S = 0.1
_INTERVAL_BY_AGE = 0.1
_FAST_GROWTH_BYTES_PER_S = 4e9  # A run with a limit is sampled again before it could reach that at this rate.
_CREDIT_S = 0.3


class _Budget:
    """Keeps sampling to a share of one core. What was not used in the last _CREDIT_S may be used at once."""

    def __init__(self, share: float) -> None:
        self._share = share
        self.free_at = 0.0

    def spend(self, now: float, cost_s: float) -> None:
        self.free_at = max(self.free_at, now - _CREDIT_S) + cost_s / self._share


class Sampler:
    def __init__(self, loop: EventLoop, processes: Processes, runs: Mapping[int, Run]) -> None:
        self._loop = loop
        self._processes = processes
        self._runs = runs
        self._budget, self._budget_for_limits = _Budget(0.01), _Budget(0.1)

    def sweep(self, now: float) -> None:
        due = []
        for run in self._runs.values():
            process = run.process
            if process and (HAS_PROC or run.program.memory_limit) and self._loop.is_due(process.meter.due_at, now):
                due.append((run, process))
        reader = Reader()
        for run, process in sorted(due, key=lambda pair: pair[1].meter.due_at):
            limit, meter = run.program.memory_limit or NEVER, process.meter
            budget = self._budget if limit == NEVER else self._budget_for_limits
            if not self._loop.is_due(budget.free_at, now):
                continue
            began = time.thread_time()
            self.sample(run, reader)
            budget.spend(now, time.thread_time() - began)
            meter.due_at = next_sample_at(now, now - run.begun, limit - meter.held)
            self._loop.wake_by(meter.due_at)
            if meter.held > limit:
                self._end(process, meter.held, int(limit))

    def sample(self, run: Run, reader: Reader | None = None) -> None:
        process, program, reader = run.process, run.program, reader or Reader()
        assert process
        first = process.pid if process.code is None else 0
        with suppress(OSError):  # There is no descriptor to read with.
            orphans = self._new_orphans(run, process, reader)
            process.meter.sample(reader, first, orphans, program.memory_limit or NEVER, program.account)

    def _new_orphans(self, run: Run, process: Process, reader: Reader) -> list[int]:
        """The run's processes whose parents exited before a sample saw them. The launcher has inherited those."""
        meter, found = process.meter, []
        meter.strangers &= reader.own_children
        for pid in reader.own_children - self._processes.living.keys() - meter.members.keys() - meter.strangers:
            if _session_of(pid) == process.pid or not run.marks().isdisjoint(read_marks(pid)):
                found.append(pid)
            else:
                meter.strangers.add(pid)
        return found

    def meter_of(self, orphan: int) -> Meter | None:
        """That of the run which an orphan belongs to. Call it before the orphan is reaped."""
        session = _session_of(orphan)
        for run in self._runs.values():
            if run.process and (run.process.pid == session or orphan in run.process.meter.members):
                return run.process.meter
        return None

    def _end(self, process: Process, held: int, limit: int) -> None:
        process.before_event()  # In a handout, the process may have gone on to another run.
        reason = f"ended for using {_megabytes(held)} of memory, more than its @memoryLimit of {_megabytes(limit)}"
        for run in self._runs.values():
            if run.process is process:
                run.terminate("failed", reason, at_once=True)


def next_sample_at(now: float, age_s: float, room: float) -> float:
    """`room` is how many bytes the run may still take."""
    interval = min(age_s * _INTERVAL_BY_AGE, _MAX_INTERVAL_S)
    if room != NEVER:
        interval = min(interval, room / _FAST_GROWTH_BYTES_PER_S, _MAX_INTERVAL_WITH_LIMIT_S)
    interval = max(interval, _MIN_INTERVAL_S)
    # Long runs are sampled at multiples of their interval, so that they share one wake-up.
    is_steady = interval in (_MAX_INTERVAL_S, _MAX_INTERVAL_WITH_LIMIT_S)
    return (round(now / interval) + 1) * interval if is_steady else now + interval


def _session_of(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:
        return 0


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f}".removesuffix(".0") + "MB"
