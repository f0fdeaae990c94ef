"""Posted jobs, as users look at them and act on them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import chain
from typing import NamedTuple

from runner.model.job import LISTED_STATES, Job, JobState
from runner.model.pipeline import RERUN
from runner.store.backends.database import Database, Row, id_list
from runner.store.queue import cancellations, pipelines
from runner.store.queue.cancellations import TaskQueue
from runner.store.queue.jobs import lane, select
from runner.store.queue.keys import LANE_ORDER, PARKED

SEARCHED_FIELDS = ("payload", "name", "key", "error")
_CAN_BE_PARKED = (JobState.READY, JobState.DELAYED)


class Depth(NamedTuple):
    task: int
    queue: str
    state: str
    jobs: int
    hosts: tuple[str, ...] = ("",)  # Of its lanes. Empty for that of the jobs that any host may take.
    is_closed: bool = False  # Its lanes still hold cancelled jobs, which do not count. See cancellations.py.


def depths(db: Database, task: int | None = None) -> list[Depth]:
    """How many posted jobs there are, for each task, queue and state. It reads the lane index alone."""
    first, last = ("0", "a") if task is None else (f"{task}:", f"{task};")
    counts: defaultdict[tuple[int, str, str], Counter[str]] = defaultdict(Counter)
    with db.snapshot():
        closed = set(cancellations.closed_queues(db))
        for state in LISTED_STATES:
            parked = _counts(db, state, PARKED + first, PARKED + last) if state in _CAN_BE_PARKED else ()
            for name, count in chain(_counts(db, state, first, last), parked):
                owner, rest = name.removeprefix(PARKED).split(":", 1)
                queue, _, host = rest.partition("@")
                if (int(owner), queue) in closed:
                    count = db.value(f"SELECT COUNT(*) FROM jobs WHERE {_in_lane(is_closed=True)}", (state.value, name))
                if queue and count:
                    counts[int(owner), queue, state.value][host] += count
    return [Depth(*key, sum(by_host.values()), tuple(by_host), key[:2] in closed) for key, by_host in counts.items()]


def _in_lane(is_closed: bool) -> str:
    """A condition whose parameters are a state and a lane."""
    return f"state = ? AND lane <> '' AND lane = ? {f'AND {cancellations.CANCELLED_AT} IS NULL' if is_closed else ''}"


def _counts(db: Database, state: JobState, after: str, before: str) -> Iterator[tuple[str, int]]:
    """For each lane between those names. It steps from lane to lane, since GROUP BY takes nearly twice as long."""
    in_state = f"FROM jobs WHERE state = '{state.value}' AND lane <> ''"
    following = f"SELECT lane {in_state} AND lane > {{}} AND lane < ? ORDER BY lane LIMIT 1"
    sql = f"""WITH RECURSIVE lanes (found) AS (SELECT ({following.format("?")})
        UNION ALL SELECT ({following.format("found")}) FROM lanes WHERE found IS NOT NULL)
        SELECT found, (SELECT COUNT(*) {in_state} AND lane = found) FROM lanes WHERE found IS NOT NULL"""
    return db.query(sql, (after, before, before))


def lane_names(depth: Depth) -> list[str]:
    lanes = [lane(depth.task, depth.queue, host) for host in depth.hosts]
    return [*lanes, PARKED + lane(depth.task, depth.queue)] if depth.state in _CAN_BE_PARKED else lanes


class Position(NamedTuple):
    """Where a job stands among those of its state. Positions sort in the order in which jobs start."""

    rank: int  # The negative of its priority.
    run_at: int
    id: int

    @classmethod
    def of(cls, job: Job) -> "Position":
        return cls(-job.priority, job.run_at, job.id)


def front(db: Database, depth: Depth, limit: int, after: Position | None = None, text: str = "") -> list[Job]:
    """The first jobs after that position. With a text, those that have it as stored, in any case of ASCII letters."""
    has_text, patterns = _has_text(db, text) if text else ("", [])
    sql = f"WHERE {_in_lane(depth.is_closed)} {{}} {{}} {LANE_ORDER} LIMIT ?"
    fronts = [
        select(db, sql.format(within, has_text), (depth.state, name, *bounds, *patterns, limit))
        for name in lane_names(depth)
        for within, bounds in _ranges(after)
    ]
    return list(merge(*fronts, key=Position.of))[:limit]


def _ranges(after: Position | None) -> list[tuple[str, Sequence[object]]]:
    """Each is one stretch of the lane index, so that a late page costs no more than the first."""
    if not after:
        return [("", ())]
    # SQLite does not search an index for (run_at, id) as a pair, and the jobs of a bulk post all have one run_at.
    return [
        ("AND priority = ? AND run_at = ? AND id > ?", (-after.rank, after.run_at, after.id)),
        ("AND priority = ? AND run_at > ?", (-after.rank, after.run_at)),
        ("AND priority < ?", (-after.rank,)),
    ]


def outlines(db: Database, depth: Depth, lane: str, limit: int, after: Position | None) -> list[Row]:
    """Some of the lane's next jobs, or none at its end. Each is its Position and the fields that set it apart."""
    for within, bounds in _ranges(after):
        sql = f"""SELECT -priority, run_at, id, attempt, run, payload, name, key, error, cursor FROM jobs
            WHERE {_in_lane(depth.is_closed)} {within} {LANE_ORDER} LIMIT ?"""
        if rows := db.all(sql, (depth.state, lane, *bounds, limit)):
            return rows
    return []


