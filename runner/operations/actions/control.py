"""Stops runs and cancels jobs."""

import time
from collections.abc import Collection, Sequence

from runner.engine.dispatcher.admission import task_block
from runner.model.audit import Action
from runner.model.block_reason import Block, BlockReason
from runner.model.errors import UserError
from runner.model.job import LISTED_STATES, JobState, Kind
from runner.model.run import Run, Status
from runner.model.text import counted, outcome
from runner.operations.exclusion import ownership
from runner.operations.project import Project, record_outcomes
from runner.operations.task_state import status
from runner.operations.team import audit
from runner.store import tasks
from runner.store.folder import wakeup
from runner.store.queue import job_records, jobs
from runner.store.queue.queues import Depth
from runner.store.records import claims, runs

STOP_TIMEOUT_S = 12  # KILL follows TERM after 5.


def runs_in_words(ids: Sequence[int]) -> str:
    if len(ids) > 5:
        return counted(len(ids), "run")
    return f"{'run' if len(ids) == 1 else 'runs'} {', '.join(map(str, ids))}"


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
            audit.record_jobs(project, Action.CANCEL, backfill, (JobState.DELAYED, JobState.READY))
            job_records.withdraw(db, backfill)
    with db.transaction():
        asked = request_stops(project, task_ids, run, Action.STOP, "stopped on request")
    project.state.wake()
    return asked


def drop_waiting(project: Project, task_ids: Collection[int] | None) -> int:
    """Cancel the jobs that wait outside the queue, such as a step's triggers, and count them. None is every task."""
    db = project.state.db
    with db.write():
        waiting = jobs.waiting_outside_lanes(db, tasks.stats_by_id(db, task_ids))
        dropped = {job.id: job.task for job in waiting if job.kind != Kind.LOOP}  # A loop always has a next job.
        audit.record_numbers(project, Action.CANCEL, "job", [(task, id) for id, task in dropped.items()])
        if dropped:
            job_records.withdraw(db, dropped)
    project.state.wake()
    return len(dropped)


def dropped_message(count: int) -> str:
    return (
        f"dropped {counted(count, 'waiting job')}" if count else "nothing was waiting; `jobs cancel` drops posted jobs"
    )


def request_stops(
    project: Project, task_ids: Collection[int] | None, run: int | None, action: Action, reason: str
) -> list[int]:
    """The part of `ask_to_stop` that marks the runs. Call it inside a transaction."""
    db = project.state.db
    every = claims.every(db)
    if task_ids is None:
        task_ids = {claim.task for claim in every}
    # A prefetched run is handed back when the run ahead of it stops.
    heads = {(claim.task, claim.scope, claim.worker): claim for claim in reversed(every)}.values()
    chosen = {c.run for c in heads if c.task in task_ids}
    chosen |= {c.run for c in every if c.run == run or (c.task in task_ids and c.started_at is not None)}
    claims.ask_to_stop(db, chosen, reason)
    stopped = [(claim.task, claim.run) for claim in every if claim.run in chosen]
    audit.record_numbers(project, action, "run", stopped)
    if action is not Action.STOP:  # It does more than end runs, so it counts even where there were none.
        audit.record(project, action, dict.fromkeys(set(task_ids) - {task for task, _ in stopped}, ""))
    return sorted(chosen)


def cancel_jobs(project: Project, ids: Collection[int], reason: str) -> None:
    """Cancel the jobs, and stop their runs."""
    db = project.state.db
    # An engine locks runs before their jobs, so doing both in one transaction could deadlock.
    with db.transaction():
        audit.record_jobs(project, Action.CANCEL, ids, LISTED_STATES)
        jobs.cancel(db, ids, even_running=True)
    stop_runs_of(project, ids, reason)


def stop_runs_of(project: Project, ids: Collection[int], reason: str) -> None:
    """For jobs that were just cancelled."""
    db = project.state.db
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
    parts = [f"stopping {runs_in_words(reached)}"] if reached else []
    if unreachable:
        names = ", ".join(sorted({down[claim.host] for claim in unreachable}))
        waiting = runs_in_words([claim.run for claim in unreachable])
        parts.append(f"{waiting} cannot be stopped until a runner is up on {names}")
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
    parts = [f"stopped {runs_in_words(stopped)}"] if stopped else []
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
