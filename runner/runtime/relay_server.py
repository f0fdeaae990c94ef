"""Stores the jobs that runs under another `@user` post, since they may open neither the state folder nor the database.

The kernel says which process is calling, and only a descendant of one of this state's launchers is served. So there is
no secret that could leak. The other end, and the protocol, are in sdk/user_relay.py.
"""

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING

from runner.engine.launchers import FOLDER as LAUNCHERS
from runner.model.errors import UserError, WrongUse
from runner.operations.project import Project
from runner.store import runner_directory

if TYPE_CHECKING:
    import psutil

_READ_TIMEOUT_S = 10


@contextmanager
def serving(project: Project) -> Iterator[None]:
    """Only root can start runs as another user, so only root listens."""
    with ExitStack() as stack:
        if os.geteuid() == 0 and sys.platform == "linux":
            with suppress(OSError):  # The runner goes on without it, and a run that posts is told.
                stack.enter_context(closing(_Server(project)))
        yield


class _Server:
    """It answers one post at a time, as the database would take them anyway."""

    def __init__(self, project: Project) -> None:
        self._runner_project = project
        self._project: Project | None = None  # The serving thread's own connection.
        self._launcher: psutil.Process | None = None  # The one that the last caller descended from.
        self._closing = False
        name = f"scriptrunner-{os.urandom(16).hex()}"
        with ExitStack() as undo:
            self._listener = undo.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(f"\0{name}")
            self._listener.listen(1024)
            self._entry = runner_directory.Entry(runner_directory.relay_prefix(project.state.folder), name)
            undo.pop_all()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """A post that is being stored still gets its answer."""
        self._closing = True
        self._entry.close()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join(_READ_TIMEOUT_S)
        self._listener.close()

    def _serve(self) -> None:
        while not self._closing:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                time.sleep(0 if self._closing else 0.1)  # Out of descriptors, say.
                continue
            with connection, suppress(OSError):
                connection.settimeout(_READ_TIMEOUT_S)
                self._answer(connection)
        if self._project:
            self._project.state.db.close()

    def _answer(self, connection: socket.socket) -> None:
        from runner.sdk import user_relay

        if not self._is_own_run(*user_relay.peer_of(connection)):
            user_relay.send(connection, "only a process of one of this runner's runs may post through it")
            return
        user_relay.send(connection, user_relay.READY)
        with connection.makefile("rb") as requests:
            request = requests.readline(user_relay.MAX_REQUEST_BYTES)
        reply: object
        try:
            reply = self._store(request)
        except UserError as error:
            reply = str(error)
        except Exception as error:
            reply = f"the runner could not store the job: {error!r}"
        user_relay.send(connection, reply)

    def _store(self, request: bytes) -> object:
        from runner.operations import enqueue

        match json.loads(request):
            case [str(task), list(payloads), str(delay), str() | None as name, str() | None as queue]:
                self._project = self._project or self._runner_project._replace(
                    state=self._runner_project.state.reopened()
                )
                self._project.state.clock_offset = self._runner_project.state.clock_offset
                found = enqueue.target(self._project, task)
                checked = [enqueue.checked_payload(payload) for payload in payloads]
                return found.spec.name, enqueue.post(self._project, found, checked, delay, name, queue)
        raise WrongUse("the request is not a post; use runner.post or `scriptrunner post`")

    def _is_own_run(self, pid: int, uid: int) -> bool:
        """A launcher adopts its runs' orphans, so they stay its descendants. It may be an earlier runner's."""
        import psutil

        folder = os.path.realpath(self._runner_project.state.path(LAUNCHERS)) + os.sep
        with suppress(psutil.Error):
            caller = psutil.Process(pid)
            if not pid or caller.uids().effective != uid:
                return False
            ancestors = caller.parents()
            if self._launcher in ancestors:
                return True
            for ancestor in ancestors:
                # Nobody else can open a file in that folder, whereas a command line can be forged.
                with suppress(psutil.Error):
                    if ancestor.uids().real == 0 and any(f.path.startswith(folder) for f in ancestor.open_files()):
                        self._launcher = ancestor
                        return True
        return False
