"""Finds the runs that hold up a schedule, their own or another's, and reports each once.

It looks only at tasks whose due time was just skipped or made to wait, so other tasks pay nothing for it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from runner.engine.events import RunStuck
from runner.engine.registry import Registry
from runner.engine.scheduler.scheduler import MAX_CLAIM_AHEAD_MS
from runner.model.host import scope_of
from runner.model.slot import Slot
from runner.model.task import Overlap, Task
from runner.notify.incidents import Incidents
from runner.schedule.expressions import ASAP
from runner.schedule.timeline import times_between
from runner.store import hosts
from runner.store.dispatch import slots
from runner.store.records import held_up
from runner.store.state import State

TIMES_HELD_UP = 3


def report(state: State, registry: Registry, task_ids: Collection[int]) -> Iterator[RunStuck]:
    """Marks the runs that have become stuck, and stores their alerts."""
    db, now = state.db, state.now()
    for stuck, slot, task in _find(state, registry, task_ids, now):
        with db.transaction(durable=False):
            if not held_up.mark_stuck(db, stuck.run):
                continue
            facts = {"run": stuck.run, "status": "running", "duration": stuck.duration, "reason": stuck.reason}
            facts["host"] = dict(hosts.names(db)).get(slot.host, slot.host)
            incidents = Incidents(db, registry.settings, now, ())
            incidents.announce("stuck", registry.everywhere.get(slot.task, task), facts, also_for=task)
            incidents.save()
        yield stuck


def _find(
    state: State, registry: Registry, task_ids: Collection[int], now: int
) -> Iterator[tuple[RunStuck, Slot, Task]]:
    db, soon = state.db, now + MAX_CLAIM_AHEAD_MS  # A job is judged a little before its time.
    taken, running, waiting = slots.every(db), held_up.unreported(db), held_up.waiting(db, task_ids, soon)
    workers = [slot for slot in taken if slot.is_worker]
    started_at, waiting_by_task = dict(running), dict(waiting)
    by_lock = {slot.lock: slot for slot in workers if slot.lock}
    by_task = defaultdict(list)
    for worker in workers:
        by_task[worker.task, worker.scope].append(worker)

    suspects = []
    for task in (registry.tasks[id] for id in sorted(task_ids) if id in registry.tasks):
        spec = task.spec
        own = [] if spec.overlap is Overlap.ALLOW else by_task[task.id, scope_of(spec, state.host)]
        slot = min(own, key=lambda slot: slot.run, default=by_lock.get(spec.lock))
        if slot and slot.run in started_at:
            times = times_between(spec.timing, started_at[slot.run], soon, TIMES_HELD_UP)
            if len(times) == TIMES_HELD_UP or ASAP in spec.timing.schedules:
                suspects.append((task, slot, held_up.skipped(db, task.id, slot.run)))
    # Counted before any is reported, since the queries above are sent together.
    counts = [sum(skipped) + waiting_by_task.get(task.id, 0) for task, _, skipped in suspects]
    for (task, slot, _), count in zip(suspects, counts, strict=True):
        if count >= TIMES_HELD_UP:
            holder = registry.everywhere.get(slot.task)
            whose = "its own" if slot.task == task.id else f"{task.spec.name}'s"
            cause = "" if slot.task == task.id else f", by holding the lock {slot.lock}"
            reason = f"it has held up {TIMES_HELD_UP} of {whose} due times in a row{cause}"
            name = holder.spec.name if holder else "a deleted task"
            yield RunStuck(name, slot.run, now - started_at[slot.run], reason), slot, task
