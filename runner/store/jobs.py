"""Jobs: everything that is to start a script. A job that is done leaves the table.

Posted jobs and listeners' events wait in lanes, one for each task and queue. Only the first job of each lane is read to
decide what starts, so a claim costs the same however long the lanes are. Other jobs are few, and have no lane.
"""

from collections.abc import Collection, Sequence
from operator import attrgetter

from runner.model.job import Job, JobState, Kind
from runner.model.run import Claim
from runner.store.backends.database import Database, id_list

NAME_LIFETIME_MS = 7 * 86_400_000

_COLUMNS = ", ".join(Job._fields)
_WITHOUT_PAYLOAD = _COLUMNS.replace("payload", "NULL")
_FIELDS_BUT_ID = [name for name in Job._fields if name != "id"]
_values_but_id = attrgetter(*_FIELDS_BUT_ID)


def lane(task: int, queue: str) -> str:
    return f"{task}:{queue}"


def select(db: Database, rest: str, params: Sequence[object] = (), columns: str = _COLUMNS) -> list[Job]:
    """For the store's own modules."""
    return list(map(Job._make, db.all(f"SELECT {columns} FROM jobs {rest}", params)))


def new(task: int, kind: Kind, now: int, run_at: int, **details: object) -> Job:
    state = JobState.DELAYED if run_at > now else JobState.READY
    return Job(0, task, kind.value, state.value, run_at, now, **details)  # type: ignore[arg-type]


def add(db: Database, jobs: Sequence[Job]) -> range:
    """Store the jobs, and return the ids that they were given."""
    if not jobs:
        return range(0)
    first = db.take_ids("jobs", len(jobs))
    db.many(
        f"INSERT INTO jobs (lane, id, {', '.join(_FIELDS_BUT_ID)}) VALUES (?{', ?' * len(Job._fields)})",
        [
            (lane(job.task, job.queue) if job.is_in_lane else "", id, *_values_but_id(job))
            for id, job in enumerate(jobs, first)
        ],
    )
    return range(first, first + len(jobs))


def named(db: Database, task: int, name: str, now: int) -> int | None:
    sql = "SELECT job FROM job_names WHERE task = ? AND name = ? AND expires_at > ?"
    found: int | None = db.value(sql, (task, name, now))
    return found


def reserve_name(db: Database, task: int, name: str, job: int, now: int) -> None:
    db.upsert("job_names", ("task", "name"), ("job", "expires_at"), [(task, name, job, now + NAME_LIFETIME_MS)])


def get(db: Database, id: int) -> Job | None:
    return next(iter(select(db, "WHERE id = ?", (id,))), None)


def release_due(db: Database, now: int) -> int | None:
    """Make delayed jobs ready, a batch at a time. Returns when the next one is due."""
    earliest = "SELECT run_at FROM jobs WHERE state = 'delayed' ORDER BY run_at LIMIT 1"
    next_at: int | None = db.value(earliest)
    if next_at is not None and next_at <= now:
        db.all(
            """UPDATE jobs SET state = 'ready' WHERE id IN
            (SELECT id FROM jobs WHERE state = 'delayed' AND run_at <= ? ORDER BY run_at LIMIT 2000)""",
            (now,),
        )
        next_at = db.value(earliest)
    return next_at


def ready_outside_lanes(db: Database) -> list[Job]:
    """Those of paused loops are left out, since they may be many and wait for long."""
    unpaused = "(kind <> 'loop' OR (SELECT paused FROM tasks WHERE tasks.id = task) = 0)"
    return select(db, f"WHERE state = 'ready' AND lane = '' AND {unpaused} ORDER BY run_at, id")


def lane_heads(db: Database) -> list[Job]:
    """The first ready job of each lane, without its payload."""
    rows = db.all(
        f"""WITH RECURSIVE lanes (found) AS (
            SELECT MIN(lane) FROM jobs WHERE state = 'ready' AND lane > ''
            UNION ALL SELECT (SELECT MIN(lane) FROM jobs WHERE state = 'ready' AND lane > found)
            FROM lanes WHERE found IS NOT NULL)
        SELECT {_WITHOUT_PAYLOAD} FROM lanes JOIN jobs ON id =
            (SELECT id FROM jobs WHERE state = 'ready' AND lane = found ORDER BY run_at, id LIMIT 1)"""
    )
    return list(map(Job._make, rows))


def front_of_lane(db: Database, head: Job, count: int) -> list[Job]:
    rest = "WHERE state = 'ready' AND lane = ? ORDER BY run_at, id LIMIT ?"
    return select(db, rest, (lane(head.task, head.queue), count))


def outside_lanes(db: Database, tasks: Collection[int]) -> list[Job]:
    return select(db, f"WHERE lane = '' AND task IN {id_list(tasks)} ORDER BY run_at, id", columns=_WITHOUT_PAYLOAD)


def waiting_outside_lanes(db: Database, tasks: Collection[int]) -> list[Job]:
    return [job for job in outside_lanes(db, tasks) if job.state != JobState.RUNNING]


def count_outside_lanes(db: Database, task: int) -> int:
    return int(db.value("SELECT COUNT(*) FROM jobs WHERE lane = '' AND task = ? AND state <> 'running'", (task,)))


def mark_running(db: Database, claims: Sequence[Claim]) -> None:
    db.many("UPDATE jobs SET state = 'running', run = ? WHERE id = ?", [(claim.run, claim.job) for claim in claims])


def unclaim(db: Database, ids: Collection[int]) -> None:
    db.all(f"UPDATE jobs SET state = 'ready', run = NULL WHERE id IN {id_list(ids)}")


def requeue(db: Database, id: int, now: int, run_at: int, attempt: int, error: str | None, fresh: bool = False) -> None:
    """With `fresh`, the job loses its cursor."""
    db.all(
        f"""UPDATE jobs SET state = ?, queued_at = ?, run_at = ?, attempt = ?, error = ?
        {", cursor = NULL" if fresh else ""} WHERE id = ?""",
        ("delayed" if run_at > now else "ready", now, run_at, attempt, error, id),
    )


def give_up(db: Database, id: int, error: str) -> None:
    db.all("UPDATE jobs SET state = 'failed', error = ? WHERE id = ?", (error, id))


def save_cursor(db: Database, id: int, cursor: str | None) -> None:
    db.all("UPDATE jobs SET cursor = ? WHERE id = ?", (cursor, id))


def delete(db: Database, ids: Collection[int]) -> None:
    db.many("DELETE FROM jobs WHERE id = ?", [(id,) for id in ids])


def pull_back(db: Database, now: int) -> None:
    """After the clock was set back, count each job's wait from now."""
    db.all(
        """UPDATE jobs SET run_at = run_at - queued_at + ?, queued_at = ?
        WHERE state IN ('delayed', 'ready') AND queued_at > ?""",
        (now, now, now + 1000),
    )


def overflow(db: Database, listener: int, keep: int) -> list[int]:
    """A listener's waiting events, other than the latest `keep`."""
    rows = db.all(
        "SELECT id FROM jobs WHERE state = 'ready' AND lane = ? ORDER BY run_at DESC, id DESC LIMIT 1000000 OFFSET ?",
        (lane(listener, ""), keep),
    )
    return [id for (id,) in rows]


def drop_events(db: Database, listeners: Collection[int]) -> None:
    db.many("DELETE FROM jobs WHERE state = 'ready' AND lane = ?", [(lane(id, ""),) for id in listeners])
