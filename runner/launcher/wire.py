"""Length-prefixed frames on non-blocking sockets, between the engine, the launcher and its processes."""

from __future__ import annotations

import _socket
import marshal
import select
from collections.abc import Iterator
from typing import Any

_NO_SIGPIPE = getattr(_socket, "MSG_NOSIGNAL", 0)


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
            del self.outgoing[: self.socket.send(self.outgoing, _NO_SIGPIPE)]
        except BlockingIOError:
            pass
        except OSError:  # The other end is gone. The next `pull` reports that.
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
        """The whole records received from a run's process. They end in NUL, so that a shell can write them too."""
        *whole, self.incoming = self.incoming.split(b"\0")
        return whole


def wait_for(fd: int, event: int, seconds: float) -> bool:
    """Whether the descriptor became ready in that time."""
    poller = select.poll()
    poller.register(fd, event)
    return bool(poller.poll(seconds * 1000))


def socket_pair() -> tuple[int, int]:
    ours, theirs = _socket.socketpair()
    return ours.detach(), theirs.detach()
