"""Stores the first posts of the programs that use this state. See operations/posting/post_socket.py."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from runner.config.settings import load_settings
from runner.model.post import PostedJob
from runner.model.task import Task
from runner.operations import lookup
from runner.operations.posting import enqueue, post_socket, relay
from runner.operations.posting.post_socket import TIMEOUT_S, Offer
from runner.operations.project import Project
from runner.operations.team import caller
from runner.runtime import accept_loop

_MAX_OFFER_BYTES = 10_000_000


@contextmanager
def serving(project: Project) -> Iterator[None]:
    """For `watch`, of which a state has only one."""
    with ExitStack() as stack:
        with suppress(OSError):  # Posts work without it.
            path = stack.enter_context(post_socket.address(project.state.folder))
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            _remove(path)
            listener.bind(path)
            stack.callback(_remove, path)
            os.chmod(path, 0o600)
            listener.listen(128)
            server = _Server(project, listener)
            stack.callback(server.close)
        yield


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


class _Server:
    def __init__(self, project: Project, listener: socket.socket) -> None:
        self._runner_project, self._listener = project, listener
        self._project: Project | None = None  # The serving thread's own connection.
        self._closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join(TIMEOUT_S)

    def _serve(self) -> None:
        for client in accept_loop.clients(self._listener, lambda: self._closing, TIMEOUT_S):
            # Whatever goes wrong, the caller tries the post itself, and reports that.
            with suppress(Exception), client, client.makefile("rb") as stream:
                request, *rest = json.loads(stream.read(_MAX_OFFER_BYTES))
                if posted := self._store(Offer(relay.request_from(request), *rest)):
                    client.sendall(json.dumps(posted).encode())
        if self._project:
            self._project.state.db.close()

    def _store(self, offer: Offer) -> PostedJob | None:
        if time.monotonic() > offer.deadline or not self._is_for_this_state(offer):
            return None
        runner, request = self._runner_project, offer.request
        project = self._project = self._project or runner._replace(state=runner.state.reopened())
        task = lookup.task(project, request.task)
        if not _is_name_of(task, request.task):
            return None
        started_by = None if offer.variables is None else caller.user()
        return enqueue.post_request(project, request, started_by, task).jobs[0]

    def _is_for_this_state(self, offer: Offer) -> bool:
        """Whether the caller would open this very database. With the same variables, its settings load alike here."""
        state = self._runner_project.state
        if not state.is_intact() or (state.url and not offer.has_driver):
            return False
        if offer.variables is None:
            return True
        if offer.variables != post_socket.variables():
            return False
        settings = load_settings(offer.request.flags)
        has_same_database = not settings.database or (settings.database, settings.project) == (state.url, state.project)
        return has_same_database and os.path.samefile(settings.state, state.folder)


def _is_name_of(task: Task, text: str) -> bool:
    """Otherwise it may be a path, which depends on the caller's working folder."""
    return text in (task.spec.name, os.path.splitext(task.spec.name)[0], task.spec.title)
