"""Reads and locks the front of a lane whose jobs have keys, with the parked jobs that could follow them in a batch."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

from runner.model.job import Job, Queued, Rank, rank
from runner.store.backends.database import Database, Row, id_list
from runner.store.dispatch import replacements
from runner.store.dispatch.replacements import Replacement
from runner.store.queue import jobs, keys, ready
from runner.store.queue.ready import Taken

MIN_FOLLOWERS = 256  # How many parked jobs may be read at least. They are divided evenly among the keys.
_NAMES = f"{ready.TAKEN_NAMES}, run_at, previous, holder"


class Front(NamedTuple):
    queued: list[Queued]
    jobs: dict[int, Taken]  # By id.
    in_lane: int  # How many of them were not parked.
    last: Rank | None  # Of the last of those. None if the lane has no more.

    def take(self, hands: list[list[Queued]]) -> list[list[Taken]]:
        """The chosen jobs, with the run ids given out anew, so that they rise within each hand."""
        runs = iter(sorted(taken.run for taken in self.jobs.values()))
        taken: list[list[Taken]] = [[] for _ in hands]
        for turn in zip_longest(*hands):
            for job, hand in zip(turn, taken, strict=True):
                if job:
                    hand.append(Taken(next(runs), *self.jobs[job.id][1:]))
        return taken


def read(db: Database, head: Job, count: int, batch_sizes: Mapping[int, int]) -> Callable[[], Front]:
    """Queues the queries for the first `count` jobs of the head's lane, and for parked jobs to fill the batches.

    `batch_sizes` is by worker. The function that it returns reads the rows. There are none unless this transaction can
    lock the task.
    """
    lane = jobs.lane(head.task, head.queue, head.host)
    is_locked = f"EXISTS (SELECT 1 FROM tasks WHERE id = ? {db.skip_locked})"
    front = f"FROM jobs WHERE {is_locked} AND {keys.IN_LANES} AND lane = ? {keys.LANE_ORDER} LIMIT ?"
    columns = f"{ready.TAKEN_COLUMNS}, run_at, {keys.previous_of('jobs')} AS previous"
    # A job that replaces others is not prefetched behind one of them, so it gets a holder that no worker has.
    is_replacing = f"jobs.replaces IN (1, {keys.REPLACES_LATER})"
    holder = f"(SELECT CASE WHEN {is_replacing} THEN -1 ELSE runs.id END {keys.holders_like('jobs')} LIMIT 1)"
    sql = f"SELECT {columns}, {holder} AS holder {front} {db.skip_locked}"
    first = db.numbered("runs", ready.within_batch_bytes(db, sql, _NAMES), (head.task, lane, count))
    parked: Iterator[Row] = iter(())
    if (per_key := max(batch_sizes.values())) > 1:
        sql = f"""SELECT {columns}, NULL AS holder FROM jobs WHERE {db.id_among(_followers(db, front, batch_sizes))}
            AND state || '' = 'ready' AND lane || '' = ? ORDER BY id {db.skip_locked}"""
        budget = max(count, MIN_FOLLOWERS)
        params = head.task, lane, count, keys.PARKED + lane, per_key, budget, per_key, budget, keys.PARKED + lane
        parked = db.numbered("runs", ready.within_batch_bytes(db, sql, _NAMES), params)
    return partial(_front, first, parked, replacements.pending(db, head.task), count)


def _followers(db: Database, front: str, workers: Collection[int]) -> str:
    """A query for the next jobs of the front's keys, other than those that a worker with no batch holds."""
    has_parked = f"EXISTS (SELECT 1 FROM jobs WHERE {keys.IN_LANES} AND lane = ?)"
    held_by_others = f"(SELECT 1 {keys.holders_like('front')} AND worker NOT IN {id_list(workers)} LIMIT 1)"
    heads = f"""SELECT task, key, MIN(id) AS id FROM (SELECT task, key, id {front}) AS front
        WHERE key IS NOT NULL AND {has_parked} AND {held_by_others} IS NULL GROUP BY task, key"""
    depth = "SELECT CASE WHEN ? * COUNT(*) <= ? THEN ? ELSE ? / COUNT(*) END FROM heads"
    later = f"SELECT other.id {keys.waiting_like('heads')} AND other.id + 0 > heads.id ORDER BY other.id + 0"
    return f"WITH heads AS ({heads}) {db.for_each('heads', f'{later} LIMIT ({depth})')}"


def _front(first: Iterator[Row], parked: Iterator[Row], pending: Iterator[Replacement], count: int) -> Front:
    rows, found, queued = list(first), {}, []
    for row in chain(rows, parked):
        taken, (run_at, previous, holder) = Taken._make(row[:-3]), row[-3:]
        found[taken.id] = taken
        queued.append(Queued(rank(taken.priority, run_at, taken.id), taken.id, taken.key, previous, holder))
    last = queued[count - 1].rank if len(rows) == count else None
    return Front(replacements.without_obsolete(queued, list(pending)), found, len(rows), last)
