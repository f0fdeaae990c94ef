"""Which runs must never overlap others, and when another host is due to want the place of one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from runner.engine.registry import Registry
from runner.model.job import Kind
from runner.model.slot import Expiry, Slot
from runner.model.task import Overlap, Task, TaskSpec
from runner.schedule.timeline import next_time
from runner.store import tasks
from runner.store.hosts import Lease
from runner.store.queue import jobs
from runner.store.state import State

AT_ANY_MOMENT = 0


def expiry_of(spec: TaskSpec, kind: str, key: str | None = None) -> Expiry:
    is_kept_apart = key or spec.lock or (kind not in (Kind.POSTED, Kind.EVENT) and spec.overlap is not Overlap.ALLOW)
    return Expiry.LOCK_LEASE if is_kept_apart else Expiry.LEASE


class Rivals:
    """A run's rivals are the tasks that another live host could start in its place. A wrong answer here is safe."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._known_for: object = None
        self._by_name: Mapping[str, Task] = {}
        self._elsewhere: dict[int, Task] = {}
        self._by_lock: dict[str, list[Task]] = {}
        self._paused: set[int] = set()
        self._first_job: dict[int, int] = {}
        self._soon_ms = 0

    def refresh(self, registry: Registry, others: Iterable[Lease], version: int, held: Sequence[Slot]) -> None:
        """Call it every second, with the slots that `due_at` will be asked about."""
        db, now = self._state.db, self._state.now()
        self._soon_ms = registry.settings.lock_lease
        live = sorted(lease.host for lease in others if lease.free >= 0 and now < lease.seen_at + lease.lock_term)
        if (live, version, registry) != self._known_for:
            runnable, every = tasks.runnable_on(db, live), registry.everywhere.values()
            self._by_name = registry.by_name
            self._elsewhere = {task.id: task for task in every if task.id in runnable}
            self._by_lock = defaultdict(list)
            for task in self._elsewhere.values():
                self._by_lock[task.spec.lock].append(task)
            self._known_for = live, version, registry
        self._first_job, self._paused = {}, set()
        if ids := {task.id for slot in held for task in self._of(slot)}:
            waiting = jobs.first_due(db, ids)
            self._paused = tasks.paused_among(db, ids)
            self._first_job = dict(sorted(waiting, reverse=True))

    def due_at(self, slot: Slot) -> int | None:
        """None if no other host will want the place."""
        if slot.expiry != Expiry.LOCK_LEASE or not self._elsewhere:
            return None
        now, times = self._state.now(), list[int | None]()
        for task in self._of(slot):
            if task.id not in self._paused:
                is_own_job = task.id == slot.task and slot.kind == Kind.POSTED  # It would be retried there.
                times += [now if is_own_job else self._first_job.get(task.id), self._next_start(task, now)]
        first = min((time for time in times if time is not None), default=None)
        # A time that comes before the deadline anyway is not stored, since it would change again and again.
        return AT_ANY_MOMENT if first is not None and first <= now + self._soon_ms else first

    def _of(self, slot: Slot) -> list[Task]:
        is_shared = not slot.scope or slot.kind == Kind.POSTED  # Keys hold across hosts, even under `@host each`.
        same = [self._elsewhere[slot.task]] if slot.task in self._elsewhere and is_shared else []
        return same + (self._by_lock.get(slot.lock, []) if slot.lock else [])

    def _next_start(self, task: Task, now: int) -> int | None:
        """By its own schedule, or that of a task that it comes after."""
        times, to_visit, seen = list[int | None](), [task], {task.spec.name}
        while to_visit:
            if (spec := to_visit.pop().spec).enabled:
                times.append(now if spec.is_loop else next_time(spec.timing, now))
                to_visit += [
                    self._by_name[name] for name in spec.upstream if name in self._by_name and name not in seen
                ]
                seen.update(spec.upstream)
        return min((time for time in times if time is not None), default=None)
