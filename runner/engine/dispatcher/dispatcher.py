"""The claim operation: read what is ready, choose what starts, and store the claims. It takes three round trips.

1. Read the slots that are taken and the jobs that are first in line, with no lock (survey.py).
2. Choose (selection.py). Then take the slots, and lock the jobs, leaving out any that another host got first.
3. Store a claim for each job that has its slots (claims.py).

Nothing is started here. The engine hands the claims to the launcher once they are committed.
"""

import math

from runner.engine.cluster.leases import Leases
from runner.engine.command.job_secrets import with_secrets
from runner.engine.command.resolver import Resolver
from runner.engine.dispatcher.claims import Claimed, ClaimWriter
from runner.engine.dispatcher.fairness import Fairness
from runner.engine.dispatcher.prefetch import Prefetcher
from runner.engine.dispatcher.selection import Choice, Selection
from runner.engine.dispatcher.survey import Survey, Surveyor
from runner.engine.launchers import Launchers
from runner.engine.lock_waits import LockWaits
from runner.engine.mode import EngineMode
from runner.engine.registry import Registry
from runner.store.dispatch import cancellation_sweep, replacements
from runner.store.dispatch.replacements import Replacement
from runner.store.queue import ready
from runner.store.state import State

# A job whose row stays locked this long is only tried once a second, so that others can start.
LEAVE_OUT_AFTER_S = 0.25


class Dispatcher:
    def __init__(self, state: State, launchers: Launchers, leases: Leases, lock_waits: LockWaits) -> None:
        self._state, self._db, self._launchers = state, state.db, launchers
        self._leases, self._lock_waits = leases, lock_waits
        self.fairness, self.prefetcher = Fairness(), Prefetcher()
        self._surveyor = Surveyor(state, launchers, leases)
        self.room = 1  # How many more runs this host may start.
        self.next_due = math.inf  # When a waiting job may be able to start, even if no run ends.
        self._first_delayed: tuple[int, int] | None = None  # Its time and its id.
        self._replacements: list[Replacement] = []  # Those that the latest survey found.
        self._cancelled: set[int] = set()  # Likewise, the tasks with a cancelled queue.
        self._latest_marks: set[tuple[int, str]] = set()  # Each job with its new line.

    def claim(
        self, registry: Registry, resolver: Resolver, mode: EngineMode, launcher: str, missed_before: int, audit: bool
    ) -> tuple[Choice, Claimed]:
        """With `audit`, jobs whose task could not start are looked at too, and so are those that were locked."""
        surveyor, self.next_due = self._surveyor, math.inf
        released, tried = self._release_delayed(), self._replacements
        has_cancelled = bool(tried) and replacements.carry_out(self._db, tried, wait=False)
        has_swept = bool(swept := self._cancelled) and cancellation_sweep.sweep(self._db, swept)
        survey = surveyor.survey(registry, mode.only_job, was_full=not self.room, audit=audit)
        self._first_delayed, self._replacements = survey.first_delayed, survey.replacements
        self._cancelled = survey.cancelled
        self._launchers.stop_all(survey.stop_requests)
        self._launchers.follow_restarts(survey.restarts, registry)
        now = self._state.now()
        selection = Selection(survey, registry, resolver, self.fairness, self.prefetcher, now, launcher)
        choice = selection.choose(mode, missed_before)
        claimed = ClaimWriter(self._state, self._launchers, self._leases, self.prefetcher).write(choice)
        claimed.starts = with_secrets(claimed.starts, registry.graph, resolver.settings)

        surveyor.expect(choice.marks)
        self.room = max(survey.load.room_here + claimed.unused_workers, 0)
        has_more = (
            surveyor.pass_over(choice.declined)
            or choice.has_more
            or claimed.has_used_rate
            or surveyor.has_more_unjudged
            or (claimed.unused_workers and choice.jobs_wait)
            or (self.room and not surveyor.saw_all_lanes)
        )
        missed = {*claimed.missed, *self._failed_marks(choice)}
        self.next_due = min(
            now if has_more and not missed else choice.retry_at,
            now + self._retry_locked_in_ms(survey, missed),
            self._next_release(released, now),
            now if survey.replacements and (has_cancelled or survey.replacements != tried) else math.inf,
            now if survey.cancelled and (has_swept or survey.cancelled != swept) else math.inf,
        )
        return choice, claimed

    def expect_delayed(self, time: int) -> None:
        """A job was stored for that time. This spares it a cycle."""
        self._first_delayed = min(self._first_delayed or (time, 0), (time, 0))

    def _release_delayed(self) -> tuple[int, int] | None:
        """Returns the first of the jobs that it tried to release."""
        if not self._first_delayed or self._first_delayed[0] > (now := self._state.now()):
            return None
        with self._db.transaction(durable=False):
            ready.release_due(self._db, now)
        return self._first_delayed

    def _next_release(self, released: tuple[int, int] | None, now: int) -> float:
        is_locked = released is not None and released == self._first_delayed
        retry_at = now + self._lock_waits.note("release", [released] if is_locked else (), "jobs")
        return self._first_delayed[0] if self._first_delayed and not is_locked else retry_at

    def _failed_marks(self, choice: Choice) -> list[int]:
        """Marking skips a job whose row is locked, so the next cycle finds the same mark to make."""
        before = self._latest_marks
        self._latest_marks = {(id, line) for line, ids in choice.marks.items() for id in ids}
        return [id for id, _ in before & self._latest_marks]

    def _retry_locked_in_ms(self, survey: Survey, missed: set[int]) -> float:
        """`missed` has the jobs that another transaction kept this cycle from."""
        left_out = self._surveyor.left_out
        retry_ms = self._lock_waits.note("claim", missed | left_out, "jobs")
        if stuck := self._lock_waits.longer_than("claim", LEAVE_OUT_AFTER_S) - left_out:
            self._surveyor.leave_out([candidate.job for candidate in survey.candidates if candidate.job.id in stuck])
            return 0
        return retry_ms if missed else math.inf
