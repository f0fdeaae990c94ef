"""The loop of a thread that serves a socket."""

import socket
import time
from collections.abc import Callable, Iterator


def clients(listener: socket.socket, is_closing: Callable[[], bool], timeout_s: float) -> Iterator[socket.socket]:
    """To end it, make `is_closing` true and shut the listener down."""
    while not is_closing():
        try:
            client, _ = listener.accept()
        except OSError:
            time.sleep(0 if is_closing() else 0.1)  # Perhaps out of file descriptors.
            continue
        client.settimeout(timeout_s)
        yield client
