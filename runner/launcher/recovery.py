"""What a dead launcher left behind: outcomes to take in, and runs to end and account for."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from runner.launcher.event_loop import wall
from runner.launcher.journal import NOTES, SETTLED, Beginning, read_journal, segment_path
from runner.launcher.process.kill_tree import Table, Termination
from runner.launcher.run.report_file import Report
from runner.launcher.wire import ENDED, REPORTED, RETURNED, frame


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
    """Reading may raise OSError; what has not been handed over by then is still there for another try."""

    def __init__(self, folder: str, boot: str, received: int) -> None:
        self._folder = folder
        self._same_boot = bool(boot) and boot == boot_id() and os.path.isdir(folder)
        self._begun: dict[int, Beginning] = {}
        self._terminations: dict[int, Termination] = {}
        self._received = received
        self.crash = _crash(folder)
        for kind, content in self._read():
            if kind == NOTES:
                self._begun.update((note[0], Beginning(*note)) for note in content)
            elif kind == SETTLED:
                self._received = max(self._received, content)

    def _read(self) -> Iterator[tuple[int, Any]]:
        return read_journal(self._folder) if os.path.isdir(self._folder) else iter(())

    def replay(self) -> Iterator[list[tuple[Any, ...]]]:
        for number, events in self._read():
            if number > self._received:
                self._received = number
                yield events

    def settle(self) -> None:
        """What was replayed is committed, so the next engine goes on from there."""
        with suppress(OSError), open(segment_path(self._folder, 0), "wb") as file:
            file.write(frame((SETTLED, self._received)))

    def account_for(self, runs: set[int]) -> list[tuple[Any, ...]]:
        """The last events of those runs, without an outcome on disk, whose processes are gone."""
        events: list[tuple[Any, ...]] = []
        table = Table() if self._same_boot and not runs.isdisjoint(self._begun) else None
        for run in sorted(runs):
            begun = self._begun.get(run)
            if self._same_boot and not begun:
                events.append((RETURNED, run, ""))
                continue
            if begun and table:
                if run not in self._terminations:
                    self._terminations[run] = Termination(begun.pid, begun.seen, {begun.marker}, watched=False)
                if not self._terminations[run].advance(table):
                    continue
            if begun and (report := Report(begun.marker)).read(last=False):
                events.append((REPORTED, run, report.progress, report.cursor))
            message = "its launcher was killed" if self._same_boot else "the machine restarted"
            message = f"its launcher died of an internal error: {self.crash}" if self.crash else message
            now = wall()
            events.append((ENDED, run, "lost", min(begun.at, now) if begun else now, now, None, None, message))
        return events
