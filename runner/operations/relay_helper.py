"""The helper process, which uses the database for a run whose own Python cannot. See sdk/relay_client.py."""

import socket
import threading
from contextlib import suppress

from runner.model.job_snapshot import JobQuery
from runner.model.post import PostRequest
from runner.operations.posting.poster import post_from_python
from runner.operations.posting.relay import Connection


def main() -> None:
    """Serve posts on stdin, until the process that started this one closes it."""
    threading.Thread(target=_serve_queries, daemon=True).start()
    connection = Connection(_inherited(0))
    while isinstance(request := connection.next_request(), PostRequest):
        connection.answer_post(request, post_from_python)


def _serve_queries() -> None:
    """A query may take long, so each comes on a socket of its own, which is passed in through stdout."""
    passed = _inherited(1)
    while fds := socket.recv_fds(passed, 1, 1)[1]:
        from runner.operations.queue.job_reader import answer_from_python

        connection = Connection(_inherited(fds[0]))
        with suppress(OSError):
            if isinstance(query := connection.next_request(), JobQuery):
                connection.answer_in_thread(query, answer_from_python)
                continue
        connection.close()


def _inherited(fd: int) -> socket.socket:
    found = socket.socket(fileno=fd)
    found.setblocking(True)
    return found
