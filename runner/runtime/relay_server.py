"""Stores and reads jobs for runs under another `@user`, which may open neither the state folder nor the database.

The kernel says which process is calling, and only a descendant of one of this state's launchers is served. So there is
no secret that could leak. The protocol is in operations/posting/relay.py.
"""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from runner.model.job_snapshot import JobQuery, JobSnapshot
from runner.model.post import PostRequest, PostResult
from runner.operations.posting.relay import Connection
from runner.operations.project import Project
from runner.runtime import accept_loop
from runner.store.folder import runner_directory
from runner.store.state import LAUNCHERS_FOLDER

if TYPE_CHECKING:
    import psutil

    from runner.operations.queue.job_reader import JobReader

_READ_TIMEOUT_S = 10


@contextmanager
def serving(project: Project) -> Iterator[None]:
    """Only root can start runs as another user, so only root listens."""
    with ExitStack() as stack:
        if os.geteuid() == 0 and sys.platform == "linux":
            with suppress(OSError):  # The runner works without it. A run that posts then gets an error.
                stack.enter_context(closing(_Server(project)))
        yield


class _Server:
    """Serves one post at a time, since the database takes one writer at a time anyway."""

    def __init__(self, project: Project) -> None:
        self._runner_project = project
        self._project: Project | None = None  # The serving thread's own connection.
        self._reader: JobReader | None = None  # Shared by the threads that answer queries.
        self._reader_lock = threading.Lock()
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
        for client in accept_loop.clients(self._listener, lambda: self._closing, _READ_TIMEOUT_S):
            with ExitStack() as stack, suppress(OSError, RuntimeError):  # The latter if no thread can be started.
                connection = stack.enter_context(closing(Connection(client)))
                pid, uid = connection.peer()
                if not self._is_own_run(pid, uid):
                    connection.send("only a process of one of this runner's runs may post through it")
                elif isinstance(request := connection.next_request(), JobQuery):
                    connection.answer_in_thread(request, partial(self._look_up, uid))
                    stack.pop_all()
                elif request:
                    connection.answer_post(request, self._store)
        if self._project:
            self._project.state.db.close()

    def _store(self, request: PostRequest) -> PostResult:
        from runner.operations.posting import enqueue

        runner = self._runner_project
        self._project = self._project or runner._replace(state=runner.state.reopened())
        return enqueue.post_request(self._project, request)

    def _look_up(self, uid: int, query: JobQuery) -> JobSnapshot:
        from runner.operations.queue import job_snapshots
        from runner.operations.queue.job_reader import JobReader

        with self._reader_lock:
            runner = self._runner_project
            self._reader = self._reader or JobReader(runner._replace(state=runner.state.reopened()))
        found = self._reader.answer(query)
        with self._reader.using_project() as project:
            return job_snapshots.as_seen_by(project, found, uid)

    def _is_own_run(self, pid: int, uid: int) -> bool:
        """Whether it descends from a launcher, even an earlier runner's. A launcher adopts its runs' orphans."""
        import psutil

        folder = os.path.realpath(self._runner_project.state.path(LAUNCHERS_FOLDER)) + os.sep
        with suppress(psutil.Error):
            caller = psutil.Process(pid)
            if not pid or caller.uids().effective != uid:
                return False
            ancestors = caller.parents()
            if self._launcher in ancestors:
                return True
            for ancestor in ancestors:
                # A launcher is known by a file that it has open in that private folder: a command line can be forged.
                with suppress(psutil.Error):
                    if ancestor.uids().real == 0 and any(f.path.startswith(folder) for f in ancestor.open_files()):
                        self._launcher = ancestor
                        return True
        return False
