"""The order in which a test's jobs start, from the code that deals a real queue's jobs to its workers."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from runner.engine.dispatcher.dealing import Batch, deal_by_key
from runner.model.job import Queued, rank


class Ordered(Protocol):
    id: int
    key: str | None
    priority: int
    state: str


J = TypeVar("J", bound=Ordered)


def starting_order(lane: Sequence[J], of_task: Iterable[J]) -> list[J]:
    """Those of the lane's jobs that one worker would run if all succeeded. `lane` is in the order of becoming due."""
    previous, last, holders = {}, dict[str, int](), dict[str | None, int]()
    for job in of_task:
        if job.key and job.state == "running":
            holders[job.key] = job.id
        elif job.key and job.state in ("queued", "delayed"):
            previous[job.id], last[job.key] = last.get(job.key), job.id
    queued = [
        Queued(rank(job.priority, due, job.id), job.id, job.key, previous.get(job.id), holders.get(job.key))
        for due, job in enumerate(lane)
    ]
    by_id = {job.id: job for job in lane}
    (hand,) = deal_by_key(queued, [Batch([], len(lane))], len(lane), None)
    return [by_id[job.id] for job in hand]
