"""How the engine, the launcher and its processes talk: length-prefixed frames on sockets that never block."""

from __future__ import annotations

import _socket
import marshal
from collections.abc import Iterator
from typing import Any

VERSION = "1"  # Of the frames and of a launcher's files. An engine leaves a launcher of another version alone.

# To the launcher: a frame is a list of tuples, each led by one of these.
DEFINE, LAUNCH, PREPARE, STOP, RETIRE, EXPECT, ACKNOWLEDGE, CLOSE = range(8)
# From it: a frame is (number, events), each event led by one of these and followed by its message's fields.
STARTED, OUTPUT, REPORTED, ENDED, RETURNED = range(5)
_QUIETLY = getattr(_socket, "MSG_NOSIGNAL", 0)


def frame(value: Any) -> bytes:
    body = marshal.dumps(value, 4)
    return len(body).to_bytes(4, "little") + body


class Wire:
    """A socket with a buffer each way."""

    def __init__(self, fd: int) -> None:
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
        self.socket.setblocking(False)
        self.fd = fd
        self.incoming = bytearray()
        self.outgoing = bytearray()

    def push(self) -> bool:
        """Send what the socket takes. False if some is left."""
        try:
            del self.outgoing[: self.socket.send(self.outgoing, _QUIETLY)]
        except BlockingIOError:
            pass
        except OSError:  # The other end is gone, which reading will tell.
            self.outgoing.clear()
        return not self.outgoing

    def pull(self) -> bool:
        """Take in what has arrived. False once the other end is gone and nothing more will."""
        try:
            data = self.socket.recv(1 << 16)
        except BlockingIOError:
            return True
        except OSError:
            return False
        self.incoming += data
        return bool(data)

    def frames(self) -> Iterator[Any]:
        data = self.incoming
        while len(data) >= (end := 4 + int.from_bytes(data[:4], "little")):
            value = marshal.loads(data[4:end])
            del data[:end]
            yield value

    def records(self) -> list[bytearray]:
        """What a run's process has said. Its records end in NUL, so that a shell can write them too."""
        *whole, self.incoming = self.incoming.split(b"\0")
        return whole


def socket_pair() -> tuple[int, int]:
    ours, theirs = _socket.socketpair()
    return ours.detach(), theirs.detach()
