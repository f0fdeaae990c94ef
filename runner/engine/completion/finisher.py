"""Gathers what there is to record, and hands it to the recorder. A task whose rows are locked holds up no other."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from runner.engine.cluster.leases import Lapse
from runner.engine.launchers import Launchers, lost
from runner.engine.lock_waits import LockWaits
from runner.engine.registry import Registry
from runner.launcher.protocol import LauncherEvent
from runner.model.errors import Locked
from runner.model.run import Claim
from runner.store.records import claims
from runner.store.state import State

if TYPE_CHECKING:
    from runner.engine.completion.recorder import Recorded, Recorder

TRIM_AFTER_EVENTS = 64  # Counting a listener's backlog is not free, so it is done after this many new events.


class Finisher:
    def __init__(self, state: State, launchers: Launchers, lock_waits: LockWaits) -> None:
        self._state, self._launchers, self._lock_waits = state, launchers, lock_waits
        self._locked: dict[int, str] = {}  # For each task that could not be recorded, the table with the locked row.
        self._events_posted = 0

    def finish(self, registry: Registry, lapses: Sequence[Lapse], audit: bool) -> Iterator["Recorded"]:
        """Yields after each commit. With `audit`, it finds claims that no launcher has, and retries locked tasks."""
        state, launchers = self._state, self._launchers
        events, known = launchers.unrecorded[:], dict(launchers.runs) if audit else launchers.runs
        if audit:
            stored = {claim.run: claim for claim in claims.of_host(state.db, state.host) if claim.run not in known}
            events += launchers.unaccounted(stored.values())
            events += [lost(*lapse) for lapse in lapses]
            known |= stored | {claim.run: claim for claim, _ in lapses}
        retried, self._locked = (self._locked, {}) if audit else ({}, self._locked)
        groups, lapsing = [events], [lapse.claim.run for lapse in lapses]
        if retried or self._locked:
            by_task = _by_task(events, known)
            apart = {task: by_task.pop(task, []) for task in retried or self._locked}
            groups = [[event for group in by_task.values() for event in group], *(apart.values() if retried else ())]
        for group in filter(None, groups):
            try:
                recorded = self._recorder(registry).finish(group, known, lapsing)
            except Locked as error:
                self._lock_waits.note_timeout()
                state.db.lock_timeout_s = self._lock_waits.timeout_s
                if len(by_task := _by_task(group, known)) > 1:
                    groups += by_task.values()
                else:
                    self._locked |= dict.fromkeys(by_task, error.table)
            else:
                launchers.note_recorded(group)
                self._events_posted += recorded.events_posted
                yield recorded
        self._lock_waits.note("finish", self._locked, next(iter(self._locked.values()), ""))
        if launchers.late_output:
            recorded = self._recorder(registry).add_late_output(launchers.late_output)
            launchers.late_output = []
            yield recorded
        launchers.acknowledge()
        if self._events_posted >= TRIM_AFTER_EVENTS:
            from runner.engine.completion import listeners

            self._events_posted = 0
            listeners.drop_oldest_events(state, registry)

    def _recorder(self, registry: Registry) -> "Recorder":
        from runner.engine.completion.recorder import Recorder  # Not earlier, so that the first run does not wait.

        return Recorder(self._state, registry)


def _by_task(events: Sequence[LauncherEvent], known: Mapping[int, Claim]) -> dict[int, list[LauncherEvent]]:
    by_task = defaultdict(list)
    for event in events:
        by_task[known[event.run].task].append(event)
    return by_task
