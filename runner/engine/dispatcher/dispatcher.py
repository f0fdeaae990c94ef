"""The claim operation: read what is ready, choose what starts, and store the claims. It takes three round trips.

1. Read the slots that are taken and the jobs that are first in line, with no lock.
2. Choose (selection.py). Then take the slots, and lock the jobs, leaving out any that another host got first.
3. Store a claim for each job that has its slots (claims.py).

Nothing is started here. The engine hands the claims to the launcher once they are committed.
"""

import math
from itertools import chain

from runner.engine.cluster.leases import Leases
from runner.engine.command.resolver import Resolver
from runner.engine.dispatcher.claims import Claimed, ClaimWriter
from runner.engine.dispatcher.fairness import Fairness
from runner.engine.dispatcher.limits import THIS_HOST, Load
from runner.engine.dispatcher.prefetch import Prefetcher
from runner.engine.dispatcher.selection import Choice, Selection, Survey, queue_for
from runner.engine.launchers import Launchers
from runner.engine.lock_waits import LockWaits
from runner.engine.mode import EngineMode
from runner.engine.registry import Registry
from runner.model.job import Kind
from runner.store import claims, jobs, ready, slots, tasks
from runner.store.state import State

HOST_SILENCE_MS = 3000  # No work is left for a host that has not been heard from for this long.
LANES_WHEN_FULL = 64  # A host that was full has room for few jobs, so it looks at this many lanes at a time, in turn.
_ROOM = {queue_for(THIS_HOST, kind) for kind in Kind}  # Many jobs that wait for this may be able to start at once.


class Dispatcher:
    def __init__(self, state: State, launchers: Launchers, leases: Leases, lock_waits: LockWaits) -> None:
        self._state, self._db, self._launchers = state, state.db, launchers
        self._leases, self._lock_waits = leases, lock_waits
        self.fairness, self.prefetcher = Fairness(), Prefetcher()
        self.room = 1  # How many more runs this host may start.
        self.next_due = math.inf  # When a waiting job may be able to start, even if no run ends.
        self._first_delayed: tuple[int, int] | None = None  # Its time and its id.
        self._lanes_after = ""
        self._waited_for: set[str] = set()  # What jobs were last known to wait for.

    def claim(
        self, registry: Registry, resolver: Resolver, mode: EngineMode, launcher: str, missed_before: int, audit: bool
    ) -> tuple[Choice, Claimed]:
        """With `audit`, jobs whose task could not start are looked at too."""
        self.next_due = math.inf
        released = self._release_delayed()
        survey, saw_all_lanes = self._survey(registry, mode, audit)
        now = self._state.now()
        choice = Selection(survey, registry, resolver, self.fairness, self.prefetcher, now, launcher).choose(
            mode, missed_before
        )
        claimed = ClaimWriter(self._state, self._launchers, self._leases, self.prefetcher).write(choice)

        self._waited_for.update(choice.marks)
        self.room = max(survey.load.room_here + claimed.unused_workers, 0)
        has_more = choice.has_more or (claimed.unused_workers and choice.jobs_wait) or (self.room and not saw_all_lanes)
        is_stuck = released is not None and released == self._first_delayed
        self.next_due = min(
            now if has_more and not claimed.missed else choice.retry_at,
            now + self._lock_waits.note("claim", claimed.missed, "jobs"),
            now + self._lock_waits.note("release", [released] if is_stuck else (), "jobs"),
            self._first_delayed[0] if self._first_delayed and not is_stuck else math.inf,
        )
        return choice, claimed

    def expect_delayed(self, time: int) -> None:
        """A job was stored for that time. This spares it a cycle."""
        self._first_delayed = min(self._first_delayed or (time, 0), (time, 0))

    def _release_delayed(self) -> tuple[int, int] | None:
        if not self._first_delayed or self._first_delayed[0] > (now := self._state.now()):
            return None
        with self._db.transaction(durable=False):
            ready.release_due(self._db, now)
        return self._first_delayed

    def _survey(self, registry: Registry, mode: EngineMode, audit: bool) -> tuple[Survey, bool]:
        """Also returns whether it has the first job of every lane."""
        db, host, unfinished = self._db, self._state.host, self._launchers.unfinished()
        finder = ready.Finder(db, host, self._state.now() - HOST_SILENCE_MS)
        # The slots come first, so that a job that another host is claiming does not seem to wait for its own run.
        taken, stops, first_delayed = slots.every(db), claims.stop_requests(db, host), ready.next_delayed(db)
        prefetching = {key.task for key, runs in unfinished.items() if len(runs) > 1}
        paused = tasks.paused_ids(db, prefetching)
        if mode.only_job:
            found, first_waiting, saw_all_lanes = list(finder.by_id(mode.only_job)), {}, True
        else:
            unjudged, waiting = finder.unjudged(with_stalled_tasks=audit), finder.first_waiting()
            room = registry.settings.max_parallel - len(unfinished)
            next_in_line = [finder.waiting_for(thing, room) for thing in _ROOM & self._waited_for if room > 1]
            heads, saw_all_lanes = self._lane_heads(finder, registry)
            first_waiting = dict(waiting)
            self._waited_for = set(first_waiting)
            found = [*chain(unjudged, filter(None, first_waiting.values()), *next_in_line), *heads]
        self._first_delayed = next(first_delayed, None)
        self._launchers.stop_all(stops)
        load = Load(taken, host, registry.settings, self._leases.silent_hosts, self._leases.position)
        wanted_elsewhere = [thing for thing, first in first_waiting.items() if first is None]
        candidates = list({candidate.job.id: candidate for candidate in found}.values())
        return Survey(candidates, load, unfinished, set(paused), wanted_elsewhere, db.shared), saw_all_lanes

    def _lane_heads(self, finder: ready.Finder, registry: Registry) -> tuple[list[ready.Candidate], bool]:
        if self.room:
            self._lanes_after = ""
            return list(finder.lane_heads()), True
        after = self._lanes_after
        of_listeners = [finder.lane_head(listener.id, "") for listener in registry.listeners]
        heads = list(finder.lane_heads(after, LANES_WHEN_FULL))
        lanes = [jobs.lane(head.job.task, head.job.queue, head.job.host) for head in heads]
        self._lanes_after = max(lanes) if len(lanes) == LANES_WHEN_FULL else ""
        return [*heads, *chain(*of_listeners)], not (after or self._lanes_after)
