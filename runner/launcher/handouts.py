"""Handouts: the quick runs of a batch, given to a persistent worker many at a time.

A run that the launcher starts and ends costs several times more than an empty job does. So a quick worker gets the next
runs of its batch along with the current one, and logs each that plainly succeeds (child/handout.py). Meanwhile the
launcher leaves the worker's pipes alone.

The launcher closes the handout as soon as anything happens to the worker or its runs, or after _MAX_DURATION_S. The log
then says exactly which runs have ended, and the one that is under way becomes an ordinary `Run`. So failures, reports,
timeouts and stops all take the ordinary path.
"""

from __future__ import annotations

import marshal
import os
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from runner.launcher.batches import inherit
from runner.launcher.child.channel import encode
from runner.launcher.child.handout import LOG_BYTES
from runner.launcher.event_loop import NEVER, EventLoop
from runner.launcher.journal import Journal
from runner.launcher.process.files import discard
from runner.launcher.process.kill_tree import HAS_PROC, kill_group
from runner.launcher.process.registry import Process, Processes
from runner.launcher.protocol import Ended, LauncherEvent, Output, Start
from runner.launcher.run.execution import Run
from runner.launcher.run.mask import Mask, input_secrets

_MAX_DURATION_S = 0.02
_MIN_RUNS = 4  # Fewer are not worth a log.
_MAX_RUNS = 256
_KEEP_HALF_PAST = 32  # Of more followers, half are kept back, so that the engine can send more before they run out.
_MAX_PAYLOAD_BYTES = 100_000
_MAX_SECRETS = 500  # The worker searches the output of each run for those of all.
_PATTERNS_ONLY = Mask(())  # Output with a known secret in it is never logged.


class _Open(NamedTuple):
    process: Process
    runs: list[int]  # The one that it came with, and the followers.
    until: float
    log: int


class Handouts:
    def __init__(
        self,
        folder: str,
        loop: EventLoop,
        journal: Journal,
        processes: Processes,
        on_advance: Callable[[Run, Start, int], None],
    ) -> None:
        """`on_advance` gets a run that has ended in a handout, the one that is now under way, and when that started."""
        self._folder = folder
        self._loop = loop
        self._journal = journal
        self._processes = processes
        self._on_advance = on_advance
        self._open: dict[Run, _Open] = {}

    def start(self, run: Run, process: Process) -> bool:
        """Start the run with a handout of its followers. False if they or the process do not suit one."""
        now = time.monotonic()
        if not (process.is_quick and now >= process.no_handouts_until and len(process.pipes) == 2 and HAS_PROC):
            return False
        if len(run.followers) < _MIN_RUNS or run.program.account:  # Another user's runs need files made for each.
            return False
        followers, until, secrets = _choose(run, now)
        if not followers:
            return False
        ids = [request.run for request in followers]
        terms: dict[str, Any] = {
            "runs": [(start.run, start.job, start.pipeline, start.variables, start.payload) for start in followers],
            "until": until,
            "log": log_path(self._folder, run.id),
            "pipes": [f"/proc/{os.getpid()}/fd/{fd}" for fd in sorted(process.pipes, key=process.pipes.__getitem__)],
            "count_request": termios.FIONREAD,
            "folder": self._folder,
            "payload_path": process.payload_path,
            "secrets": [*run.mask_in(process).secrets, *secrets],
        }
        log = os.open(terms["log"], os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            run.start(process, 0, terms, ids)
        except OSError:
            os.close(log)
            discard(terms["log"])
            raise
        self._processes.pause_output(process, partial(self.close, run))
        self._open[run] = _Open(process, [run.id, *ids], until, log)
        self._loop.wake_by(until)
        return True

    def close(self, run: Run) -> None:
        if not (handout := self._open.pop(run, None)):
            return
        process = handout.process
        try:
            close_log(handout.log)
        except OSError:  # Nothing else would stop the worker from taking a run that we return.
            kill_group(process.pid)
        events, count = read_log(handout.log, handout.runs, run.started_at)
        os.close(handout.log)
        self._processes.resume_output(process)
        if count:
            self._journal.finish_all(run.id, events)
            success = events[-1]
            assert isinstance(success, Ended)
            taken = [run.followers.popleft() for _ in range(count)]
            self._on_advance(run, inherit(taken, run.variables, success), success.ended_at)
        elif time.monotonic() < handout.until:
            process.pause_handouts()
        if not self._journal.commit():
            discard(log_path(self._folder, run.id))

    def close_all(self) -> None:
        for run in list(self._open):
            self.close(run)

    def sweep(self, now: float) -> None:
        for run, handout in list(self._open.items()):
            if self._loop.is_due(handout.until, now):
                self.close(run)


def _choose(run: Run, now: float) -> tuple[list[Start], float, set[bytes]]:
    """The followers to hand out, the handout's end, which is within all its runs' time limits, and their secrets."""
    program, worker = run.program, run.worker.number
    count = min(max(len(run.followers) // 2, _KEEP_HALF_PAST), _MAX_RUNS)
    until = min(now + _MAX_DURATION_S, run.deadline, run.slow_at, now + (program.timeout or NEVER) / 1000)
    chosen: list[Start] = []
    size, secrets = 0, set[bytes]()
    for request in islice(run.followers, count):
        size += len(request.payload or "")
        if size > _MAX_PAYLOAD_BYTES or request.program is not program or request.worker != worker:
            break
        if request.secrets or request.variables:
            own = [*map(encode, request.secrets), *input_secrets(request.variables, program.secrets)]
            if len(secrets) + len(own) > _MAX_SECRETS:
                break
            secrets.update(own)
        if 0 < request.deadline < until:
            until = request.deadline
        chosen.append(request)
    return chosen, until, secrets


def log_path(folder: str, run: int) -> str:
    return f"{folder}/{run}.handout"


def close_log(log: int) -> None:
    """After this the worker takes no more runs. It needs no disk space."""
    os.ftruncate(log, LOG_BYTES)


def read_log(log: int, runs: list[int], started_at: int) -> tuple[list[LauncherEvent], int]:
    """The events of the handout's runs that have ended, and the number of those runs. The next one may have started."""
    data = os.pread(log, LOG_BYTES, 0)
    events: list[LauncherEvent] = []
    count = end = 0
    with suppress(EOFError, ValueError, TypeError):  # The zeros after the last record, or a partial one.
        for run in runs[:-1]:
            start = end + 4
            end = start + int.from_bytes(data[end:start], "little")
            ended_at, out, err, result, *usage, _ = marshal.loads(data[start:end])
            if out:
                events.append(Output(run, 0, 1, out := _PATTERNS_ONLY.whole(out)))
            if err:
                events.append(Output(run, len(out), 2, _PATTERNS_ONLY.whole(err)))
            events.append(Ended(run, "succeeded", started_at, ended_at, 0, None, "", "", False, result, *usage))
            count, started_at = count + 1, ended_at
    return events, count
