"""Jobs: everything that is to start a script. See ready.py for how the dispatcher finds those that may start.

Posted jobs and listeners' events wait in lanes, one for each task and queue. Other jobs have an empty lane. A job that
has finished has none, and is kept as long as its last run.

Other hosts change jobs at the same time, so each change names the state that it expects.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import NamedTuple

from runner.model.job import Job, JobState, Kind
from runner.model.run import Claim
from runner.store.backends.database import Database, Rows, has_id, id_list
from runner.store.queue import job_names, keys, pipelines, rates

MAX_CANCELLED_PAYLOAD = 10_000  # Characters.

_COLUMNS = ", ".join(Job._fields)
_WITHOUT_PAYLOAD = _COLUMNS.replace("payload", "NULL")
_NEW_COLUMNS = [name for name in Job._fields if name not in ("id", "run", "waits_for", "pipeline")]
_new_values = itemgetter(*map(Job._fields.index, _NEW_COLUMNS))
_BY_RUN = ("id", "run")  # Chooses a job only while that is its current run.


class Requeued(NamedTuple):
    state: str
    queued_at: int
    run_at: int
    attempt: int
    losses: int
    error: str | None
    id: int
    run: int


def lane(task: int, queue: str, host: str = "") -> str:
    """Jobs that only one host may take have a lane of their own, so that they hold up no others."""
    return f"{task}:{queue}@{host}" if host else f"{task}:{queue}"


def select(db: Database, rest: str, params: Sequence[object] = (), columns: str = _COLUMNS) -> list[Job]:
    """For the store's own modules."""
    return list(map(Job._make, db.all(f"SELECT {columns} FROM jobs {rest}", params)))


def state_at(now: int, run_at: int) -> str:
    return "delayed" if run_at > now else "ready"


def new(task: int, kind: Kind, now: int, run_at: int, **details: object) -> Job:
    return Job(0, task, kind.value, state_at(now, run_at), run_at, now, **details)  # type: ignore[arg-type]


def add(db: Database, jobs: Sequence[Job], pipeline: int | None = None) -> Iterator[int]:
    """Store the jobs, and give their ids. Those that have no pipeline join this one."""
    return db.append("jobs", *as_rows(jobs, pipeline)) if jobs else iter(())


def as_rows(jobs: Sequence[Job], pipeline: int | None = None) -> tuple[list[str], Rows]:
    """The columns and the rows that store these new jobs, without their ids."""
    rows, seen = [], set[tuple[int, str]]()
    for job in jobs:
        name = _lane_of(job)
        if job.key and (job.task, job.key) in seen:
            name = f"{keys.PARKED}{name}"
        elif job.key and not job.name:  # Losing its name at the commit would cancel it, and release no other.
            seen.add((job.task, job.key))
        rows.append((name, job.pipeline or pipeline, *_new_values(job)))
    return ["lane", "pipeline", *_NEW_COLUMNS], rows


def tasks_version(db: Database) -> int:
    """The database's triggers change this number with any task's name or spec."""
    return int(db.value("SELECT value FROM tasks_version"))


_PLAIN_COLUMNS = ("task", "kind", "state", "queue", "host", "attempt", "started_by")
_RARE_COLUMNS = ("parent", "pipeline", "parent_task", "priority", "key", "replaces")  # Binding them all takes time.
_rare_values = itemgetter(*map(Job._fields.index, _RARE_COLUMNS))


@cache
def _adding_posted(has_rare_values: bool) -> tuple[str, Callable[[Job], tuple[object, ...]]]:
    columns = _PLAIN_COLUMNS + _RARE_COLUMNS if has_rare_values else _PLAIN_COLUMNS
    sql = f"""INSERT INTO jobs (run_at, queued_at, payload, lane, {", ".join(columns)})
        SELECT ?, ?, ?, ?{", ?" * len(columns)} FROM tasks_version WHERE value = ? RETURNING id"""
    return sql, itemgetter(*map(Job._fields.index, columns))


