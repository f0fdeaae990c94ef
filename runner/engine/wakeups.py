"""Wakes an engine when a command, another engine or one of its own threads has something for it."""

import os
import threading
import time
from contextlib import closing, suppress

from runner.model.errors import UserError
from runner.store.folder.wakeup import WakeupPipe
from runner.store.state import State


class Wakeups:
    """Everything rings one pipe, which the engine polls. On PostgreSQL, a thread passes notifications on to it."""

    def __init__(self, state: State, name: str) -> None:
        name = name or os.urandom(4).hex()
        self.pipe = WakeupPipe(state.folder, name)
        self._state, self._closed = state, False
        self._sender = f"{name}@{state.host}" if state.db.shared else name
        if state.db.shared:
            threading.Thread(target=self._relay_notifications, daemon=True).start()

    def wake_other_engines(self) -> None:
        self._state.wake(self._sender)

    def close(self) -> None:
        self._closed = True
        self.pipe.close()

    def _relay_notifications(self) -> None:
        while not self._closed:
            with suppress(UserError), closing(self._state.reopened().db) as db:
                db.timeout_s = self._state.db.timeout_s
                if not db.can_notify:
                    return
                for sender in db.notifications():
                    if self._closed:
                        return
                    if sender not in ("", self._sender):
                        self.pipe.ring()
            time.sleep(1)
