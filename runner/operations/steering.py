"""Pause, resume, stop, and run now."""

import time
from collections.abc import Collection

from runner.engine.policy import belongs_on
from runner.model.errors import Refused
from runner.model.records import Kind, Task
from runner.operations.site import Site
from runner.store import claims, doorbell, hosts, jobs, tasks

_STOP_PATIENCE = 12  # Seconds. KILL follows TERM after 5.


def set_paused(site: Site, ids: Collection[int], paused: bool) -> None:
    """Runs that are under way go on."""
    with site.state.db.write():
        tasks.set_paused(site.state.db, ids, paused)
    site.state.wake()


def ask_to_stop(site: Site, task_ids: Collection[int] | None = (), run: int | None = None) -> list[int]:
    """None is every task, also those whose scripts were deleted. Returns the runs that were asked."""
    db = site.state.db
    with db.write():
        held = claims.every(db)
        if task_ids is None:
            task_ids = {claim.task for claim in held}
        # Those that only wait their turn behind another are handed back when that one stops.
        heads = {(claim.task, claim.scope, claim.worker): claim for claim in reversed(held)}.values()
        chosen = {c.run for c in heads if c.task in task_ids}
        chosen |= {c.run for c in held if c.run == run or (c.task in task_ids and c.started_at is not None)}
        claims.ask_to_stop(db, chosen, "stopped on request")
    site.state.wake()
    return sorted(chosen)


def await_end(site: Site, runs: Collection[int]) -> None:
    deadline = time.monotonic() + _STOP_PATIENCE

    def left() -> list[int]:
        return [claim.run for claim in claims.every(site.state.db) if claim.run in runs]

    while left():
        if time.monotonic() > deadline:
            raise Refused(f"run {left()[0]} has not ended yet; it will be stopped as soon as its host hears of it")
        if not doorbell.listening(site.state.folder):
            from runner.operations.collecting import collect

            collect(site, until=lambda: not left() or time.monotonic() > deadline)
        time.sleep(0.02)


def request_run(site: Site, task: Task, payload: str | None = None) -> int:
    """Store a job that starts the task now, even if it is paused; on this host if it may. Returns the job's id."""
    state = site.state
    if task.broken:
        raise Refused(f"{task.spec.name} cannot start: {task.problems[0]}")
    if task.spec.listener:
        raise Refused(f"{task.spec.name} is a listener; run a task that it listens to")
    having = [host for host in hosts.having(state.db, task.id) if belongs_on(task.spec, host[1])]
    if not having:
        raise Refused(f"no host matches `@host {task.spec.host}` of {task.spec.name}; see `scriptrunner hosts`")
    host = state.host if state.host in dict(having) else ""
    with state.db.write():
        now = state.now()
        (id,) = jobs.add(state.db, [jobs.new(task.id, Kind.MANUAL, now, now, host=host, payload=payload)])
    state.wake()
    return id
