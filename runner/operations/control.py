"""Pause, resume, stop and cancel."""

import time
from collections.abc import Collection, Sequence

from runner.engine.dispatcher.admission import task_block
from runner.model.block_reason import Block, BlockReason
from runner.model.errors import UserError
from runner.model.job import BY_HAND
from runner.model.run import Run, Status
from runner.model.task import Task
from runner.model.text import counted, outcome
from runner.operations import status
from runner.operations.exclusion import ownership
from runner.operations.project import Project, record_outcomes
from runner.store import claims, job_records, jobs, runs, tasks, wakeup
from runner.store.queues import Depth

STOP_TIMEOUT_S = 12  # KILL follows TERM after 5.


def set_paused(project: Project, chosen: Sequence[Task], paused: bool, max_names: int = 5) -> str:
    """Returns a message that says what changed, and names any runs that go on or tasks that stay blocked."""
    db, ids = project.state.db, {task.id for task in chosen}
    with db.transaction():
        were_paused = tasks.paused_among(db, ids)
        tasks.set_paused(db, ids, paused)
        under_way = [claim.run for claim in claims.every(db) if claim.task in ids and claim.started_at is not None]
        asked_for = [job for job in jobs.outside_lanes(db, ids) if job.kind in BY_HAND and job.run is None]
    project.state.wake()

    def named(some: Sequence[Task]) -> str:
        return ", ".join(task.spec.name for task in some) if 0 < len(some) <= max_names else counted(len(some), "task")

    if paused:
        going_on = f"; {_runs(under_way)} will go on unless stopped" if under_way else ""
        to_come = f"; {counted(len(asked_for), 'run')} asked for by hand will still start" if asked_for else ""
        return f"paused {named(chosen)}{going_on}{to_come}"
    resumed = [task for task in chosen if task.id in were_paused]
    parts = [f"resumed {named(resumed)}" if resumed else f"nothing to resume: {named(chosen)} had no pause"]
    now = project.state.now()
    if blocked := [(task, block) for task in resumed or chosen if (block := task_block(task, False, now))]:
        more = f", nor will {counted(len(blocked) - 1, 'other task')}" if len(blocked) > 1 else ""
        parts.append(f"{blocked[0][0].spec.name} will not start by itself ({blocked[0][1]}){more}")
    return "; ".join(parts)


def _runs(ids: Sequence[int]) -> str:
    return f"run {', '.join(map(str, ids))}" if len(ids) <= 5 else counted(len(ids), "run")


def retry_message(project: Project, count: int, job_ids: Collection[int], lanes: Sequence[Depth]) -> str:
    """For jobs that were queued again, by number or by lane. It says so if a task is blocked."""
    task_ids = {job.task for id in job_ids if (job := jobs.get(project.state.db, id))} | {lane.task for lane in lanes}
    db, now = project.state.db, project.state.now()
    present, stats_by_id = tasks.anywhere(db, project.state.host, task_ids), tasks.stats_by_id(db, task_ids)
    message = f"queued {counted(count, 'job')} again"
    for id, stats in sorted(stats_by_id.items()):
        if block := task_block(present[id], stats.paused, now) if id in present else Block(BlockReason.DELETED):
            return f"{message}; those of {stats.name} wait ({block})"
    return message


def ask_to_stop(project: Project, task_ids: Collection[int] | None = (), run: int | None = None) -> list[int]:
    """None is every task, also those whose scripts were deleted. Returns the runs that were asked.

    Stopping a task also withdraws the rest of its backfill.
    """
    db = project.state.db
    if backfill := [id for id, task in job_records.unfinished_backfills(db) if task_ids is None or task in task_ids]:
        with db.transaction():
            job_records.withdraw(db, backfill)
    with db.transaction():
        every = claims.every(db)
        if task_ids is None:
            task_ids = {claim.task for claim in every}
        # A prefetched run is handed back when the run ahead of it stops.
        heads = {(claim.task, claim.scope, claim.worker): claim for claim in reversed(every)}.values()
        chosen = {c.run for c in heads if c.task in task_ids}
        chosen |= {c.run for c in every if c.run == run or (c.task in task_ids and c.started_at is not None)}
        claims.ask_to_stop(db, chosen, "stopped on request")
    project.state.wake()
    return sorted(chosen)


def cancel_jobs(project: Project, ids: Collection[int], reason: str) -> None:
    """Delete the jobs, and stop their runs."""
    db = project.state.db
    # An engine locks runs before their jobs, so doing both in one transaction could deadlock.
    with db.transaction():
        jobs.cancel(db, ids, even_running=True)
    if running := [claim.run for claim in claims.every(db) if claim.job in ids]:
        with db.transaction():
            claims.ask_to_stop(db, running, reason)


def ask_run_to_stop(project: Project, run: Run) -> list[int]:
    if not (asked := ask_to_stop(project, run=run.id)):
        raise UserError(f"run {run.id} is not running: its status is {run.status}")
    return asked


def stopping_message(project: Project, asked: Sequence[int]) -> str:
    """For a caller that does not wait for the runs to end."""
    if not asked:
        return "nothing was running"
    down = {host.id: host.name for host, is_up in status.host_states(project) if not is_up}
    unreachable = [claim for claim in claims.every(project.state.db) if claim.run in asked and claim.host in down]
    reached = sorted(set(asked) - {claim.run for claim in unreachable})
    parts = [f"stopping {_runs(reached)}"] if reached else []
    if unreachable:
        names = ", ".join(sorted({down[claim.host] for claim in unreachable}))
        parts.append(f"{_runs([claim.run for claim in unreachable])} cannot be stopped until a runner is up on {names}")
    return "; ".join(parts)


def stopped_message(project: Project, ended: Sequence[int]) -> str:
    """By the runs' records: one may have ended by itself first, or been lost with its host and be running still."""
    others = [run for run in runs.by_ids(project.state.db, ended) if run.status != Status.STOPPED]
    for run in others:
        if run.status == Status.LOST:
            raise UserError(
                f"run {run.id} {outcome(run.status, '', run.reason)}; check on {run.host} that it has ended"
            )
    stopped = sorted(set(ended) - {run.id for run in others})
    parts = [f"stopped run {', '.join(map(str, stopped))}"] if stopped else []
    parts += [f"run {run.id} ended before it could be stopped: it {outcome(run.status, '', None)}" for run in others]
    return "; ".join(parts) or "nothing was running"


def await_end(project: Project, asked: Collection[int]) -> None:
    deadline = time.monotonic() + STOP_TIMEOUT_S

    def left() -> list[int]:
        return [claim.run for claim in claims.every(project.state.db) if claim.run in asked]

    while left():
        if time.monotonic() > deadline:
            raise UserError(f"run {left()[0]} has not ended yet; it will be stopped as soon as its host hears of it")
        if not wakeup.listening(project.state.folder):
            ownership.require_own(project.settings, "ending a run with no runner up")
            record_outcomes(project, until=lambda: not left() or time.monotonic() > deadline)
        time.sleep(0.02)
