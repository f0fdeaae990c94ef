"""Finding and ending every process of a run, also those that left its group, its session or its ancestry."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
import time
from contextlib import suppress
from functools import cache
from typing import NamedTuple

TERM_GRACE_S = 5.0  # From TERM to KILL.
_KILL_TIMEOUT_S = 5.0  # A process in uninterruptible sleep must not hold its run open for ever.
_MAX_RELISTINGS = 200
HAS_PROC = sys.platform == "linux"


@cache
def boot_id() -> str:
    if sys.platform == "linux":
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    with os.popen("/usr/sbin/sysctl -n kern.bootsessionuuid") as answer:
        return answer.read().strip()


def clock() -> float:
    """The clock that a process's start time is measured on."""
    if sys.platform == "linux" and HAS_PROC:
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.time()


class ProcessInfo(NamedTuple):
    parent: int
    session: int
    born: float  # Its start time, rounded down.
    resident: int = 0  # Its memory in bytes, where there is no /proc to ask.


class ProcessTable:
    """The living processes, at one moment."""

    def __init__(self) -> None:
        self.listed = _pids()  # Also those that had ended by the time they were read.
        self.entries = _from_proc(self.listed) if HAS_PROC else _from_ps()
        self.taken = clock()
        self.marks = cache(read_marks)


def read_marks(pid: int) -> set[str]:
    """The marks that tie an orphan to its run: its TASK_REPORT, and the pipes that it writes to."""
    found = set()
    with suppress(OSError):
        for fd in (1, 2):
            found.add(os.readlink(f"/proc/{pid}/fd/{fd}"))
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        found.update(os.fsdecode(v[12:]) for v in file.read().split(b"\0") if v.startswith(b"TASK_REPORT="))
    return found


def _pids() -> set[int]:
    return set(map(int, filter(str.isdigit, os.listdir("/proc")))) if HAS_PROC else set()


def _from_proc(pids: set[int]) -> dict[int, ProcessInfo]:
    entries = {}
    ticks = os.sysconf("SC_CLK_TCK")
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError), open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            # A zombie with threads is alive: only its first thread has ended.
            if fields and (fields[0] not in b"ZX" or int(fields[17]) > 1):
                entries[pid] = ProcessInfo(int(fields[1]), int(fields[3]), int(fields[19]) / ticks)
    return entries


def _from_ps() -> dict[int, ProcessInfo]:
    entries = {}
    now = time.time()
    with os.popen("/bin/ps -A -o pid= -o ppid= -o stat= -o etime= -o rss=") as listing:
        for pid, parent, state, age, kilobytes in map(str.split, listing):
            parts = reversed(age.replace("-", ":").split(":"))
            seconds = sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400)))
            with suppress(OSError):
                if not state.startswith("Z"):
                    session, born = os.getsid(int(pid)), now - seconds - 1
                    entries[int(pid)] = ProcessInfo(int(parent), session, born, int(kilobytes) * 1024)
    return entries


def kill_group(leader: int) -> None:
    """Only while the leader, or its session, is known to be alive: after that, the number may be reused."""
    with suppress(OSError):
        os.killpg(leader, _signal.SIGKILL)


class Termination:
    """TERM to each process of a run, and KILL to those that are left five seconds later."""

    def __init__(self, pid: int, seen: float, marks: set[str], *, is_alive: bool) -> None:
        """`is_alive`: the pid is known to be the run's right now, so a session with that number is the run's too."""
        self._known = {pid: seen}  # A pid names the same process only if that was born by the time it was seen.
        self._sessions = {pid} if is_alive else set()
        self._leader = pid
        self._marks = marks
        self._earliest_birth = 0.0  # Older processes cannot have inherited the marks, so theirs are not read.
        self._term_sent = False
        self.kill_at = time.monotonic() + TERM_GRACE_S

    def advance(self, table: ProcessTable) -> bool:
        """Send the signals that are due. True when nothing is left to wait for."""
        members = self._members(table)
        late = time.monotonic() - self.kill_at
        # TERM goes out once: what a script starts in order to clean up is left to do its work.
        signals = [_signal.SIGKILL] if late >= 0 else [] if self._term_sent else [_signal.SIGTERM, _signal.SIGCONT]
        self._term_sent = True
        if late >= 0 and self._leader in self._sessions:
            kill_group(self._leader)  # No fork escapes a signal to a whole group.
        for number in signals:
            # A group that a member leads is signalled whole, which reaches a child forked since the table was read.
            groups = {pid for pid in members if table.entries[pid].session == pid}
            for pid in sorted(members, key=lambda pid: pid not in groups):
                with suppress(OSError):
                    if pid in groups:
                        os.killpg(pid, number)
                    elif os.getpgid(pid) not in groups:
                        os.kill(pid, number)
        found_more = self._follow_forks(table.listed, kill=late >= 0)
        if not found_more:  # The number of an empty session can be reused.
            self._sessions &= {entry.session for entry in table.entries.values()}
        return not (members or found_more) or self.has_timed_out

    def _follow_forks(self, listed: set[int], *, kill: bool) -> bool:
        """Look at each process that was born since the table was read. True if one may be the run's.

        A process that keeps forking and exiting has a new pid before the table is complete. Its latest child is always
        in the next listing, so only a listing without a new pid proves that there is no such process.
        """
        seen, found = set(listed), False
        for _ in range(_MAX_RELISTINGS):
            try:
                newborn = _pids() - seen
            except OSError:
                return True
            if not newborn:
                return found
            seen |= newborn
            for pid in sorted(newborn, reverse=True):
                with suppress(OSError):
                    session, group = os.getsid(pid), os.getpgid(pid)
                    if session in self._sessions or (session != os.getsid(0) and self._marks & read_marks(pid)):
                        if not kill:
                            return True
                        found = True
                        # By group where that is safe, to reach a child that it has forked meanwhile.
                        os.kill(-group if session in self._sessions or session == pid else pid, _signal.SIGKILL)
        return True

    @property
    def has_timed_out(self) -> bool:
        return time.monotonic() > self.kill_at + _KILL_TIMEOUT_S

    def _members(self, table: ProcessTable) -> set[int]:
        own_session = os.getsid(0)
        others = {pid: entry for pid, entry in table.entries.items() if entry.session != own_session}
        members = {pid for pid, seen in self._known.items() if pid in others and others[pid].born <= seen}
        if self._leader in members:
            self._earliest_birth = others[self._leader].born
        younger = (pid for pid, entry in others.items() if entry.born >= self._earliest_birth)
        members.update(pid for pid in younger if not self._marks.isdisjoint(table.marks(pid)))
        while True:
            # A session counts only if a member leads it: `at` runs a job that has our marks in its daemon's session.
            self._sessions |= {others[pid].session for pid in members} & {self._leader, *members}
            found = {pid for pid, entry in others.items() if entry.parent in members or entry.session in self._sessions}
            if found <= members:
                break
            members |= found
        self._known = dict.fromkeys(members, table.taken)
        return members
