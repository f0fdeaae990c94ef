"""The files that `@onFile` has taken. A file's record is stored in the same transaction as its job."""

from collections.abc import Collection, Iterator, Sequence

from runner.model.seen_file import FileVersion, SeenFile
from runner.store.backends.database import Database, Row, id_list

_DETAILS = (*FileVersion._fields, "job", "gone_at")
_SELECT = f"SELECT key, host, {', '.join(_DETAILS)} FROM seen_files"
# The index for this is on `task + 0`, so that no planner can choose it for a lookup by key.
_OF_HOST = "task + 0 = ? AND host = ?"


def _seen(row: Row) -> SeenFile:
    key, host, *version, job, gone_at = row
    return SeenFile(key, host, FileVersion._make(version), job, gone_at)


def present(db: Database, task: int, host: str) -> list[SeenFile]:
    """Those that were there when this host last looked."""
    return list(map(_seen, db.all(f"{_SELECT} WHERE {_OF_HOST} AND gone_at = 0", (task, host))))


def with_keys(db: Database, task: int, keys: Collection[str]) -> Iterator[SeenFile]:
    """The records of all hosts."""
    return map(_seen, db.look_up(_SELECT, task, "key", keys))


def save(db: Database, task: int, files: Sequence[SeenFile]) -> None:
    rows = [(task, file.key, file.host, *file.version, file.job, file.gone_at) for file in files]
    db.upsert("seen_files", ("task", "key", "host"), _DETAILS, rows)


def mark_gone(db: Database, task: int, host: str, keys: Collection[str], now: int) -> None:
    db.update("seen_files", ["gone_at"], ["task", "key", "host"], [(now, task, key, host) for key in keys])


def forget_gone(db: Database, task: int, host: str, devices: Collection[int], before: int) -> None:
    sql = f"DELETE FROM seen_files WHERE {_OF_HOST} AND gone_at > 0 AND gone_at < ?"
    db.run(f"{sql} AND device IN {id_list(devices)}", (task, host, before))


def take_over_jobs(db: Database, task: int, host: str, from_host: str) -> int:
    """Tie to `host` the other host's waiting jobs whose files both of them see. Returns how many."""
    moved = db.all(
        f"""UPDATE jobs SET host = ?, lane = replace(lane, ?, ?) WHERE host = ? AND lane <> '' AND state <> 'running'
        AND id IN (SELECT job FROM seen_files WHERE {_OF_HOST} AND gone_at = 0) RETURNING id""",
        (host, f"@{from_host}", f"@{host}", from_host, task, host),
    )
    return len(moved)
