"""How many processes this launcher's user, service or container may have."""

from __future__ import annotations

import os
import resource
from contextlib import suppress


def process_limit() -> float:
    limits = [float("inf")]
    soft = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if soft >= 0 and os.geteuid() != 0:  # It does not apply to root.
        limits.append(soft)
    for folder in _control_groups():
        with suppress(OSError, ValueError), open(f"{folder}/pids.max") as file:
            limits.append(int(file.read()))
    return min(limits)


def _control_groups() -> list[str]:
    """Ours and those above it, in version 2 and in the `pids` hierarchy of version 1."""
    folders = []
    with suppress(OSError), open("/proc/self/cgroup") as file:
        for line in file:
            _, controller, path = line.rstrip("\n").split(":", 2)
            if controller in ("", "pids"):
                parts = path.rstrip("/").split("/")
                folders += [f"/sys/fs/cgroup/{controller}{'/'.join(parts[: n + 1])}" for n in range(len(parts))]
    return folders
