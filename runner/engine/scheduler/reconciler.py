"""Gives each task the schedule position and the loop jobs that its settings call for, and no others."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from runner.model.block_reason import BlockReason
from runner.model.host import scope_of
from runner.model.job import JobState, Kind
from runner.model.run import SkippedRun
from runner.model.task import SchedulePosition, Task, Timing
from runner.schedule.timeline import next_time, without_exceptions
from runner.store import schedules, tasks
from runner.store.codec import decode_timing, encode_timing
from runner.store.queue import jobs
from runner.store.records import runs
from runner.store.state import State

# A task that is back within this time, as in a deploy that deletes and copies, has lost nothing.
ABSENCE_GRACE_MS = 60_000
_OTHER_HOSTS_LEAD_MS = 100  # A position that another host removed may have been this far ahead of now.


class Reconciler:
    """For one transaction."""

    def __init__(self, state: State, now: int) -> None:
        self._host, self._db, self._now = state.host, state.db, now

    def reconcile(self, changed: Iterable[Task], edited: Collection[int] = (), only_missing: bool = False) -> None:
        """With `only_missing`, what another host has set up from its own version of a task is left as it is."""
        # A host that cannot read a task's settings leaves it to those that can.
        good = {task.id: task for task in changed if task.good}
        self._set_positions(good, only_missing)
        self._set_loops(good, edited, only_missing)

    def _set_positions(self, good: dict[int, Task], only_missing: bool) -> None:
        existing = {(old.task, old.scope): old for old in schedules.of_tasks(self._db, good, lock=True)}
        new, on_each_host = [], set()
        for task in good.values():
            timing, scope = without_exceptions(task.spec.timing), scope_of(task.spec, self._host)
            if not (timing.schedules and task.spec.enabled):
                continue
            if scope:
                on_each_host.add(task.id)
            old = existing.pop((task.id, scope), None)
            if old is None:
                new.append(_position(task.id, scope, timing, self._now + (_OTHER_HOSTS_LEAD_MS if only_missing else 0)))
            elif not only_missing and decode_timing(old.timing) != timing:
                new.append(self._with_new_timing(old, timing))
        schedules.save(self._db, new)
        if not only_missing:
            surplus = [old for old in existing.values() if not (old.scope and old.task in on_each_host)]
            for old in surplus:
                if old.is_due(self._now):
                    self._skip(old.task, Kind.SCHEDULE, "its schedule was removed", old.next_at or 0)
            schedules.delete(self._db, surplus)

    def _with_new_timing(self, old: SchedulePosition, timing: Timing) -> SchedulePosition:
        """A time that came due under the old schedule is not lost in the edit."""
        if old.next_at is not None and old.is_due(self._now):
            if (carried := _position(old.task, old.scope, timing, old.next_at - 1)).is_due(self._now):
                return carried
            reason = f"{BlockReason.RUNNER_DOWN}, and its schedule has changed since"
            self._skip(old.task, Kind.SCHEDULE, reason, old.next_at)
        return _position(old.task, old.scope, timing, max(self._now, old.through))

    def _skip(self, task: int, kind: str, reason: str, time: int) -> None:
        runs.record_skip(self._db, SkippedRun(task, str(kind), reason, time, time), self._host, self._now)

    def _set_loops(self, good: dict[int, Task], edited: Collection[int], only_missing: bool) -> None:
        """A loop has one job for each of its workers, and gets a new one after each iteration."""
        existing = defaultdict(list)
        for job in jobs.outside_lanes(self._db, good):
            if job.kind == Kind.LOOP:
                existing[job.task].append(job)
        added, surplus = [], []
        for id, task in good.items():
            if not (task.spec.is_loop or id in existing):
                continue
            spec, scope = task.spec, scope_of(task.spec, self._host)
            missing = set(range(1, spec.workers + 1)) if spec.is_loop and spec.enabled else set()
            start_at = max(self._now + spec.sleep_before, spec.timing.first or 0)
            longest_sleep = spec.sleep_before + max(spec.sleep_after, spec.sleep_after_error, 1000)
            for job in existing.get(id, ()):
                if job.host == scope and job.worker in missing:
                    missing.remove(job.worker)
                    oversleeps = job.attempt == 1 and job.run_at - job.queued_at > longest_sleep and not only_missing
                    if job.state == JobState.DELAYED and (id in edited or oversleeps):
                        jobs.reschedule(self._db, job.id, self._now, start_at)
                elif job.state != JobState.RUNNING and (job.host == scope or not (job.host and scope)):
                    surplus.append(job.id)
            added += [jobs.new(id, Kind.LOOP, self._now, start_at, host=scope, worker=n) for n in sorted(missing)]
        jobs.cancel(self._db, () if only_missing else surplus)
        jobs.add(self._db, added)

    def clean_up_removed_tasks(self) -> None:
        """Their history, pauses and posted jobs are kept, in case they return."""
        db = self._db
        is_gone_everywhere = tasks.absent_from(db, self._host, self._now - ABSENCE_GRACE_MS)

        def is_orphan(task: int, scope: str) -> bool:
            return scope == self._host or (not scope and is_gone_everywhere[task])

        orphans = [job for job in jobs.waiting_outside_lanes(db, is_gone_everywhere) if is_orphan(job.task, job.host)]
        for job in orphans:
            if job.kind != Kind.LOOP:
                time = job.scheduled_for or job.run_at
                skipped = SkippedRun(job.task, job.kind, "the task was removed", time, time, pipeline=job.pipeline)
                runs.record_skip(db, skipped, self._host, self._now)
        jobs.cancel(db, [job.id for job in orphans])
        jobs.drop_events(db, [task for task, everywhere in is_gone_everywhere.items() if everywhere])
        schedules.delete(
            db, [old for old in schedules.of_tasks(db, is_gone_everywhere) if is_orphan(old.task, old.scope)]
        )


def _position(task: int, scope: str, timing: Timing, through: int) -> SchedulePosition:
    encoded, next_at = _encoded_with_next_time(timing, through)
    return SchedulePosition(task, scope, encoded, through, next_at)


@lru_cache(maxsize=64)  # Thousands of tasks often share a schedule.
def _encoded_with_next_time(timing: Timing, through: int) -> tuple[str, int | None]:
    return encode_timing(timing), next_time(timing, through)
