"""Looks up jobs and waits for them, for any number of threads, with one connection and one listener between them."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from runner.model.errors import StoreUnavailable, UserError
from runner.model.job_snapshot import JobQuery, JobSnapshot
from runner.model.post import RUN_STATE
from runner.operations.project import Project, open_existing
from runner.operations.queue import job_snapshots
from runner.store.fork_guard import ForkGuard, opening
from runner.store.job_feed import JobFeed
from runner.store.queue import job_records

# After the last wait, the listener stays for the next one if listening anew would take a connection to a server.
LINGER_S = 10
_LONGEST_SLEEP_S = 3600


class JobReader:
    def __init__(self, project: Project) -> None:
        """It takes over the project's connection."""
        self.project = project
        self._guard, self._waiters_lock = ForkGuard(project.state.db), threading.Lock()
        self._waiters: dict[int, set[Callable[[], object]]] = {}
        self._is_listening = False
        self._last_wait = 0.0

    @contextmanager
    def using_project(self) -> Iterator[Project]:
        with self._guard.lock:
            yield self.project

    def answer(self, query: JobQuery) -> JobSnapshot:
        deadline, found = time.monotonic() + query.wait_s, self._read(query)
        if found.is_finished or not query.wait_s:
            return found
        has_ended = threading.Event()
        with self.watching(query.job, has_ended.set):
            while True:
                has_ended.clear()
                try:
                    found = self._read(query)
                except StoreUnavailable:  # The job goes on when the database is back.
                    if time.monotonic() >= deadline:
                        raise
                if found.is_finished or (left := deadline - time.monotonic()) <= 0:
                    return found
                has_ended.wait(min(left, _LONGEST_SLEEP_S))

    def _read(self, query: JobQuery) -> JobSnapshot:
        with self._guard.lock:
            return job_snapshots.snapshot(self.project, query.job, query.is_full, query.is_masked)

    @contextmanager
    def watching(self, job: int, on_end: Callable[[], object]) -> Iterator[None]:
        """Another thread calls `on_end`, perhaps repeatedly. Read the job after entering, since it may have ended."""
        with self._waiters_lock:
            if not self._is_listening:
                threading.Thread(target=self._listen, name="scriptrunner-wait", daemon=True).start()
                self._is_listening = True
            self._waiters.setdefault(job, set()).add(on_end)
        try:
            yield
        finally:
            with self._waiters_lock:
                self._last_wait = time.monotonic()
                self._waiters[job].remove(on_end)
                if not self._waiters[job]:
                    del self._waiters[job]

    def _listen(self) -> None:
        with closing(JobFeed(self.project.state)) as feed:
            while self._is_needed():
                news = feed.wait(1)
                with self._waiters_lock:
                    ids = {id for changed in news for id in self._waiters if id in changed}
                for id in self._ended_among(ids) if ids else ():
                    with self._waiters_lock:
                        for on_end in self._waiters.get(id, ()):
                            on_end()

    def _is_needed(self) -> bool:
        with self._waiters_lock:
            is_lingering = self.project.state.db.shared and time.monotonic() < self._last_wait + LINGER_S
            self._is_listening = bool(self._waiters) or is_lingering
            return self._is_listening

    def _ended_among(self, ids: set[int]) -> set[int]:
        with suppress(UserError), self._guard.lock:  # After a failure, the feed has them looked at again.
            return ids.difference(job_records.unfinished_among(self.project.state.db, ids))
        return set()


_readers: dict[object, JobReader] = {}
_inherited: list[JobReader] = []  # A forked child must neither use its parent's connections nor close them.
_lock = threading.Lock()
_PLACES = (RUN_STATE, "SCRIPTRUNNER_TASKS", "SCRIPTRUNNER_STATE", "XDG_STATE_HOME")


def answer_from_python(query: JobQuery) -> JobSnapshot:
    """In the project that the query's flags, the environment and the working folder name."""
    return _reader_for(query.flags).answer(query)


def _reader_for(flags: Mapping[str, object]) -> JobReader:
    key = os.getcwd(), *map(os.environ.get, _PLACES), *flags.items()
    with _lock:
        if key not in _readers or not _readers[key].project.state.is_intact():
            with opening():
                _readers[key] = JobReader(open_existing(flags))
        return _readers[key]


def _forget_after_fork() -> None:
    global _lock
    _inherited.extend(_readers.values())
    _readers.clear()
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_forget_after_fork)
