"""Marks the jobs that make up for missed times, so that their runs can say so. No other job pays for the column."""

from collections.abc import Sequence

from runner.store.backends.database import Database

# For a row of `runs`: the task's @catchup at the time, if it decided on this run or on these skipped times.
OF_RUN = """CASE WHEN status = 'skipped' OR kind NOT IN ('schedule', 'catchup') THEN runs.catchup
    ELSE (SELECT catchup FROM jobs WHERE id = runs.job) END"""


def mark_jobs(db: Database, made_up: Sequence[tuple[int, int, str]], queued_at: int) -> None:
    """For jobs that were just added. Each task comes with its last missed time, and its @catchup."""
    if made_up:
        sql = """UPDATE jobs SET catchup = ? WHERE lane = '' AND task = ? AND queued_at = ? AND scheduled_for <= ?
            AND kind IN ('schedule', 'catchup')"""
        db.many(sql, [(setting, task, queued_at, last) for task, last, setting in made_up])
