"""Finds the ready jobs that a dispatcher should look at, and locks those that it chooses.

The cost does not grow with the number of jobs that wait:

- Of each lane, only the first job is read.
- A job outside the lanes that cannot start is marked with what it `waits_for`, which puts it in a *line*. Of each
  line, only the first job is read again. Nothing has to release them, so no release can be missed.

The first row of an index is found with ORDER BY and LIMIT, never with MIN. PostgreSQL would read all rows for MIN
whenever its statistics say that few jobs wait, as they do when a burst follows a quiet time.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from runner.model.job import Job
from runner.store.backends.database import Database, Row, id_list
from runner.store.queue.jobs import lane
from runner.store.queue.keys import IN_LANES, LANE_ORDER, PARKED, ahead_of

# With a task's id, the line of a task that is paused, broken or the like. These lines sort after all others.
WAITS_FOR_TASK = "~task "
STALLED_PER_AUDIT = 1000  # Of each such line.
# Of a row of `tasks`, given the time. A pause ends by the clock alone, so nobody has to be there to lift it.
IS_PAUSED = "CASE WHEN paused = 0 OR pause_ends_at <= ? THEN 0 ELSE 1 END"
BACKLOG_COUNTED = 16
MAX_BATCH_BYTES = 10_000_000  # Of payloads read from a server at once. More might not arrive before the timeout.

_TEXTS = ("name", "error", "cursor", "payload", "args", "started_by")
_JOB = ", ".join("NULL" if name in _TEXTS else f"jobs.{name}" for name in Job._fields)
_TASK_IS_PAUSED = f"(SELECT {IS_PAUSED} FROM tasks WHERE id = jobs.task)"
_UNQUEUED = "lane = '' AND state = 'ready'"
_OURS = """host IN ('', ?) AND (SELECT belongs FROM specs WHERE task = jobs.task AND specs.host = ?) = 1"""
# `task + 0` chooses the index of skippable jobs, so that a step's waiting triggers are not searched for one.
_SKIPPABLE = """FROM jobs AS other WHERE lane = '' AND task + 0 = jobs.task + 0 AND state || '' = 'ready'
    AND host IN ('', jobs.host) AND (kind = 'catchup' OR kind IN ('schedule', 'after', 'manual') AND must_run = 0)"""
# In two steps, since SQLite does not search an index for (run_at, id) as a pair. Catch-up jobs all have one run_at.
_PREVIOUS = f"""COALESCE((SELECT id {_SKIPPABLE} AND run_at = jobs.run_at AND id < jobs.id ORDER BY run_at DESC, id DESC
    LIMIT 1), (SELECT id {_SKIPPABLE} AND run_at < jobs.run_at ORDER BY run_at DESC, id DESC LIMIT 1))"""
_FIRST_KIND = f"(SELECT kind {_SKIPPABLE} AND (run_at, id) < (jobs.run_at, jobs.id) ORDER BY run_at, id LIMIT 1)"


class Candidate(NamedTuple):
    job: Job  # Without its texts.
    is_paused: bool
    other_hosts: int  # How many other live hosts have its task, and room to start it.
    # Of the task's ready jobs before this one that could be skipped: the last one's id, and the first one's kind.
    previous: int | None
    first_kind: str | None
    backlog: int  # The ready jobs of its lane, counted up to BACKLOG_COUNTED.


class Taken(NamedTuple):
    """A job that this transaction has locked, with the id for its next run."""

    run: int
    id: int
    attempt: int
    losses: int
    last_run: int | None
    cursor: str | None
    payload: str | None
    args: str | None
    pipeline: int
    key: str | None
    priority: int


TAKEN_NAMES = ", ".join(Taken._fields[1:])
TAKEN_COLUMNS = TAKEN_NAMES.replace("last_run", "run AS last_run").replace(
    "pipeline", "COALESCE(pipeline, id) AS pipeline"
)
_TAKEN = f"SELECT {TAKEN_COLUMNS} FROM jobs"


class Finder:
    """Its methods only queue their queries."""

    def __init__(
        self, db: Database, host: str = "", live_since: int = 0, passed_over: Collection[tuple[int, str]] = ()
    ) -> None:
        """Hosts that were last seen before `live_since` count as down.

        Lines are read without the jobs that have one of the tasks and kinds in `passed_over`.
        """
        self._db = db
        others = """SELECT COUNT(*) FROM specs JOIN hosts ON hosts.id = specs.host WHERE task = jobs.task AND host <> ?
            AND broken = 0 AND held = '' AND belongs = 1 AND seen_at >= ? AND free > 0"""
        self._facts = f"{_JOB}, {_TASK_IS_PAUSED}, {f'({others})' if db.shared else 0}"
        self._with_earlier = f"{self._facts}, {_PREVIOUS}, {_FIRST_KIND}, 1"
        self._with_backlog = f"""{self._facts}, NULL, NULL, (SELECT COUNT(*) FROM
            (SELECT 1 FROM jobs AS other WHERE {IN_LANES} AND lane = jobs.lane LIMIT {BACKLOG_COUNTED}) AS front)"""
        self._params = (db.now(), host, live_since) if db.shared else (db.now(),)
        self._ours = f"{_OURS} AND task || kind NOT IN ({', '.join('?' * len(passed_over))})" if passed_over else _OURS
        self._our_params = (host, host, *(f"{task}{kind}" for task, kind in passed_over))

    def by_id(self, id: int) -> Iterator[Candidate]:
        """For an engine that runs no other job, so it does not wait for earlier ones."""
        return self._read(f"SELECT {self._facts}, NULL, NULL, 1 FROM jobs WHERE id = ? AND state || '' = 'ready'", id)

    def unjudged(self, count: int, after: Job | None = None) -> Iterator[Candidate]:
        """Those in no line or lane, oldest first. Other hosts' too."""
        start, place = ("AND (run_at, id) > (?, ?)", (after.run_at, after.id)) if after else ("", ())
        sql = f"SELECT {self._with_earlier} FROM jobs WHERE {_UNQUEUED} AND waits_for = '' {start}"
        return self._read(f"{sql} ORDER BY run_at, jobs.id LIMIT ?", *place, count)

    def of_stalled_tasks(self) -> Iterator[Candidate]:
        """The first of those that wait for their task, for each task that is not simply paused."""
        task = f"CAST(substr(found, {len(WAITS_FOR_TASK) + 1}) AS BIGINT)"
        front = f"""SELECT id FROM jobs WHERE {_UNQUEUED} AND waits_for = found
            ORDER BY run_at, id LIMIT {STALLED_PER_AUDIT}"""
        ids = f"""{_lines_between(WAITS_FOR_TASK, f"{WAITS_FOR_TASK}~")},
            unpaused AS (SELECT found FROM lines WHERE (SELECT {IS_PAUSED} FROM tasks WHERE id = {task}) = 0)
            {self._db.for_each("unpaused", front)}"""
        return self._read(f"SELECT {self._with_earlier} FROM jobs WHERE {self._db.id_among(ids)}", self._db.now())

    def first_waiting(self) -> Iterator[tuple[str, Candidate | None]]:
        """Each line, with the first of its jobs that this host could run, if there is one."""
        front = f"SELECT id FROM jobs WHERE {_UNQUEUED} AND waits_for = found AND {self._ours} ORDER BY run_at, id"
        rows = self._db.query(
            f"""{_lines_between("", WAITS_FOR_TASK)}
            SELECT found, {self._with_earlier} FROM lines LEFT JOIN jobs ON id = ({front} LIMIT 1)
            WHERE found IS NOT NULL""",
            (*self._params, *self._our_params),
        )
        return ((row[0], None if row[1] is None else _candidate(row[1:])) for row in rows)

    def waiting_in(self, line: str, count: int) -> Iterator[Candidate]:
        """The first that this host could run."""
        sql = f"SELECT {self._with_earlier} FROM jobs WHERE {_UNQUEUED} AND waits_for = ? AND {self._ours}"
        return self._read(f"{sql} ORDER BY run_at, jobs.id LIMIT ?", line, *self._our_params, count)

    def lane_heads(self, after: str = "", count: int = 1_000_000) -> Iterator[Candidate]:
        """The first ready job of each of the `count` lanes whose names come after that one."""
        not_parked = f"{IN_LANES} AND lane < '{PARKED}'"
        lane_after = f"(SELECT lane FROM jobs WHERE {not_parked} AND lane > {{}} ORDER BY lane LIMIT 1)"
        rows = self._db.query(
            f"""WITH RECURSIVE lanes (found, number) AS (SELECT {lane_after.format("?")}, 1 UNION ALL
                SELECT {lane_after.format("found")}, number + 1 FROM lanes WHERE found IS NOT NULL AND number < ?)
            SELECT {self._with_backlog} FROM lanes JOIN jobs
            ON id = (SELECT id FROM jobs WHERE {IN_LANES} AND lane = found {LANE_ORDER} LIMIT 1)""",
            (after, count, *self._params),
        )
        return map(_candidate, rows)

    def lane_head(self, task: int, queue: str) -> Iterator[Candidate]:
        first = f"SELECT id FROM jobs WHERE {IN_LANES} AND lane = ? {LANE_ORDER} LIMIT 1"
        return self._read(f"SELECT {self._with_backlog} FROM jobs WHERE id = ({first})", lane(task, queue))

    def _read(self, sql: str, *params: object) -> Iterator[Candidate]:
        return map(_candidate, self._db.query(sql, (*self._params, *params)))


