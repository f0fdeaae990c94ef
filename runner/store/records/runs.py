"""The history of runs, and of the times that were skipped."""

from collections.abc import Collection, Sequence

from runner.model.block_reason import BlockReason
from runner.model.run import Run, RunDetails, SkippedRun
from runner.store.backends.database import Database, id_list
from runner.store.records import catchups, claims

_SELECT = f"""SELECT runs.id, task, tasks.name, job, kind, status, attempt, COALESCE(hosts.name, host), worker,
    scheduled_for, started_at, ended_at, exit_code, signal, reason, progress, blocked_by, missed, missed_until,
    COALESCE(pipeline, job), cpu_ms, max_rss,
    {catchups.OF_RUN}, is_stuck
    FROM runs JOIN tasks ON tasks.id = task LEFT JOIN hosts ON hosts.id = host"""

# A claim is not shown as a run until it has started, since the launcher may still return it.
IS_SHOWN = "(status <> 'running' OR started_at IS NOT NULL)"
OF_THIS_JOB = "SELECT 1 FROM runs WHERE job = jobs.id AND reason IS NOT NULL"  # Its runs that did not succeed.


def select(db: Database, condition: str, params: Sequence[object] = ()) -> list[Run]:
    """For the store's own modules."""
    return list(map(Run._make, db.all(f"{_SELECT} WHERE {IS_SHOWN} AND {condition}", params)))


def get(db: Database, id: int) -> Run | None:
    return next(iter(select(db, "runs.id = ?", (id,))), None)


def by_ids(db: Database, ids: Collection[int]) -> list[Run]:
    return select(db, f"runs.id IN {id_list(ids)}")


def running(db: Database) -> list[Run]:
    return sorted(select(db, "claim IS NOT NULL AND status = 'running'"))


def latest(db: Database, limit: int, tasks: Collection[int] | None = None, before: int | None = None) -> list[Run]:
    """Newest first. Listeners' runs are left out unless they are asked for by task."""
    condition = "kind <> 'event'" if tasks is None else f"task IN {id_list(tasks)}"
    condition += f" AND id < {before:d}" if before else ""
    # The ids are chosen first, so that the joins are made for those alone.
    chosen = f"SELECT id FROM runs WHERE {IS_SHOWN} AND {condition} ORDER BY id DESC LIMIT ?"
    return select(db, f"runs.id IN ({chosen}) ORDER BY runs.id DESC", (limit,))


def of_job(db: Database, task: int, job: int, after: int) -> Run | None:
    """The job's first run with an id above `after`."""
    found = select(db, "task = ? AND runs.id > ? AND job = ? ORDER BY runs.id LIMIT 1", (task, after, job))
    return next(iter(found), None)


def attempts(db: Database, job: int, latest: int | None) -> list[Run]:
    """The job's runs that did not succeed, and its latest."""
    ids = "SELECT id FROM runs WHERE job = ? AND reason IS NOT NULL UNION SELECT CAST(? AS BIGINT)"
    return select(db, f"runs.id IN ({ids}) ORDER BY runs.id", (job, latest or 0))


def details(db: Database, ids: Collection[int]) -> dict[int, RunDetails]:
    """By run. They are read apart from the runs, since a payload or a result may be large."""
    sql = f"""SELECT runs.id, {", ".join(RunDetails._fields)} FROM runs LEFT JOIN jobs ON jobs.id = job
        WHERE runs.id IN {id_list(ids)}"""
    return {id: RunDetails._make(row) for id, *row in db.all(sql)} if ids else {}


def host_id(db: Database, id: int) -> str:
    return db.value("SELECT host FROM runs WHERE id = ?", (id,)) or ""


def last_id(db: Database) -> int:
    return db.value("SELECT MAX(id) FROM runs") or 0


def record_skip(db: Database, skipped: SkippedRun, host: str, now: int, catchup: str = "") -> None:
    """It extends the task's latest record if that has the same reason, and no other transaction has it locked.

    A `run` and a step get records of their own. The task's @catchup is kept with times that the runner missed.
    """
    catchup = catchup if skipped.reason == BlockReason.RUNNER_DOWN else ""
    same = """SELECT id FROM runs WHERE id = (SELECT id FROM runs WHERE task = ? ORDER BY id DESC LIMIT 1)
        AND status = 'skipped' AND reason = ? AND COALESCE(catchup, '') = ? AND 'manual' NOT IN (kind, ?)
        AND COALESCE(pipeline, ?) IS NULL"""
    like = (skipped.task, skipped.reason, catchup, skipped.kind, skipped.pipeline)
    sql = f"UPDATE runs SET missed = missed + ?, missed_until = ?, ended_at = ? WHERE id = ({same} {db.skip_locked})"
    db.run(sql, (skipped.times, skipped.last, now, *like))
    extended = f"{same} AND missed_until = ? AND ended_at = ?"
    db.run(
        f"""INSERT INTO runs (task, job, kind, status, attempt, host, scheduled_for, ended_at, reason, blocked_by,
        missed, missed_until, pipeline, catchup) SELECT ?, ?, ?, 'skipped', 1, ?, ?, ?, ?, ?, ?, ?, ?, ?
        WHERE NOT EXISTS ({extended})""",
        (
            *(skipped.task, skipped.job, skipped.kind, host, skipped.first, now, skipped.reason, skipped.blocked_by),
            *(skipped.times, skipped.last, skipped.pipeline, catchup or None, *like, skipped.last, now),
        ),
    )


def delete(db: Database, ids: Collection[int]) -> None:
    """With their output, and the finished jobs whose last runs they are."""
    if not ids:
        return
    among = id_list(ids)
    is_finished = "lane IS NULL AND state <> 'running'"  # The job of `run --here` never has a lane.
    its_jobs = f"SELECT job FROM runs WHERE id IN {among}"
    # A cancelled job does not name its last run.
    has_no_other = f"run IS NULL AND NOT EXISTS ({OF_THIS_JOB} AND runs.id NOT IN {among})"
    db.run(f"DELETE FROM jobs WHERE id IN ({its_jobs}) AND {is_finished} AND (run IN {among} OR {has_no_other})")
    claims.drop(db, ids)