class Posting(NamedTuple):
    """The statement that stores an unnamed job, or another that differs only in its times and its payload."""

    sql: str
    others: tuple[object, ...]

    def add(self, db: Database, run_at: int, queued_at: int, payload: str) -> Iterator[tuple[int]]:
        """Gives the job's id, unless the tasks have changed. It is durable without a transaction."""
        return db.query(self.sql, (run_at, queued_at, payload, *self.others))


def posting(job: Job, version: int) -> Posting:
    """It holds while `tasks_version` is this."""
    sql, values = _adding_posted(any(_rare_values(job)))
    return Posting(sql, (lane(job.task, job.queue), *values(job), version))


def _lane_of(job: Job) -> str | None:
    if job.is_in_lane:
        return lane(job.task, job.queue, job.host)
    return None if job.state == JobState.SKIPPED else ""


def get(db: Database, id: int) -> Job | None:
    """None if it has finished."""
    return next(iter(select(db, "WHERE id = ? AND lane IS NOT NULL", (id,))), None)


def outside_lanes(db: Database, tasks: Collection[int]) -> list[Job]:
    return select(db, f"WHERE lane = '' AND task IN {id_list(tasks)} ORDER BY run_at, id", columns=_WITHOUT_PAYLOAD)


def waiting_outside_lanes(db: Database, tasks: Collection[int]) -> list[Job]:
    return [job for job in outside_lanes(db, tasks) if job.state != JobState.RUNNING]


def first_due(db: Database, tasks: Collection[int]) -> Iterator[tuple[int, int]]:
    """Tasks that have a job waiting, each with a time at which one is due. A task may come more than once."""
    of_task = "lane <> '' AND lane > tasks.id || ':' AND lane < tasks.id || ';'"
    parts = [
        "MIN(run_at) FROM jobs WHERE lane = '' AND task = tasks.id AND state <> 'running'",
        f"run_at FROM jobs WHERE state = 'ready' AND {of_task} LIMIT 1",
        # The subquery keeps the planner from sorting all that the index of delayed jobs holds.
        f"run_at FROM jobs WHERE state = (SELECT 'delayed') AND {of_task} ORDER BY lane, priority DESC, run_at LIMIT 1",
    ]
    times = " UNION ALL ".join(
        f"SELECT id, (SELECT {part}) AS at FROM tasks WHERE id IN {id_list(tasks)}" for part in parts
    )
    return db.query(f"SELECT * FROM ({times}) AS times WHERE at IS NOT NULL") if tasks else iter(())


def mark_running(db: Database, claims: Sequence[Claim]) -> None:
    """The transaction must have locked them. Those that were parked go back to their lanes."""
    plain = [("running", "", c.run, c.job) for c in claims if not (c.key and c.queue)]
    db.update("jobs", ["state", "waits_for", "run"], ["id"], plain)
    if len(plain) < len(claims):
        keyed = [("running", lane(c.task, c.queue), c.run, c.job) for c in claims if c.key and c.queue]
        db.update("jobs", ["state", "lane", "run"], ["id"], keyed)


def unclaim(db: Database, claims: Sequence[Claim]) -> None:
    db.update("jobs", ["state", "run"], _BY_RUN, [("ready", None, claim.job, claim.run) for claim in claims])


def finish(db: Database, claims: Sequence[Claim], state: JobState) -> None:
    db.update("jobs", ["state", "lane"], _BY_RUN, [(state.value, None, claim.job, claim.run) for claim in claims])


def requeue(db: Database, changes: Sequence[Requeued]) -> None:
    """For jobs whose run has ended, and that get another."""
    db.update("jobs", ["must_run", *Requeued._fields[:-2]], _BY_RUN, [(1, *change) for change in changes])


def give_up(db: Database, errors: Sequence[tuple[Claim, str]]) -> None:
    """The jobs stay in their lanes as failed, for someone to retry or cancel."""
    db.update("jobs", ["state", "error"], _BY_RUN, [("failed", error, c.job, c.run) for c, error in errors])