def _lines_between(first: str, last: str) -> str:
    """A WITH clause for the table `lines`: the name of each line between these two as `found`, and then a NULL."""
    among = f"{_UNQUEUED} AND waits_for < '{last}'"
    after = f"(SELECT waits_for FROM jobs WHERE {among} AND waits_for > {{}} ORDER BY waits_for LIMIT 1)"
    return f"""WITH RECURSIVE lines (found) AS (SELECT {after.format(f"'{first}'")}
        UNION ALL SELECT {after.format("found")} FROM lines WHERE found IS NOT NULL)"""


def _candidate(row: Row) -> Candidate:
    *job, is_paused, other_hosts, previous, first_kind, backlog = row
    return Candidate(Job._make(job), bool(is_paused), other_hosts, previous, first_kind, backlog)


def waiting_for_keys(db: Database, jobs: Iterable[Job]) -> dict[int, int]:
    """A job from `rerun` can have a key but no lane. Gives each such job that must wait, with the job ahead of it."""
    keyed = [job.id for job in jobs if job.key and not job.is_in_lane]
    return {id: ahead.job for id, ahead in ahead_of(db, keyed)} if keyed else {}


def next_delayed(db: Database) -> Iterator[tuple[int, int]]:
    """The time and the id of the first delayed job, if there is one."""
    return db.query("SELECT run_at, id FROM jobs WHERE state = 'delayed' ORDER BY run_at LIMIT 1")


