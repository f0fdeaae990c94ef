"""Posted jobs, as users look at them and act on them."""

from collections import defaultdict
from heapq import merge
from typing import NamedTuple

from runner.model.job import LISTED_STATES, Job
from runner.model.pipeline import RERUN
from runner.store import pipelines
from runner.store.backends.database import Database, id_list
from runner.store.jobs import lane, select


class Depth(NamedTuple):
    task: int
    queue: str
    state: str
    jobs: int
    hosts: tuple[str, ...] = ("",)  # Of its lanes. Empty for that of the jobs that any host may take.


def depths(db: Database, task: int | None = None) -> list[Depth]:
    """How many posted jobs there are, for each task, queue and state. It reads the lane index alone."""
    first, last = ("0", "a") if task is None else (f"{task}:", f"{task};")
    counts: defaultdict[tuple[int, str, str], dict[str, int]] = defaultdict(dict)
    for state in LISTED_STATES:
        sql = "SELECT lane, COUNT(*) FROM jobs WHERE state = ? AND lane <> '' AND lane > ? AND lane < ? GROUP BY lane"
        for name, count in db.all(sql, (state.value, first, last)):
            owner, rest = name.split(":", 1)
            queue, _, host = rest.partition("@")
            if queue:
                counts[int(owner), queue, state.value][host] = count
    return [Depth(*key, sum(by_host.values()), tuple(by_host)) for key, by_host in counts.items()]


def _lanes(depth: Depth) -> list[str]:
    return [lane(depth.task, depth.queue, host) for host in depth.hosts]


def front(db: Database, depth: Depth, limit: int) -> list[Job]:
    rest = "WHERE state = ? AND lane <> '' AND lane = ? ORDER BY priority DESC, run_at, id LIMIT ?"
    fronts = [select(db, rest, (depth.state, name, limit)) for name in _lanes(depth)]
    return list(merge(*fronts, key=lambda job: (job.run_at, job.id)))[:limit]


def ids(db: Database, depth: Depth) -> list[int]:
    sql = "SELECT id FROM jobs WHERE state = ? AND lane <> '' AND lane = ?"
    return [id for name in _lanes(depth) for id in db.values(sql, (depth.state, name))]


def retry(db: Database, jobs: list[int], now: int) -> None:
    """Make failed and delayed jobs ready now. A failed one gets all its attempts again."""
    pipelines.look_again(db, jobs, RERUN)
    db.run(
        f"""UPDATE jobs SET attempt = CASE WHEN state = 'failed' THEN 1 ELSE attempt END,
        losses = CASE WHEN state = 'failed' THEN 0 ELSE losses END, state = 'ready', run_at = ?, queued_at = ?
        WHERE id IN {id_list(jobs)} AND state IN ('failed', 'delayed')""",
        (now, now),
    )
