"""The limits on what runs at once, and the slots that a worker takes under them.

A task's own @workers and @overlap are in `admission`, and posted jobs' keys are in `dealing`. To add a limit:

1. Give it a `BlockReason`, and its size a setting or a header tag.
2. Name the pool that a worker counts towards in `pools_of`. That reads a `Slot`, whose fields are columns of the table
   `slots`: a new field needs a migration, and a value in `Load.take`.
3. Yield it from `limits_of`. `why` then names it, and operations/task_state/waiting.py can give it fuller words.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import count
from typing import NamedTuple

from runner.model.block_reason import Block, BlockReason
from runner.model.host import scope_of
from runner.model.job import Job, Kind
from runner.model.settings import Settings
from runner.model.slot import Slot
from runner.model.task import Allowance, TaskSpec
from runner.schedule.rates import format_rate


class Pool(NamedTuple):
    """Places that runs compete for, such as those of one lock or one queue."""

    kind: BlockReason
    name: str = ""

    def __str__(self) -> str:
        """The resource of its slots."""
        return f"{self.kind}:{self.name}"


THIS_HOST = Pool(BlockReason.MAX_PARALLEL)  # No other host can take its places, so it needs no slots.
# A rate's slots outlast their runs: see store/queue/rates.py.
_HELD_BY_WORKERS = (BlockReason.LOCK, BlockReason.QUEUE_LIMIT)


class Limit(NamedTuple):
    free: int  # How many more runs it allows. Below zero if it was lowered.
    block: Block  # Why a job waits if that is none.
    pool: Pool


def workers_of(task: int, scope: str) -> Pool:
    return Pool(BlockReason.WORKERS, f"{task}:{scope}")


def pools_of(worker: Slot) -> list[Pool]:
    """It counts towards its queue even if that had no limit when it started, and so gave it no slot."""
    return [Pool(BlockReason.LOCK, worker.lock), Pool(BlockReason.QUEUE_LIMIT, worker.queue)]


class Load:
    """What the busy workers take up, on all hosts."""

    def __init__(
        self,
        slots: Iterable[Slot],
        host: str,
        settings: Settings,
        silent_hosts: Collection[str] = (),
        position: float = 0,
        allowances: Mapping[int, Allowance] | None = None,
    ) -> None:
        """`position` is this host's among the live ones, from 0 to below 1. `allowances` are of tasks with a @rate."""
        self._allowances = dict(allowances or {})
        self.host, self.queue_limits = host, dict(settings.queues)
        self.silent_hosts, self.position = silent_hosts, position
        self.room_here = settings.max_parallel  # How many more runs this host may start.
        self.holders: defaultdict[Pool, list[Slot]] = defaultdict(list)
        self.key_ahead: dict[int, int] = {}  # By job outside the lanes, the job whose key it waits for.
        self._workers: defaultdict[tuple[int, str], dict[int, Slot]] = defaultdict(dict)
        self._taken: set[tuple[str, int]] = set()
        for slot in slots:
            self._add(slot)

    def _add(self, slot: Slot) -> None:
        self._taken.add(slot.key)
        if slot.is_worker:
            self._workers[slot.task, slot.scope][slot.worker] = slot
            for pool in pools_of(slot):
                self.holders[pool].append(slot)
            self.room_here -= slot.host == self.host and slot.kind != Kind.EVENT

    def busy_workers(self, task: int, scope: str) -> dict[int, Slot]:
        return self._workers.get((task, scope), {})

    def limit(self, pool: Pool, size: int) -> Limit:
        holders = self.holders[pool]
        return Limit(size - len(holders), Block(pool.kind, pool.name, holders[0].run if holders else None), pool)

    def allowance(self, task: int) -> Allowance:
        """If it was not read, one start is tried. The claim itself checks the rate again."""
        return self._allowances.get(task, Allowance(1, 0))

    def take(self, job: Job, spec: TaskSpec, worker: int, launcher: str, is_alone: bool) -> list[Slot]:
        """Count a worker as busy with the job. Returns the slots that it needs, its own first.

        Hosts that want the same place choose the same numbers, so the database lets only one of them have it. With
        `is_alone`, no other job of the task that obeys @overlap may run beside it.
        """
        scope = scope_of(spec, self.host)
        pool = workers_of(job.task, scope)
        own = Slot(str(pool), worker, job.task, scope, worker, self.host, launcher, 0, job.kind, job.queue, spec.lock)
        pools = [limit.pool for limit in limits_of(job, spec, self) if limit.pool.kind in _HELD_BY_WORKERS]
        if spec.rate:
            starts, next_at = self.allowance(job.task)
            self._allowances[job.task] = Allowance(starts - 1, next_at)
        pools += [Pool(BlockReason.OVERLAP, pool.name)] if is_alone else []
        slots = [own]
        for resource in map(str, pools):
            number = next(number for number in count(1) if (resource, number) not in self._taken)
            slots.append(own._replace(resource=resource, number=number))
        for slot in slots:
            self._add(slot)
        return slots


def limits_of(job: Job, spec: TaskSpec, load: Load) -> Iterator[Limit]:
    if spec.rate:
        pool = Pool(BlockReason.RATE, str(job.task))
        yield Limit(load.allowance(job.task).starts, Block(BlockReason.RATE, format_rate(spec.rate)), pool)
    if spec.lock:
        yield load.limit(Pool(BlockReason.LOCK, spec.lock), 1)
    if job.queue in load.queue_limits:
        yield load.limit(Pool(BlockReason.QUEUE_LIMIT, job.queue), load.queue_limits[job.queue])
    if job.kind != Kind.EVENT:  # Listeners are exempt, so that they can report on a host that is full.
        yield Limit(load.room_here, Block(BlockReason.MAX_PARALLEL), THIS_HOST)
