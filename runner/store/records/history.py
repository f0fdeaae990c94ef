"""History in the shapes that the dashboard draws. The cost follows what is drawn, not how much is kept."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from runner.model.job import Job
from runner.model.run import Run
from runner.store.backends.database import Database, Row, id_list
from runner.store.records import runs

_MAX_TASKS_PER_QUERY = 100  # SQLite joins at most 500 queries with UNION.
_MAX_RUNS_FOR_PIPELINES = 2000


class Mark(NamedTuple):
    """The little that a chart needs of a run."""

    run: int
    status: str
    started_at: int | None
    ended_at: int | None
    cpu_ms: int | None
    max_rss: int | None


class Stretch(NamedTuple):
    """Runs of one task, with one status, that began in the same step of time."""

    status: str
    start: int
    end: int
    runs: int  # Records.
    last_run: int
    times: int = 1  # One skipped record may stand for many.
    is_uncounted: bool = False  # There were more times than that.


def _for_each(db: Database, tasks: Sequence[int], query: str) -> Iterator[Row]:
    for first in range(0, len(tasks), _MAX_TASKS_PER_QUERY):
        parts = [query.format(task=f"{task:d}") for task in tasks[first : first + _MAX_TASKS_PER_QUERY]]
        yield from db.all(" UNION ALL ".join(f"SELECT * FROM ({part}) AS part" for part in parts))


def recent(db: Database, tasks: Sequence[int], count: int) -> dict[int, list[Mark]]:
    """Each task's latest runs, oldest first."""
    query = f"""SELECT task, id, status, started_at, ended_at, cpu_ms, max_rss FROM runs WHERE task = {{task}}
        AND (status <> 'running' OR started_at IS NOT NULL) ORDER BY id DESC LIMIT {count:d}"""
    found = defaultdict(list)
    for task, *mark in sorted(_for_each(db, tasks, query)):
        found[task].append(Mark._make(mark))
    return found


def stretches(db: Database, tasks: Sequence[int], since: int, step: int, most: int) -> dict[int, list[Stretch]]:
    """The runs that ended after `since`, among each task's latest `most`, grouped by `step` and oldest first.

    The last run that started before `since` is included, since it may have ended after it.
    """
    query = f"""SELECT task, MIN(began), status, MAX(ended), COUNT(*), MAX(id), SUM(COALESCE(missed, 1)),
        COUNT(missed_until) > COUNT(missed) FROM (
            SELECT task, id, status, missed, missed_until, COALESCE(started_at, scheduled_for, ended_at) AS began,
            COALESCE(missed_until, ended_at) AS ended FROM runs WHERE task = {{task}} AND status <> 'running'
            AND id >= COALESCE((SELECT MAX(id) FROM runs WHERE task = {{task}} AND id < {_first_since(db, since):d}), 0)
            ORDER BY id DESC LIMIT {most:d}) AS latest
        GROUP BY task, status, began / {step:d}"""
    found = defaultdict(list)
    for task, start, status, end, count, last_run, times, is_uncounted in sorted(_for_each(db, tasks, query)):
        found[task].append(Stretch(status, start, end, count, last_run, int(times), bool(is_uncounted)))
    return found


def _first_since(db: Database, moment: int) -> int:
    """The first run id from that time on. Ids rise with time, so a binary search needs no index on `started_at`."""

    def is_late_enough(id: int) -> bool:
        at = db.value("SELECT started_at FROM runs WHERE id >= ? AND started_at IS NOT NULL ORDER BY id LIMIT 1", (id,))
        return at is None or at >= moment

    return bisect_left(range(runs.last_id(db) + 1), True, key=is_late_enough)


def runs_of_job(db: Database, task: int, job: int, limit: int) -> list[Run]:
    """Newest first."""
    return runs.select(db, "task = ? AND job = ? ORDER BY runs.id DESC LIMIT ?", (task, job, limit))


def skip_of_job(db: Database, task: int, job: int) -> Run | None:
    found = runs.select(db, "task = ? AND job = ? AND status = 'skipped' ORDER BY runs.id DESC LIMIT 1", (task, job))
    return next(iter(found), None)


def bare_jobs(db: Database, ids: Collection[int]) -> list[Job]:
    """Finished ones too, and without their payloads, which may be large."""
    columns = ", ".join("NULL" if name == "payload" else name for name in Job._fields)
    return list(map(Job._make, db.all(f"SELECT {columns} FROM jobs WHERE id IN {id_list(ids)}")))


def job_counts(db: Database, pipeline: int) -> dict[str, Counter[str]]:
    """How many jobs the pipeline has, by task and state. They are grouped in the order of its index."""
    sql = """SELECT (SELECT name FROM tasks WHERE id = task), state, COUNT(*) FROM jobs
        WHERE {} AND is_replaced = 0 GROUP BY task, parent_task, state"""
    found: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for condition in ("pipeline = ?", "id = ? AND pipeline IS NULL"):
        for task, state, count in db.all(sql.format(condition), (pipeline,)):
            found[task][state] += count
    return found


def latest_pipelines(db: Database, task: int, count: int) -> dict[int, int]:
    """Those of the task's latest runs, each with the time of the earliest of these runs."""
    sql = f"""SELECT pipeline, MIN(began) FROM (
            SELECT COALESCE(pipeline, job) AS pipeline, COALESCE(started_at, ended_at) AS began FROM runs
            WHERE task = ? ORDER BY id DESC LIMIT {_MAX_RUNS_FOR_PIPELINES}) AS latest
        WHERE pipeline IS NOT NULL AND began IS NOT NULL GROUP BY pipeline ORDER BY pipeline DESC LIMIT ?"""
    return dict(db.all(sql, (task, count)))


def output_size(db: Database, run: int) -> int:
    """How many bytes the run wrote, those that were cut included."""
    return (
        db.value("SELECT position + length(data) FROM output WHERE run = ? ORDER BY position DESC LIMIT 1", (run,)) or 0
    )


def kept_output_size(db: Database, run: int) -> int:
    return int(db.value("SELECT SUM(length(data)) FROM output WHERE run = ?", (run,)) or 0)


def run_after(db: Database, task: int, run: int) -> Run | None:
    return next(iter(runs.select(db, "task = ? AND runs.id > ? ORDER BY runs.id LIMIT 1", (task, run))), None)
