"""`connection=` in a test: a job joins the test's queue only once its transaction has committed.

In place of storing the job, the transaction sends a notification, which arrives only if it commits. It also holds an
advisory lock, which shows that it is still open.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from runner.model.post import PendingPost

if TYPE_CHECKING:
    import psycopg

_CHANNEL = "scriptrunner_test"


class _Held(NamedTuple):
    conninfo: str
    on_commit: Callable[[], None]
    on_rollback: Callable[[], None] | None  # None once it has been called.


class OpenTransactions:
    def __init__(self) -> None:
        self._listeners: dict[str, psycopg.Connection] = {}
        self._held: dict[int, _Held] = {}  # By the number of the lock and the notification.

    def hold(self, conninfo: str, on_commit: Callable[[], None], on_rollback: Callable[[], None]) -> PendingPost:
        """The statements for the transaction to run. `settle` makes the calls."""
        import psycopg

        if conninfo not in self._listeners:
            self._listeners[conninfo] = psycopg.connect(conninfo, autocommit=True)
            self._listeners[conninfo].execute(f"LISTEN {_CHANNEL}")
        number = int.from_bytes(os.urandom(7))
        self._held[number] = _Held(conninfo, on_commit, on_rollback)
        marks = f"pg_advisory_xact_lock({number}), pg_notify('{_CHANNEL}', '{number}')"
        return PendingPost("SELECT NULL", [], f"SELECT 0, 0 FROM {marks} WHERE %b::bytea IS NOT NULL", "")

    def settle(self) -> bool:
        """Act on the transactions that have ended. True if any has committed."""
        has_commits = False
        for conninfo, listener in self._listeners.items():
            waiting = [number for number, held in self._held.items() if held.conninfo == conninfo]
            if not waiting:
                continue
            locks = "SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory'"
            still_open = {number for (number,) in listener.execute(locks)}
            committed = {int(notice.payload) for notice in listener.notifies(timeout=0)}
            for number in waiting:
                held = self._held[number]
                if number in committed:
                    self._held.pop(number).on_commit()
                    has_commits = True
                elif number not in still_open and held.on_rollback:
                    # It is kept, since another thread may only be about to run the statements.
                    self._held[number] = held._replace(on_rollback=None)
                    held.on_rollback()
        return has_commits

    def close(self) -> None:
        for listener in self._listeners.values():
            listener.close()
