"""Reads the events that a dead launcher left in its journal, and ends the runs that it left behind."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress

from runner.launcher.codec import Acknowledge, EventFrame, StartNote, encode_acknowledged
from runner.launcher.event_loop import now_ms
from runner.launcher.handouts import close_log, log_path, read_log
from runner.launcher.journal import read_journal, segment_path
from runner.launcher.process.kill_tree import HAS_PROC, ProcessTable, Termination, boot_id
from runner.launcher.protocol import FINAL_EVENTS, Ended, LauncherEvent, Reported, Returned, Started
from runner.launcher.run.report_file import Report

_RECHECK_S = 1


def _crash(folder: str) -> str:
    """The traceback on a launcher's stderr, in one line; empty if there is none."""
    with suppress(OSError), open(f"{folder}/faults", errors="replace") as file:
        text = file.read(100_000).strip()
        places = re.findall(r'File "(?:.*/)?(.*)", line (\d+)', text)
        return text.rpartition("\n")[2][:500] + "".join(f" (at {name}:{line})" for name, line in places[-1:])
    return ""


class Recovery:
    """Any method may raise OSError. Calling it again goes on from where it stopped."""

    def __init__(self, folder: str, boot: str, received: int) -> None:
        """`received` is the number of the last frame that came over the socket."""
        self._folder = folder
        self._same_boot = bool(boot) and boot == boot_id() and os.path.isdir(folder)
        self._notes: dict[int, StartNote] = {}
        self._terminations: dict[int, Termination] = {}
        self._received = received
        self.crash = _crash(folder)
        for record in read_journal(folder):
            if isinstance(record, list):
                self._notes.update((note.run, note) for note in record)
            elif isinstance(record, Acknowledge):
                self._received = max(self._received, record.number)

    def replay(self) -> Iterator[list[LauncherEvent]]:
        for record in read_journal(self._folder):
            if isinstance(record, EventFrame) and record.number > self._received:
                self._received = record.number
                yield record.events

    def unfinished(self) -> set[int]:
        """The runs that may have started, and have no outcome in the journal."""
        runs = {run for note in self._notes.values() for run in (note.run, *note.handed_out)}
        frames = (record for record in read_journal(self._folder) if isinstance(record, EventFrame))
        return runs - {event.run for frame in frames for event in frame.events if isinstance(event, FINAL_EVENTS)}

    def acknowledge(self) -> None:
        """All that was replayed is committed, so the next engine goes on from there."""
        with suppress(OSError), open(segment_path(self._folder, 0), "wb") as file:
            file.write(encode_acknowledged(self._received))

    def end_runs(self, runs: set[int]) -> list[LauncherEvent]:
        """End these runs, which have no outcome in the journal. Returns the events of those that are now over."""
        events = self._close_handouts(runs)
        runs = runs - {event.run for event in events}
        table = ProcessTable() if self._same_boot and not runs.isdisjoint(self._notes) else None
        for run in sorted(runs):
            note = self._notes.get(run)
            if not note:
                events.append(Returned(run) if self._same_boot else self._lost(run, now_ms()))
            elif not table or self._terminate(note, table):
                events.append(Started(run, note.at))  # Its launcher may have died before it could say so.
                if (report := Report(note.report_path)).read(last=False):
                    events.append(Reported(run, report.progress, report.cursor))
                events.append(self._lost(run, note.at)._replace(retry=report.retry.decode(errors="replace").strip()))
        return events

    def _close_handouts(self, runs: set[int]) -> list[LauncherEvent]:
        """The events of the runs that ended in a handout. The run after them gets a note, since it may have started."""
        events: list[LauncherEvent] = []
        for note in [note for note in self._notes.values() if note.handed_out]:
            ids = [note.run, *note.handed_out]
            if runs.isdisjoint(ids):
                continue
            with suppress(FileNotFoundError), open(log_path(self._folder, note.run), "r+b") as log:
                close_log(log.fileno())
                logged, count = read_log(log.fileno(), ids, note.at)
                events += [event for event in logged if event.run in runs]
                if logged and isinstance(last := logged[-1], Ended):
                    path = f"{self._folder}/{ids[count]}.report"
                    self._notes.setdefault(ids[count], StartNote(ids[count], last.ended_at, note.pid, note.seen, path))
        return events

    def _terminate(self, note: StartNote, table: ProcessTable) -> bool:
        termination = Termination(note.pid, note.seen, {note.report_path}, is_alive=False)
        return self._terminations.setdefault(note.run, termination).advance(table)

    def _lost(self, run: int, started_at: int) -> Ended:
        message = "its launcher was killed" if self._same_boot else "the machine restarted"
        message = f"its launcher died of an internal error: {self.crash}" if self.crash else message
        now = now_ms()
        return Ended(run, "lost", min(started_at, now), now, message=message)


class UnknownLauncher:
    """A launcher of another protocol version. We can neither talk to it nor read its journal, only watch it."""

    def __init__(self, folder: str, version: str) -> None:
        self._folder = folder
        self._version = version[:20]
        self._terminations: dict[int, Termination] = {}
        self._check_at = 0.0
        self._idle_checks = 0

    def is_idle(self) -> bool:
        """Whether it has had no child at two checks in a row. One check might fall between two of its runs."""
        if HAS_PROC and self._idle_checks < 2 and time.monotonic() >= self._check_at:
            self._check_at = time.monotonic() + _RECHECK_S
            processes = ProcessTable().entries
            launchers = {pid for pid in processes if os.fsencode(self._folder) in _arguments(pid)}
            is_idle = bool(launchers) and not any(entry.parent in launchers for entry in processes.values())
            self._idle_checks = self._idle_checks + 1 if is_idle else 0
        return self._idle_checks >= 2

    def end_runs(self, runs: set[int]) -> list[LauncherEvent]:
        """End what is left of these runs. Returns the events of those that are now over."""
        message = (
            f"its outcome is unknown: another release of scriptrunner started it, with protocol {self._version!r}, "
            "which this one cannot read; let runs end before changing to or from that release"
        )
        events: list[LauncherEvent] = []
        table, now = ProcessTable(), now_ms()
        for run in sorted(runs):
            termination = Termination(0, 0, {f"{self._folder}/{run}.report"}, is_alive=False)
            if self._terminations.setdefault(run, termination).advance(table):
                events.append(Ended(run, "lost", now, now, message=message))
        return events


def _arguments(pid: int) -> list[bytes]:
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return file.read().split(b"\0")
    return []
