"""Tells a process that waits for jobs when to look at them again.

A transaction that changes jobs announces the lowest and the highest of their ids, after its commit and only if anyone
listens. Listeners store nothing: on SQLite each holds a named pipe open, and on PostgreSQL an advisory lock. A
listener looks at its jobs once it has begun to listen, so no change falls in between.
"""

import math
import os
import select
import time
from contextlib import suppress

from runner.model.errors import UserError
from runner.store.backends.database import Database
from runner.store.folder import wakeup
from runner.store.state import State

POLL_INTERVAL_S = 0.05  # Where it cannot listen, as behind a pooler.
RECHECK_S = 5  # A writer may die between its commit and its announcement.
RECONNECT_S = 1
ANY_JOB = range(2**63)


class JobFeed:
    """For one thread."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._pipe: wakeup.WakeupPipe | None = None
        self._db: Database | None = None
        self._listen_at = self._recheck_at = 0.0

    def wait(self, timeout_s: float) -> list[range]:
        """The ids of jobs that may have changed. Empty if there was no news for this long."""
        now = time.monotonic()
        if not (self._pipe or self._db):
            if now >= self._listen_at:
                self._listen()
            else:
                time.sleep(min(timeout_s, POLL_INTERVAL_S))
            return [ANY_JOB]
        if now >= self._recheck_at:
            self._recheck_at = now + RECHECK_S
            return [ANY_JOB]
        try:
            return [range(int(first), int(last) + 1) for first, last in map(str.split, self._receive(timeout_s))]
        except (UserError, ValueError):
            self.close()
            return [ANY_JOB]

    def wait_for(self, job: int, timeout_s: float) -> None:
        """Until this job may have changed."""
        deadline = time.monotonic() + timeout_s
        while (left := deadline - time.monotonic()) > 0 and not any(job in changed for changed in self.wait(left)):
            pass

    def close(self) -> None:
        if source := self._pipe or self._db:
            source.close()
        self._pipe = self._db = None

    def _listen(self) -> None:
        state, now = self._state, time.monotonic()
        self._listen_at, self._recheck_at = now + RECONNECT_S, now + RECHECK_S
        with suppress(UserError, OSError):
            if state.db.shared and state.db.can_notify:
                db = state.reopened().db
                db.listen_for_announcements()
                self._db = db
            # A pipe that root made in another user's state would be closed to that user's runner.
            elif not state.db.shared and State.owner(state.folder) == os.geteuid():
                self._pipe = wakeup.WakeupPipe(state.folder, os.urandom(8).hex(), wakeup.WAITERS_FOLDER)
            else:
                self._listen_at = math.inf

    def _receive(self, timeout_s: float) -> list[str]:
        if self._db:
            return self._db.announcements(timeout_s)
        assert self._pipe
        poll = select.poll()
        poll.register(self._pipe.fd, select.POLLIN)
        return self._pipe.clear().decode().splitlines() if poll.poll(timeout_s * 1000) else []