def save_cursors(db: Database, cursors: Mapping[Claim, str]) -> None:
    db.update("jobs", ["cursor"], _BY_RUN, [(cursor, claim.job, claim.run) for claim, cursor in cursors.items()])


def reschedule(db: Database, id: int, now: int, run_at: int) -> None:
    """For a job that is waiting."""
    sql = "UPDATE jobs SET state = ?, queued_at = ?, run_at = ? WHERE id = ? AND state IN ('ready', 'delayed')"
    db.run(sql, (state_at(now, run_at), now, run_at, id))


def cancel(db: Database, ids: Collection[int], even_running: bool = False, at: int | None = None) -> None:
    """Those that a user or a pipeline may ask about are kept, as cancelled `at` that time or now. The others go."""
    if not ids:
        return
    keys.lock_tasks_of(db, ids)
    among = has_id(ids)
    chosen = f"{among} AND lane IS NOT NULL"
    is_unasked = "pipeline IS NULL AND kind NOT IN ('posted', 'manual', 'backfill')"
    db.run(f"DELETE FROM jobs WHERE {chosen} AND {is_unasked} AND state <> 'running'")
    # Retention counts from `queued_at`. It measures a payload only with its run, so a large one without a run goes now.
    is_large = f"kind = 'posted' AND run IS NULL AND length(payload) > {MAX_CANCELLED_PAYLOAD}"
    db.run(
        f"""UPDATE jobs SET state = 'cancelled', lane = NULL, run = NULL, queued_at = ?,
        payload = CASE WHEN {is_large} THEN NULL ELSE payload END
        WHERE {chosen} {"" if even_running else "AND state <> 'running'"}""",
        (at or db.now(),),
    )
    db.announce(ids)
    if len(ids) > 100:  # One look at them all is then quicker than one for each of the three statements below.
        is_linked = f"key IS NOT NULL OR name IS NOT NULL OR pipeline IS NOT NULL OR id IN ({pipelines.between(ids)})"
        ids = list(db.values(f"SELECT id FROM jobs WHERE {among} AND ({is_linked})"))
    keys.release(db, "jobs", ids)
    job_names.free(db, ids)
    pipelines.look_again(db, ids)


def as_cancelled(job: Job, at: int | None) -> Job:
    """A posted job as `cancel` would have left it at that time. With None, it stays as it is."""
    if at is None:
        return job
    is_large = job.run is None and len(job.payload or "") > MAX_CANCELLED_PAYLOAD
    return job._replace(
        state=JobState.CANCELLED.value, run=None, queued_at=at, payload=None if is_large else job.payload
    )


def pull_back(db: Database, now: int) -> None:
    """After the clock was set back, count each job's wait from now."""
    rates.pull_back(db, now)
    # A lane's index has `run_at`, which spares reading the rows of the jobs that are due.
    for where in ("lane = ''", f"lane <> '' AND run_at + 0 > {now:d}"):
        db.run(
            f"""UPDATE jobs SET run_at = run_at - queued_at + ?, queued_at = ?
            WHERE {where} AND state IN ('delayed', 'ready') AND queued_at > ?""",
            (now, now, now + 1000),
        )


def overflow(db: Database, listener: int, keep: int) -> list[int]:
    """A listener's waiting events, other than the latest `keep`."""
    sql = """SELECT id FROM jobs WHERE state = 'ready' AND lane <> '' AND lane = ?
        ORDER BY priority, run_at DESC, id DESC LIMIT 1000000 OFFSET ?"""
    return list(db.values(sql, (lane(listener, ""), keep)))


def drop_events(db: Database, listeners: Collection[int]) -> None:
    sql = "DELETE FROM jobs WHERE state = 'ready' AND lane <> '' AND lane = ?"
    db.many(sql, [(lane(id, ""),) for id in listeners])
