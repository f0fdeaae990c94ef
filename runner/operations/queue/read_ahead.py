"""Lets a forked child read the next pages of a long listing, while this process prints the last."""

import fcntl
import marshal
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from runner.model.side_process import fork_for
from runner.store.backends.database import Database

_PIPE_BYTES = 1 << 20  # So that the child seldom waits for the parent to take a page.


def from_child(db: Database, pages: Iterator[Any]) -> Iterator[Any]:
    """The pages, or only the first few if the child fails or there is no second core. The caller reads the rest.

    Never call it in a user's program.
    """
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        return
    db.close()  # A connection must not cross a fork. Each process opens its own when it needs one.
    reader, writer = os.pipe()

    def send() -> None:
        with open(writer, "wb") as pipe:
            for page in pages:
                marshal.dump(marshal.dumps(page, 2), pipe)  # As bytes, which `load` can read in one call.

    with open(reader, "rb") as pipe, suppress(EOFError, OSError):
        try:
            with suppress(PermissionError):  # The system may allow less.
                fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            child = fork_for(send, keep=writer)
        finally:
            os.close(writer)
        try:
            while True:
                yield marshal.loads(marshal.load(pipe))
        finally:
            if not os.waitpid(child, os.WNOHANG)[0]:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
