"""Forks a child to do some work on another core."""

from __future__ import annotations

import gc
import os
import signal
from collections.abc import Callable


def fork_for(work: Callable[[], object], keep: int = -1) -> int:
    """The pid of a child that calls `work` and exits silently, even if it fails. Never call it in a user's program.

    The child closes every descriptor but `keep`, so that it holds none of its parent's locks.
    """
    if child := os.fork():
        return child
    try:
        # The parent's signal handlers and finalisers would use descriptors that are about to be closed.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        gc.disable()
        if keep > 0:
            os.closerange(0, keep)
        os.closerange(keep + 1, os.sysconf("SC_OPEN_MAX"))
        work()
    finally:
        os._exit(0)
