"""The private line to the launcher. Frames come in; records go out, each a letter, a text and a NUL.

From a run: s a secret's value; g the hooks are done; k skipped; e the error; b what the bootstrap disturbed; c starting
again, cold; f a project file that was loaded; d a resident's run is done, with this exit code.
From a warm parent: n a name that was looked for; f and i a project or installed file; l a folder on sys.path;
r ready; e why it cannot be forked; p a child's pid, or 0; x a child's pid and exit code.
"""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CHANNEL = 7  # A shell can name only 0 to 9, and scripts favour 3, 4 and 9.
COPY_FD = 8  # Where a shell finds the copy of its script.
LONGEST_TITLE = 2000
LONGEST_MARKER = 1000


class Channel:
    def __init__(self) -> None:
        self.fd = CHANNEL
        self._data = b""

    def receive(self) -> Any:
        """The next frame; None once the launcher has hung up."""
        data = self._data
        while len(data) < (end := 4 + int.from_bytes(data[:4], "little")):
            try:
                more = os.read(self.fd, max(end - len(data), 8192))
            except OSError:
                return None
            if not more:
                return None
            data += more
        self._data = data[end:]
        return marshal.loads(data[4:end])

    def say(self, kind: str, *texts: str) -> None:
        data = b"".join([kind.encode() + encode(text).replace(b"\0", b" ") + b"\0" for text in texts])
        try:
            while data:
                data = data[os.write(self.fd, data) :]
        except OSError:  # The launcher is gone, and whoever finds that out ends the run.
            pass


def encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeError:
        return text.encode(errors="replace")
