"""Performs one run at a time on a real launcher, and meanwhile answers the posts that the run makes."""

import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress

from runner.launcher.client import LauncherClient
from runner.launcher.protocol import Ended, Event, Returned, Start
from runner.sdk.relay import answer


class Executor:
    def __init__(self, folder: str, accept: Callable[..., tuple[int, str, bool]]) -> None:
        self._folder, self._accept = folder, accept
        self._link: LauncherClient | None = None
        self.address = os.path.join(folder, "posts")
        self._door = socket.socket(socket.AF_UNIX)
        self._door.bind(self.address)
        self._door.listen()
        self._posters: dict[socket.socket, bytes] = {}  # Each with its unfinished request.

    def perform(self, start: Start) -> list[Event]:
        """All that the launcher tells of the run. It stops at the run's Ended or Returned."""
        if self._link is None or self._link.done:
            self._close_link()
            self._link = LauncherClient.start(self._folder)
        link = self._link
        events: list[Event] = []
        link.launch([start])
        try:
            while not any(isinstance(event, Ended | Returned) for event in events):
                link.flush()
                self._wait(link.fileno())
                events += [event for event in link.receive() if event.run == start.run]
                link.acknowledge()
        except BaseException:
            link.stop(start.run, "the test was interrupted")
            link.flush()
            raise
        return events

    def _wait(self, link: int | None) -> None:
        poll = select.poll()
        for fd in [source.fileno() for source in (self._door, *self._posters)] + ([] if link is None else [link]):
            poll.register(fd, select.POLLIN)
        ready = dict(poll.poll(50))
        for poster in [poster for poster in self._posters if poster.fileno() in ready]:
            self._hear(poster)
        if self._door.fileno() in ready:
            self._posters[self._door.accept()[0]] = b""

    def _hear(self, poster: socket.socket) -> None:
        with suppress(ConnectionError):
            if data := poster.recv(1 << 20):
                self._posters[poster] += data
                if data.endswith(b"\n"):
                    request, self._posters[poster] = self._posters[poster], b""
                    poster.sendall(answer(request, self._accept))
                return
        del self._posters[poster]
        poster.close()

    def _close_link(self) -> None:
        if self._link:
            self._link.close()

    def close(self) -> None:
        self._close_link()
        for connection in (self._door, *self._posters):
            connection.close()
