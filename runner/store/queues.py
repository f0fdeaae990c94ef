"""Posted jobs, as users look at them and act on them."""

from typing import NamedTuple

from runner.model.job import LISTED_STATES, Job
from runner.store.backends.database import Database, id_list
from runner.store.jobs import lane, select


class Depth(NamedTuple):
    task: int
    queue: str
    state: str
    jobs: int


def depths(db: Database, task: int | None = None) -> list[Depth]:
    """How many posted jobs there are, for each task, queue and state. It reads the lane index alone."""
    first, last = ("0", "a") if task is None else (f"{task}:", f"{task};")
    found = []
    for state in LISTED_STATES:
        sql = "SELECT lane, COUNT(*) FROM jobs WHERE state = ? AND lane <> '' AND lane > ? AND lane < ? GROUP BY lane"
        for name, count in db.all(sql, (state.value, first, last)):
            owner, queue = name.split(":", 1)
            if queue:
                found.append(Depth(int(owner), queue, state.value, count))
    return found


def front(db: Database, depth: Depth, limit: int) -> list[Job]:
    rest = "WHERE state = ? AND lane <> '' AND lane = ? ORDER BY priority DESC, run_at, id LIMIT ?"
    return select(db, rest, (depth.state, lane(depth.task, depth.queue), limit))


def ids(db: Database, depth: Depth) -> list[int]:
    sql = "SELECT id FROM jobs WHERE state = ? AND lane <> '' AND lane = ?"
    return list(db.values(sql, (depth.state, lane(depth.task, depth.queue))))


def retry(db: Database, jobs: list[int], now: int) -> None:
    """Make failed and delayed jobs ready now. A failed one gets all its attempts again."""
    db.run(
        f"""UPDATE jobs SET attempt = CASE WHEN state = 'failed' THEN 1 ELSE attempt END,
        losses = CASE WHEN state = 'failed' THEN 0 ELSE losses END, state = 'ready', run_at = ?, queued_at = ?
        WHERE id IN {id_list(jobs)} AND state IN ('failed', 'delayed')""",
        (now, now),
    )
