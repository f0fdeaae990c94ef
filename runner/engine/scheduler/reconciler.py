"""Gives each task the clock and the loop jobs that its settings call for, and no others."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from runner.engine.dispatcher.admission import RUNNER_DOWN
from runner.model.host import scope_of
from runner.model.job import JobState, Kind
from runner.model.run import SkippedRun
from runner.model.task import SchedulePosition, Task, Timing
from runner.schedule.timeline import next_time
from runner.store import jobs, runs, schedules, tasks
from runner.store.codec import decode_timing, encode
from runner.store.state import State

# A task that is back within this time, as in a deploy that deletes and copies, has lost nothing.
ABSENCE_GRACE_MS = 60_000


class Reconciler:
    """For one transaction."""

    def __init__(self, state: State, now: int) -> None:
        self._host, self._db, self._now = state.host, state.db, now

    def arrange(self, changed: Iterable[Task], edited: Collection[int] = (), only_missing: bool = False) -> None:
        """With `only_missing`, what another host has arranged by its own version of a task is left as it is."""
        # A host that cannot read a task's settings leaves it to those that can.
        good = {task.id: task for task in changed if task.good}
        self._set_clocks(good, only_missing)
        self._set_loops(good, edited, only_missing)

    def _set_clocks(self, good: dict[int, Task], only_missing: bool) -> None:
        existing = {(clock.task, clock.scope): clock for clock in schedules.of_tasks(self._db, good)}
        new, each = [], set()
        for id, spec, *_ in good.values():
            if not (spec.timing.schedules and spec.enabled):
                continue
            scope = scope_of(spec, self._host)
            if scope:
                each.add(id)
            clock = existing.pop((id, scope), None)
            if clock is None:
                # The clock that another host removed may have been a moment ahead.
                new.append(SchedulePosition(id, scope, *_position(spec.timing, self._now + 100 * only_missing)))
            elif not only_missing and decode_timing(clock.timing) != spec.timing:
                new.append(self._retimed(clock, spec.timing))
        schedules.save(self._db, new)
        if not only_missing:
            self._drop_clocks([clock for clock in existing.values() if not (clock.scope and clock.task in each)])

    def _retimed(self, clock: SchedulePosition, timing: Timing) -> SchedulePosition:
        """A time that came due under the old schedule is not lost in the edit."""
        if clock.next_at is not None and clock.next_at <= self._now:
            carried = SchedulePosition(clock.task, clock.scope, *_position(timing, clock.next_at - 1))
            if carried.next_at is not None and carried.next_at <= self._now:
                return carried
            self._miss(clock.task, Kind.SCHEDULE, f"{RUNNER_DOWN}, and its schedule has changed since", clock.next_at)
        return SchedulePosition(clock.task, clock.scope, *_position(timing, max(self._now, clock.through)))

    def _drop_clocks(self, dropped: list[SchedulePosition]) -> None:
        for clock in dropped:
            if clock.next_at is not None and clock.next_at <= self._now:
                self._miss(clock.task, Kind.SCHEDULE, "its schedule was removed", clock.next_at)
        schedules.delete(self._db, dropped)

    def _miss(self, task: int, kind: str, reason: str, time: int) -> None:
        runs.record_skip(self._db, SkippedRun(task, str(kind), reason, time, time), self._host, self._now)

    def _set_loops(self, good: dict[int, Task], edited: Collection[int], only_missing: bool) -> None:
        existing = defaultdict(list)
        for job in jobs.outside_lanes(self._db, good):
            if job.kind == Kind.LOOP:
                existing[job.task].append(job)
        added, surplus = [], []
        for id, spec, *_ in good.values():
            scope = scope_of(spec, self._host)
            wanted = set(range(1, spec.workers + 1)) if spec.is_loop and spec.enabled else set()
            first_turn = max(self._now + spec.sleep_before, spec.timing.first or 0)
            longest_rest = spec.sleep_before + max(spec.sleep_after, spec.sleep_after_error, 1000)
            for job in existing.get(id, ()):
                if job.host == scope and job.worker in wanted:
                    wanted.remove(job.worker)
                    too_long = job.attempt == 1 and job.run_at - job.queued_at > longest_rest and not only_missing
                    if job.state == JobState.DELAYED and (id in edited or too_long):
                        jobs.requeue(self._db, job.id, self._now, first_turn, job.attempt, job.error)
                elif job.state != JobState.RUNNING and (job.host == scope or not (job.host and scope)):
                    surplus.append(job.id)
            added += [jobs.new(id, Kind.LOOP, self._now, first_turn, host=scope, worker=n) for n in sorted(wanted)]
        jobs.delete(self._db, () if only_missing else surplus)
        jobs.add(self._db, added)

    def forget_absent(self) -> None:
        """Clear up after tasks that have stayed away. History, pauses and posted jobs are kept, in case they return."""
        absent = tasks.absent_from(self._db, self._host, self._now - ABSENCE_GRACE_MS)

        def is_orphan(task: int, scope: str) -> bool:
            return scope == self._host or (not scope and absent[task])

        waiting = [job for job in jobs.outside_lanes(self._db, absent) if job.state != JobState.RUNNING]
        dropped = [job for job in waiting if is_orphan(job.task, job.host)]
        for job in dropped:
            if job.kind != Kind.LOOP:
                self._miss(job.task, job.kind, "the task was removed", job.scheduled_for or job.run_at)
        jobs.delete(self._db, [job.id for job in dropped])
        jobs.drop_events(self._db, [task for task, everywhere in absent.items() if everywhere])
        schedules.delete(self._db, [clock for clock in schedules.of_tasks(self._db, absent) if is_orphan(*clock[:2])])


@lru_cache(maxsize=64)
def _position(timing: Timing, through: int) -> tuple[str, int, int | None]:
    return encode(timing), through, next_time(timing, through)