def release_due(db: Database, now: int) -> None:
    """Make delayed jobs ready, a batch at a time."""
    due = f"SELECT id FROM jobs WHERE state = 'delayed' AND run_at <= ? ORDER BY run_at LIMIT 2000 {db.skip_locked}"
    db.run(f"UPDATE jobs SET state = 'ready' WHERE id IN ({due})", (now,))


def take(db: Database, ids: Collection[int]) -> Iterator[Taken]:
    """Those that are still ready, and that no other transaction has."""
    return map(Taken._make, db.numbered("runs", _lock_ready(db, _TAKEN, ids))) if ids else iter(())


def take_front(db: Database, task: int, queue: str, count: int, host: str = "") -> Iterator[Taken]:
    """The first jobs of a lane that no other transaction has."""
    sql = f"{_TAKEN} WHERE {IN_LANES} AND lane = ? {LANE_ORDER} LIMIT ? {db.skip_locked}"
    rows = db.numbered("runs", within_batch_bytes(db, sql, TAKEN_NAMES), (lane(task, queue, host), count))
    return map(Taken._make, rows)


def within_batch_bytes(db: Database, sql: str, names: str) -> str:
    """Cuts a query's rows short. Batches are sized by the payloads that came before, and these may be far larger."""
    if not db.shared:
        return sql
    before = "SUM(octet_length(payload)) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    return f"""SELECT {names} FROM (SELECT *, {before} AS bytes FROM ({sql}) AS front) AS sized
        WHERE COALESCE(bytes, 0) < {MAX_BATCH_BYTES}"""


def lock(db: Database, ids: Collection[int]) -> Iterator[int]:
    """As `take`, for jobs that will get no run."""
    return db.values(_lock_ready(db, "SELECT id FROM jobs", ids)) if ids else iter(())


def mark_waiting(db: Database, ids_by_line: Mapping[str, Sequence[int]]) -> None:
    for line, ids in ids_by_line.items():
        db.run(f"UPDATE jobs SET waits_for = ? WHERE id IN ({_lock_ready(db, 'SELECT id FROM jobs', ids)})", (line,))


def judge_again(db: Database, tasks: Collection[int]) -> None:
    """Something about these tasks has changed, so all their waiting jobs need another look."""
    marked = f"SELECT id FROM jobs WHERE lane = '' AND task IN {id_list(tasks)} AND waits_for || '' <> ''"
    db.run(f"UPDATE jobs SET waits_for = '' WHERE id IN ({marked} {db.skip_locked})")


def _lock_ready(db: Database, select: str, ids: Collection[int]) -> str:
    # Here and above, `|| ''` keeps the planner from using an index on that column.
    return f"{select} WHERE id IN {id_list(ids)} AND state || '' = 'ready' ORDER BY run_at, id {db.skip_locked}"
