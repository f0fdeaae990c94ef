"""How many of a task's due times have been skipped, or are waiting, because a run is in their way."""

from collections.abc import Collection, Iterator

from runner.model.block_reason import BlockReason
from runner.store.backends.database import Database, id_list


def skipped(db: Database, task: int, run: int) -> Iterator[int]:
    """Since that run was claimed. The latest record counts even if it is older, since it may have been extended."""
    latest = "(SELECT id FROM runs WHERE task = ? ORDER BY id DESC LIMIT 1)"
    return db.values(
        f"""SELECT COALESCE(missed, 0) FROM runs WHERE task = ?
        AND id >= CASE WHEN {latest} < ? THEN {latest} ELSE ? END AND status = 'skipped'
        AND kind <> 'manual' AND substr(reason, 1, {len(BlockReason.OVERLAP)}) = ?
        AND COALESCE(blocked_by, ?) = ? ORDER BY id DESC LIMIT 100""",
        (task, task, run, task, run, BlockReason.OVERLAP.value, run, run),
    )


def waiting(db: Database, tasks: Collection[int], now: int) -> Iterator[tuple[int, int]]:
    """Each task with the number of its scheduled jobs that are due and have not started."""
    return db.query(
        f"""SELECT task, COUNT(*) FROM jobs WHERE lane = '' AND task IN {id_list(tasks)} AND state || '' = 'ready'
        AND kind = 'schedule' AND run IS NULL AND run_at <= ? GROUP BY task""",
        (now,),
    )


def unreported(db: Database) -> Iterator[tuple[int, int]]:
    """Each run that is under way and was not reported as stuck, with its start."""
    return db.query("SELECT id, started_at FROM runs WHERE claim IS NOT NULL AND started_at > 0 AND is_stuck = 0")


def mark_stuck(db: Database, run: int) -> bool:
    """False if it has ended, or another host has marked it or is using its row."""
    unmarked = f"SELECT id FROM runs WHERE id = ? AND status = 'running' AND is_stuck = 0 {db.skip_locked}"
    return bool(db.all(f"UPDATE runs SET is_stuck = 1 WHERE id = ({unmarked}) RETURNING id", (run,)))
