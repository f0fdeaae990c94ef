"""Gives each due time of a task that is moving here from cron to exactly one of the two.

Cron rereads its files at the start of each minute, just before it starts that minute's jobs. So a time is cron's if the
line was still installed when the time came, and ours if it was removed before.
"""

from functools import cached_property

from runner.catalog.sources import cron_duplicates, system_cron
from runner.model.block_reason import Block, BlockReason
from runner.model.job import BY_HAND, MAX_CATCHUP_JOBS, Job, Kind
from runner.model.run import SkippedRun
from runner.model.task import Origin, Task
from runner.schedule.timeline import next_time, times_between
from runner.store import schedules
from runner.store.codec import decode_timing
from runner.store.queue import jobs
from runner.store.records import runs
from runner.store.state import State

LEFT_TO_CRON = "cron still had it at that time"


class Handover:
    """Reads the machine's crontabs afresh, since the catalog's copy may be some seconds old. For one cycle."""

    def __init__(self, now: int) -> None:
        self._now = now

    @cached_property
    def _jobs(self) -> system_cron.Jobs:
        return system_cron.installed_jobs()

    @cached_property
    def _cron_is_running(self) -> bool:
        return system_cron.cron_is_running()

    def hold(self, task: Task, job: Job) -> str:
        """Why the job must be left to cron, or nothing."""
        if task.spec.source.origin not in (Origin.CRONTAB, Origin.RUN_PARTS) or job.scheduled_for is None:
            return task.held
        if (place := self._place_in_cron(task)) and self._cron_is_running:
            return cron_duplicates.hold_reason(place)
        return LEFT_TO_CRON if task.held and job.scheduled_for <= self._released_at(task) else ""

    def release(self, state: State, task: Task) -> None:
        """For a task whose hold has ended: the times that came before then must not be caught up."""
        db, released_at = state.db, self._released_at(task)
        missed = []
        for position in schedules.of_tasks(db, [task.id], lock=True):
            if position.scope in ("", state.host) and position.next_at is not None and position.is_due(released_at):
                timing = decode_timing(position.timing)
                schedules.save(db, [position._replace(through=released_at, next_at=next_time(timing, released_at))])
                missed += [position.next_at, *times_between(timing, position.next_at, released_at, MAX_CATCHUP_JOBS)]
        for job in jobs.waiting_outside_lanes(db, [task.id]):
            is_waiting = not job.must_run and job.kind not in BY_HAND and job.host in ("", state.host)
            if is_waiting and job.scheduled_for is not None and job.scheduled_for <= released_at:
                jobs.cancel(db, [job.id])
                missed.append(job.scheduled_for)
        if missed:
            count = len(missed) if len(missed) <= MAX_CATCHUP_JOBS else None
            reason = str(Block(BlockReason.HELD, LEFT_TO_CRON))
            skipped = SkippedRun(task.id, Kind.SCHEDULE.value, reason, min(missed), max(missed), count)
            runs.record_skip(db, skipped, state.host, self._now)

    def _place_in_cron(self, task: Task) -> str:
        jobs = self._jobs if task.spec.source.origin is Origin.CRONTAB else {}
        return cron_duplicates.find_in_cron(task.spec, jobs, at_any_time=bool(task.problems))

    def _released_at(self, task: Task) -> int:
        """The latest moment at which cron may have let go. If it was stopped, nothing records when."""
        return (
            self._now if self._place_in_cron(task) else min(system_cron.last_change(task.spec.source.script), self._now)
        )
