"""How much the processes that wait for a run may take of what this machine, service or container has."""

from __future__ import annotations

import os
import resource
from contextlib import suppress

SHARE = 1 / 8  # Of a limit on processes, forkservers take this much and so do spares. Of memory, both together.
MIN_PROCESS_LIMIT = 64  # Under a lower limit on processes, all of them are left to the runs.
MIN_SPARES, MAX_SPARES = 256, 1024  # Between these, the limit on open files decides.
SPARE_DESCRIPTORS = 3
MAX_MEMORY = 2 << 30
# What each takes before it has imported anything.
FORKSERVER_MEMORY = 5 << 20
SPARE_MEMORY = 1 << 20


def idle_processes() -> float:
    limit = process_limit()
    return limit * SHARE if limit >= MIN_PROCESS_LIMIT else 0


def spares() -> float:
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    by_descriptors = descriptors * SHARE / SPARE_DESCRIPTORS if descriptors >= 0 else MAX_SPARES
    return min(MAX_SPARES, max(by_descriptors, MIN_SPARES), idle_processes())


def idle_memory() -> float:
    return min(memory_limit() * SHARE, MAX_MEMORY)


def process_limit() -> float:
    soft = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    own = [soft] if soft >= 0 and os.geteuid() != 0 else []  # It does not apply to root.
    return min([float("inf"), *own, *_group_limits("pids", "pids.max")])


def memory_limit() -> float:
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *_group_limits("memory", "memory.max", "memory.high", "memory.limit_in_bytes")])


def _group_limits(controller: str, *files: str) -> list[int]:
    """Of our control group and those above it, in version 2 and in that hierarchy of version 1."""
    folders, limits = [], []
    with suppress(OSError), open("/proc/self/cgroup") as file:
        for line in file:
            _, hierarchy, path = line.rstrip("\n").split(":", 2)
            if hierarchy in ("", controller):
                parts = path.rstrip("/").split("/")
                folders += [f"/sys/fs/cgroup/{hierarchy}{'/'.join(parts[: n + 1])}" for n in range(len(parts))]
    for path in (f"{folder}/{name}" for folder in folders for name in files):
        with suppress(OSError, ValueError), open(path) as file:
            limits.append(int(file.read()))
    return limits
