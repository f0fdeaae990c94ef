"""Divides the jobs from the front of a lane among the workers that are to get some. These are pure functions."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from runner.model.job import Queued, Rank
from runner.model.run import Claim
from runner.model.slot import Slot

T = TypeVar("T")


class Batch(NamedTuple):
    """Jobs for one worker. There are several only when they are prefetched."""

    slots: list[Slot]  # The worker's own comes first.
    size: int = 1
    ahead: Sequence[Claim] = ()  # The worker's unfinished runs. If there are any, it has its slots already.
    has_one_key: bool = False  # It gets no second key, since an idle worker could start that at once.

    @property
    def follows(self) -> int:
        return self.ahead[-1].run if self.ahead else 0


def deal(jobs: Sequence[T], batches: Sequence[Batch]) -> list[list[T]]:
    """One to each batch in turn, so that the earliest jobs start first."""
    hands: list[list[T]] = [[] for _ in batches]
    turns = sorted((turn, index) for index, batch in enumerate(batches) for turn in range(min(batch.size, len(jobs))))
    for (_, index), job in zip(turns, jobs, strict=False):
        hands[index].append(job)
    return hands


def deal_by_key(jobs: Sequence[Queued], batches: Sequence[Batch], most: int, last: Rank | None) -> list[list[Queued]]:
    """As `deal`, for up to `most` jobs that may have keys. Those of one key all go to one worker, in their order.

    The next job is always the best by rank among those whose key allows it. None that ranks after `last` is dealt,
    since a job that was not read might come before it.
    """
    hands: list[list[Queued]] = [[] for _ in batches]
    room = [batch.size for batch in batches]
    behind = {job.previous: job for job in jobs if job.previous}
    free, held = _heads(jobs, batches)
    # Each comes with the batch that it must go to: None for any.
    heap: list[tuple[Rank, Queued, int | None]] = [(job.rank, job, None) for job in free]
    heap += [(job.rank, job, index) for index, its in enumerate(held) for job in its]
    heapq.heapify(heap)
    # A free key goes to the batch that has the fewest.
    takers = sorted((len(held[i]), i) for i, batch in enumerate(batches) if not (batch.has_one_key and batch.ahead))
    while heap and most:
        rank, job, index = heapq.heappop(heap)
        if last and rank > last:
            break
        if index is None:
            while takers and not room[takers[0][1]]:
                heapq.heappop(takers)
            if not takers:
                continue
            keys, index = heapq.heappop(takers)
            if not batches[index].has_one_key:
                heapq.heappush(takers, (keys + 1, index))
        elif not room[index] or (batches[index].has_one_key and job.holder and job.key != batches[index].ahead[-1].key):
            continue
        hands[index].append(job)
        room[index] -= 1
        most -= 1
        if following := behind.get(job.id):
            heapq.heappush(heap, (following.rank, following, index))
    return hands


def _heads(jobs: Sequence[Queued], batches: Sequence[Batch]) -> tuple[list[Queued], list[list[Queued]]]:
    """The first waiting job of each key: those that any batch may get, and for each batch those whose key it holds.

    A worker that is always supplied would keep its keys for ever, even beside an idle one. So it gets no jobs for the
    keys beyond its share, which become free once it has run what it has.
    """
    by_run = {claim.run: index for index, batch in enumerate(batches) for claim in batch.ahead}
    free, held = [], [list[Queued]() for _ in batches]
    for job in jobs:
        if not (job.previous or job.holder):
            free.append(job)
        elif not job.previous and job.holder in by_run:
            held[by_run[job.holder]].append(job)
    share = math.ceil((len(free) + sum(map(len, held))) / (len(batches) or 1))
    return free, [sorted(its, key=lambda job: job.key or "")[:share] for its in held]
