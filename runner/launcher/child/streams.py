"""Keeps unbuffered stdout and stderr from losing output.

Under `-u`, Python ignores how much of a text was written. So if a signal arrives while a long `print` waits for room in
the pipe, the rest of it is dropped. Buffered streams, which the script would have by hand, write the rest.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Write = Callable[[Any], "int | None"]  # None: the pipe is full, and someone has made it non-blocking.


def complete_short_writes() -> None:
    for stream in (sys.stdout, sys.stderr):
        raw: Any = stream.buffer
        raw.write = _repeating(raw.write)


def _repeating(write_some: Write) -> Write:
    def write(data: Any, /) -> int | None:
        done = write_some(data)
        size = len(data) if type(data) is bytes else memoryview(data).nbytes
        while done and done < size and (more := write_some(memoryview(data).cast("B")[done:])):
            done += more
        return done

    return write
