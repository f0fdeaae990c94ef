"""Turns tasks into jobs: one for each due time, and those for a boot or a tick."""

import os
from collections.abc import Mapping

from runner.engine.registry import Registry
from runner.engine.scheduler import catchup
from runner.model.block_reason import Block, BlockReason
from runner.model.host import belongs_on, scope_of
from runner.model.job import Job, JobState, Kind
from runner.model.pause import PausedSpan
from runner.model.run import SkippedRun
from runner.model.task import Catchup, SchedulePosition, Task
from runner.schedule.expressions import ASAP, REBOOT
from runner.schedule.timeline import next_time
from runner.store import hosts, schedules
from runner.store.codec import decode_timing
from runner.store.queue import jobs
from runner.store.records import catchups, runs
from runner.store.state import State


class DueJobs:
    """For one transaction."""

    def __init__(self, state: State, registry: Registry, now: int) -> None:
        self._state, self._db, self._registry, self._now = state, state.db, registry, now

    def add_due(
        self,
        due: list[SchedulePosition],
        pauses: Mapping[int, PausedSpan],
        awake_since: int,
        horizon: int,
        is_short_gap: bool,
    ) -> list[SchedulePosition]:
        """Make a job of each time up to the horizon, and return the positions as they are then.

        Those due together start in the order of their names. After a short gap, as between two ticks, even
        `@catchup skip` runs the latest time that it missed.
        """
        ours = [
            (position, task)
            for position in due
            if position.is_due(horizon) and (task := self._registry.tasks.get(position.task)) and self._is_ours(task)
        ]
        added, moved, made_up = [], [], []
        for position, task in sorted(ours, key=lambda pair: pair[1].spec.name):
            # The stored timing, not this host's: in a rolling deploy, all hosts follow the latest.
            timing, mode = decode_timing(position.timing), task.spec.catchup
            if exceptions := task.spec.timing.exceptions:
                timing = timing._replace(exceptions=exceptions)
            if is_short_gap and mode is Catchup.SKIP:
                mode = Catchup.ONCE
            pause, setting = pauses.get(task.id), str(task.spec.catchup)
            if (timing.last is not None and self._now > timing.last) or (pause and pause.includes(self._now)):
                mode, setting = Catchup.SKIP, ""
            plan = catchup.plan_around(pause, timing, mode, position.next_at or 0, awake_since, horizon)
            self._record_skips(task, plan, setting)
            # A time that has only waited for the next tick, or through a moment's outage, is merely late.
            missed = [time for time in plan.caught_up if not is_short_gap or self._now - time > catchup.MAX_LAG_MS]
            made_up += [(task.id, missed[-1], setting)] if missed else []
            late_kind = Kind.CATCHUP if mode is Catchup.ALL else Kind.SCHEDULE
            added += [self._job(task, late_kind, time, self._now, position.scope) for time in plan.caught_up]
            added += [
                self._job(task, Kind.SCHEDULE, time, max(time, self._now), position.scope) for time in plan.on_time
            ]
            moved.append(position._replace(through=horizon, next_at=plan.next_at))
        schedules.save(self._db, moved)
        jobs.add(self._db, added)
        catchups.mark_jobs(self._db, made_up, self._now)
        return moved

    def _record_skips(self, task: Task, plan: catchup.Plan, setting: str) -> None:
        """`setting` is its @catchup, if that is what kept the missed times from running."""
        skips = [(missed, Block(BlockReason.EXCEPTED, cause)) for cause, missed in plan.excepted]
        skips += [(missed, Block(BlockReason.RUNNER_DOWN)) for missed in (plan.before_pause, plan.missed) if missed]
        skips += [(plan.paused, Block(BlockReason.PAUSED))] if plan.paused else []
        for missed, block in sorted(skips, key=lambda skip: skip[0].last):
            skipped = SkippedRun(task.id, Kind.SCHEDULE.value, str(block), missed.first, missed.last, missed.times)
            runs.record_skip(self._db, skipped, self._state.host, self._now, setting)

    def _is_ours(self, task: Task) -> bool:
        return task.good and task.spec.enabled and belongs_on(task.spec, self._registry.host_name)

    def _job(self, task: Task, kind: Kind, time: int, run_at: int, host: str) -> Job:
        offset = catchup.jitter(task.spec, self._registry.host_name)
        job = jobs.new(task.id, kind, self._now, run_at + offset, scheduled_for=time, host=host)
        # A job that is nearly due is ready now. The launcher waits for the exact time.
        return job if offset else job._replace(state=JobState.READY.value)

    def _scheduled(self, schedule: str) -> list[Task]:
        found = [task for task in self._registry.tasks.values() if schedule in task.spec.timing.schedules]
        return sorted(filter(self._is_ours, found), key=lambda task: task.spec.name)

    def add_boot_jobs(self) -> None:
        """`@reboot` tasks start when the first runner does after a boot."""
        host, boot = hosts.get(self._db, self._state.host), _boot_id()
        if host and host.boot != boot:
            hosts.set_boot(self._db, host.id, boot)
            jobs.add(
                self._db, [self._job(t, Kind.SCHEDULE, self._now, self._now, host.id) for t in self._scheduled(REBOOT)]
            )

    def add_tick_jobs(self) -> dict[int, int | None]:
        """Each tick runs the `asap` tasks and wakes the sleeping loops. Returns each loop job with its latest run."""
        waiting = jobs.waiting_outside_lanes(self._db, self._registry.tasks)
        due = {job.task for job in waiting if job.kind == Kind.SCHEDULE}
        jobs.add(
            self._db,
            [
                self._job(task, Kind.SCHEDULE, self._now, self._now, scope_of(task.spec, self._state.host))
                for task in self._scheduled(ASAP)
                if task.id not in due
            ],
        )
        loops = [job for job in waiting if job.kind == Kind.LOOP and job.host in ("", self._state.host)]
        for job in loops:
            jobs.reschedule(self._db, job.id, self._now, self._now)
        return {job.id: job.run for job in loops}

    def follow_clock_back(self) -> None:
        """After the clock was set back, nothing may wait for it to reach its old time again."""
        jobs.pull_back(self._db, self._now)
        restarted = [
            position._replace(through=self._now, next_at=next_time(timing, self._now))
            for position in schedules.take_ahead_of(self._db, self._state.host, self._now)
            if catchup.starts_over(timing := decode_timing(position.timing), position.through, self._now)
        ]
        schedules.save(self._db, restarted)


def _boot_id() -> str:
    """It changes with each boot of the machine, and each restart of a container."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            found = boot.read().strip()
    except OSError:
        import psutil

        return str(round(psutil.boot_time() / 60))
    if os.access("/proc/1/stat", os.R_OK):
        with open("/proc/1/stat") as init:
            found += "/" + init.read().rpartition(")")[2].split()[19]
    return found
