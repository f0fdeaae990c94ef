"""Performs one run at a time on a real launcher, and meanwhile answers the run's posts and its queries about jobs."""

import os
import select
import socket
from collections.abc import Callable
from contextlib import closing, suppress

from runner.launcher.client import LauncherClient
from runner.launcher.protocol import Ended, LauncherEvent, Returned, Start
from runner.model.job_snapshot import JobQuery, JobSnapshot
from runner.model.post import PostRequest, PostResult
from runner.operations.posting.relay import Connection

_READ_TIMEOUT_S = 10


class Executor:
    def __init__(
        self, folder: str, accept: Callable[[PostRequest], PostResult], look_up: Callable[[JobQuery], JobSnapshot]
    ) -> None:
        self._folder, self._accept, self._look_up = folder, accept, look_up
        self._client: LauncherClient | None = None
        self.address = os.path.join(folder, "posts")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.address)
        self._listener.listen()

    def perform(self, start: Start) -> list[LauncherEvent]:
        """The run's events, up to its Ended or Returned."""
        if self._client and self._client.done:
            self._client.close()
            self._client = None
        self._client = launcher = self._client or LauncherClient.start(self._folder)
        events: list[LauncherEvent] = []
        launcher.launch([start])
        try:
            while not any(isinstance(event, Ended | Returned) for event in events):
                launcher.flush()
                self._wait(launcher.fileno())
                events += [event for event in launcher.receive() if event.run == start.run]
                launcher.acknowledge()
        except BaseException:
            launcher.stop(start.run, "the test was interrupted")
            launcher.flush()
            raise
        return events

    def _wait(self, launcher_fd: int | None) -> None:
        """Wait briefly for the launcher or a request from the run, and serve that."""
        poll = select.poll()
        for fd in filter(None, (self._listener.fileno(), launcher_fd)):
            poll.register(fd, select.POLLIN)
        if self._listener.fileno() in dict(poll.poll(50)):
            client, _ = self._listener.accept()
            client.settimeout(_READ_TIMEOUT_S)
            with closing(Connection(client)) as connection, suppress(OSError):
                if isinstance(request := connection.next_request(), PostRequest):
                    connection.answer_post(request, self._accept)
                elif request:
                    connection.answer_query(request, self._look_up)

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._listener.close()
