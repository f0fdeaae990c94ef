"""Reads the events that a dead launcher left in its journal, and ends the runs that it left behind."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from runner.launcher.codec import Acknowledge, EventFrame, StartNote, encode_acknowledged
from runner.launcher.event_loop import now_ms
from runner.launcher.journal import read_journal, segment_path
from runner.launcher.process.kill_tree import ProcessTable, Termination
from runner.launcher.protocol import Ended, LauncherEvent, Reported, Returned
from runner.launcher.run.report_file import Report


@cache
def boot_id() -> str:
    if sys.platform == "linux":
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    with os.popen("/usr/sbin/sysctl -n kern.bootsessionuuid") as answer:
        return answer.read().strip()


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

    def acknowledge(self) -> None:
        """All that was replayed is committed, so the next engine goes on from there."""
        with suppress(OSError), open(segment_path(self._folder, 0), "wb") as file:
            file.write(encode_acknowledged(self._received))

    def end_runs(self, runs: set[int]) -> list[LauncherEvent]:
        """End these runs, which have no outcome in the journal. Returns the events of those that are now over."""
        events: list[LauncherEvent] = []
        table = ProcessTable() if self._same_boot and not runs.isdisjoint(self._notes) else None
        for run in sorted(runs):
            note = self._notes.get(run)
            if not note:
                events.append(Returned(run) if self._same_boot else self._lost(run, now_ms()))
            elif not table or self._terminate(note, table):
                if (report := Report(note.report_path)).read(last=False):
                    events.append(Reported(run, report.progress, report.cursor))
                events.append(self._lost(run, note.at))
        return events

    def _terminate(self, note: StartNote, table: ProcessTable) -> bool:
        termination = Termination(note.pid, note.seen, {note.report_path}, is_alive=False)
        return self._terminations.setdefault(note.run, termination).advance(table)

    def _lost(self, run: int, started_at: int) -> Ended:
        message = "its launcher was killed" if self._same_boot else "the machine restarted"
        message = f"its launcher died of an internal error: {self.crash}" if self.crash else message
        now = now_ms()
        return Ended(run, "lost", min(started_at, now), now, message=message)
