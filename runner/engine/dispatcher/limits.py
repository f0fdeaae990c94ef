"""The limits that tasks share. A task's own @workers and @overlap are in `admission`.

To add a limit:

1. Give it a `BlockReason`, and its size a setting or a header tag.
2. Name the pool that a run counts towards in `pools_of`. That reads a `Claim`, whose fields are columns of the table
   `runs`: a new field needs a migration, and a value in claims.py.
3. Yield it from `limits_of`. `why` then names it, and operations/waiting.py can give it fuller words.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runner.model.block_reason import Block, BlockReason
from runner.model.job import Job, Kind
from runner.model.run import Claim
from runner.model.settings import Settings
from runner.model.task import TaskSpec


class Pool(NamedTuple):
    """Places that runs on all hosts compete for, such as those of one lock or one queue."""

    kind: BlockReason
    name: str


class Limit(NamedTuple):
    free: int  # How many more runs it allows.
    block: Block  # Why a job waits if that is none.
    pool: Pool | None = None


def pools_of(claim: Claim) -> list[Pool]:
    return [Pool(BlockReason.LOCK, claim.lock), Pool(BlockReason.QUEUE_LIMIT, claim.queue)]


class Load:
    """What the runs under way take up, on all hosts. Prefetched runs share a worker, and count once."""

    def __init__(self, claims: Iterable[Claim], host: str, settings: Settings) -> None:
        self.host, self.queue_limits = host, dict(settings.queues)
        self.earlier_claims = list(claims)  # Without those that are added later.
        self.room_here = settings.max_parallel  # How many more runs this host may start.
        self.holders: defaultdict[Pool, list[Claim]] = defaultdict(list)
        self._workers: dict[tuple[int, str], dict[int, Claim]] = {}
        for claim in self.earlier_claims:
            self.add(claim)

    def add(self, claim: Claim) -> None:
        workers = self._workers.setdefault((claim.task, claim.scope), {})
        if claim.worker in workers:
            return
        workers[claim.worker] = claim
        for pool in pools_of(claim):
            self.holders[pool].append(claim)
        if claim.host == self.host and claim.kind != Kind.EVENT:
            self.room_here -= 1

    def busy_workers(self, task: int, scope: str) -> dict[int, Claim]:
        return self._workers.get((task, scope), {})

    def limit(self, pool: Pool, size: int) -> Limit:
        holders = self.holders[pool]
        return Limit(size - len(holders), Block(pool.kind, pool.name, holders[0].run if holders else None), pool)


def limits_of(job: Job, spec: TaskSpec, load: Load) -> Iterator[Limit]:
    if spec.lock:
        yield load.limit(Pool(BlockReason.LOCK, spec.lock), 1)
    if job.queue in load.queue_limits:
        yield load.limit(Pool(BlockReason.QUEUE_LIMIT, job.queue), load.queue_limits[job.queue])
    if job.kind != Kind.EVENT:  # Listeners are exempt, so that they can report on a host that is full.
        yield Limit(load.room_here, Block(BlockReason.MAX_PARALLEL))
