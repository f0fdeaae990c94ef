"""The limits on how many runs may be under way at once.

To add one, count what it limits in `Load.add`, yield it from `limits_of`, and give it a `BlockReason`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runner.model.block_reason import Block, BlockReason
from runner.model.job import Job, Kind
from runner.model.run import Claim
from runner.model.settings import Settings
from runner.model.task import TaskSpec


class Load:
    """What the runs under way take up, on all hosts. Prefetched runs share a worker, and count once."""

    def __init__(self, claims: Iterable[Claim], host: str, settings: Settings) -> None:
        self.host, self.claims = host, list(claims)
        self.queue_limits = dict(settings.queues)
        self.room_here = settings.max_parallel  # How many more runs this host may start.
        self.locks: dict[str, Claim] = {}
        self.queues: Counter[str] = Counter()
        self._workers: dict[tuple[int, str], dict[int, Claim]] = {}
        for claim in self.claims:
            self.add(claim)

    def add(self, claim: Claim) -> None:
        workers = self._workers.setdefault((claim.task, claim.scope), {})
        if claim.worker in workers:
            return
        workers[claim.worker] = claim
        self.queues[claim.queue] += 1
        if claim.host == self.host and claim.kind != Kind.EVENT:
            self.room_here -= 1
        if claim.lock:
            self.locks[claim.lock] = claim

    def busy_workers(self, task: int, scope: str) -> dict[int, Claim]:
        return self._workers.get((task, scope), {})


class Limit(NamedTuple):
    free: int  # How many more runs it allows.
    block: Block  # Why a job waits if that is none.
    shared_name: str = ""  # Set if several hosts compete for it.


def limits_of(job: Job, spec: TaskSpec, load: Load) -> Iterator[Limit]:
    """The limits that the job shares with other tasks' jobs. A task's own @workers and @overlap are in `admission`."""
    if spec.lock:
        holder = load.locks.get(spec.lock)
        yield Limit(0 if holder else 1, Block(BlockReason.LOCK, spec.lock, holder.run if holder else None), spec.lock)
    if job.queue in load.queue_limits:
        free = load.queue_limits[job.queue] - load.queues[job.queue]
        yield Limit(free, Block(BlockReason.QUEUE_LIMIT, job.queue), job.queue)
    if job.kind != Kind.EVENT:  # Listeners must hear of a full machine too.
        yield Limit(load.room_here, Block(BlockReason.MAX_PARALLEL))
