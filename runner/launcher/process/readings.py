"""What the kernel says of processes: their children, their CPU time and their memory."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import NamedTuple

from runner.launcher.child.job_meter import read_proc, size_in
from runner.launcher.child.native import find_native
from runner.launcher.process.kill_tree import HAS_PROC, ProcessTable
from runner.launcher.protocol import Account

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/PID/stat.
_PR_SET_DUMPABLE = 4
_HAS_CHILDREN_FILES = os.path.exists("/proc/thread-self/children")
_native = cache(find_native)


class Memory(NamedTuple):
    """In bytes. A page that several processes share counts in full for each."""

    anonymous: int = 0
    shared: int = 0  # Shared memory, and mapped files of a tmpfs.
    swapped: int = 0
    files: int = 0  # Mapped files, such as programs and libraries. The kernel can drop these pages at any time.
    peak: int = 0  # The most that was resident at once.

    @property
    def held(self) -> int:
        """What the kernel cannot take back."""
        return self.anonymous + self.shared + self.swapped


class Reading(NamedTuple):
    parent: int
    session: int
    born: float
    cpu_s: float  # With that of the children that it has waited for.
    is_fork: bool  # It has executed no program since it was forked, so it may share pages with its relatives.
    threads: int
    memory: Memory


class Reader:
    """For one round of samples. It reads only the processes that it is asked about, where the system allows that."""

    @cached_property
    def _table(self) -> ProcessTable:
        return ProcessTable()

    @cached_property
    def own_children(self) -> set[int]:
        return set(self.children(os.getpid(), threads=1))  # Orphans go to our first thread.

    def children(self, pid: int, threads: int) -> list[int]:
        if not _HAS_CHILDREN_FILES:
            return [child for child, entry in self._table.entries.items() if entry.parent == pid]
        ids = [str(pid)]
        if threads > 1:
            with suppress(OSError):
                ids = os.listdir(f"/proc/{pid}/task")
        return [int(child) for id in ids for child in read_proc(f"{pid}/task/{id}/children").split()]

    def read(self, pid: int) -> Reading | None:
        """None if it is gone. A zombie still has its CPU time."""
        if not HAS_PROC:
            entry = self._table.entries.get(pid)
            return entry and Reading(entry.parent, entry.session, 0, 0, False, 1, Memory(entry.resident))
        if not (fields := read_proc(f"{pid}/stat").rpartition(b")")[2].split()):
            return None
        born, cpu_s = int(fields[19]) / _TICKS_PER_S, sum(map(int, fields[11:15])) / _TICKS_PER_S
        is_fork = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
        return Reading(int(fields[1]), int(fields[3]), born, cpu_s, is_fork, int(fields[17]), memory_of(pid))


def memory_of(pid: int) -> Memory:
    status = read_proc(f"{pid}/status")
    return Memory(*[size_in(status, name) for name in (b"RssAnon", b"RssShmem", b"VmSwap", b"RssFile", b"VmHWM")])


def held_together(pids: Iterable[int], account: Account | None) -> int:
    """The sum of their `held` memory, with each shared page divided among the processes that have it.

    The kernel walks their page tables for this, which takes milliseconds for each gigabyte.
    """
    with _reading_as(account):
        rollups = {pid: read_proc(f"{pid}/smaps_rollup") for pid in pids}
    total = 0
    for pid, rollup in rollups.items():
        # Before Linux 5.3, a share is not split by kind.
        resident = size_in(rollup, b"Pss_Anon") + size_in(rollup, b"Pss_Shmem") or size_in(rollup, b"Pss")
        # If it has exited meanwhile, its pages are in the shares of those that were read after it.
        held = memory_of(pid).held
        total += min(resident + size_in(rollup, b"SwapPss"), held) if rollup else held
    return total


@contextmanager
def _reading_as(account: Account | None) -> Iterator[None]:
    """In this thread alone. Root in a container usually lacks CAP_SYS_PTRACE, and may read only its own processes."""
    if not (account and (native := _native())):
        yield
        return
    group, user = native.function("setfsgid")(account.gid), native.function("setfsuid")(account.uid)
    try:
        yield
    finally:
        native.function("setfsuid")(user)
        native.function("setfsgid")(group)
        native.prctl(_PR_SET_DUMPABLE, 1, None, None, None)  # Or workers could not open our pipes for a handout.