def spellings(text: str) -> set[str]:
    """The text itself, and the ways in which a JSON string can hold it."""
    return {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}


def _has_text(db: Database, text: str) -> tuple[str, list[str]]:
    patterns = ["%" + re.sub("[!%_]", r"!\g<0>", spelling) + "%" for spelling in spellings(text)]
    like = "ILIKE" if db.dialect == "postgres" else "LIKE"
    tests = [f"{column} IS NOT NULL AND {column} {like} ? ESCAPE '!'" for column in SEARCHED_FIELDS for _ in patterns]
    return f"AND ({' OR '.join(tests)})", patterns * len(SEARCHED_FIELDS)


def ids(db: Database, *depths: Depth) -> list[int]:
    """One statement, so that it misses no job that moves from one of these lanes or states to another."""
    parts = [f"SELECT id FROM jobs WHERE {_in_lane(each.is_closed)}" for each in depths for _ in lane_names(each)]
    params = [value for each in depths for name in lane_names(each) for value in (each.state, name)]
    return [id for (id,) in db.all(" UNION ALL ".join(parts), params)]


def by_queue(depths: Iterable[Depth]) -> dict[TaskQueue, list[Depth]]:
    found = defaultdict(list)
    for depth in depths:
        found[depth.task, depth.queue].append(depth)
    return found


def in_every_state(depths: Iterable[Depth]) -> list[Depth]:
    """The same queues, with the states that had no jobs too, since a job may move to one before it is read."""
    every = []
    for of_queue in by_queue(depths).values():
        counts = {depth.state: depth.jobs for depth in of_queue}
        hosts = tuple({host for depth in of_queue for host in depth.hosts})
        every += [of_queue[0]._replace(state=s.value, jobs=counts.get(s, 0), hosts=hosts) for s in LISTED_STATES]
    return every


def running_and_cancelled(db: Database) -> list[int]:
    """The running jobs that a cancellation covers."""
    sql = f"SELECT id FROM jobs WHERE state = 'running' AND lane <> '' AND {cancellations.CANCELLED_AT} IS NOT NULL"
    return list(db.values(sql))


def has(db: Database, job: int) -> bool:
    return bool(db.value("SELECT COUNT(*) FROM jobs WHERE id = ? AND lane IS NOT NULL", (job,)))


def retry(db: Database, jobs: list[int], now: int) -> None:
    """Make failed and delayed jobs ready now. A failed one gets all its attempts again."""
    pipelines.look_again(db, jobs, RERUN)
    db.run(
        f"""UPDATE jobs SET attempt = CASE WHEN state = 'failed' THEN 1 ELSE attempt END,
        losses = CASE WHEN state = 'failed' THEN 0 ELSE losses END, state = 'ready', run_at = ?, queued_at = ?
        WHERE id IN {id_list(jobs)} AND state IN ('failed', 'delayed') AND lane IS NOT NULL""",
        (now, now),
    )
