"""The hosts that share a database."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from runner.model.host import Host
from runner.model.task import Problem
from runner.store.backends.database import Database
from runner.store.codec import decode_problems, encode_problems
from runner.store.queue import jobs

CATALOG_VERSION = "arrangements"  # The counter by which hosts notice that another has changed tasks or schedules.


class HostName(NamedTuple):
    id: str
    name: str


class Lease(NamedTuple):
    host: str
    name: str
    seen_at: int
    free: int
    silence: int  # For how long it has not been renewed, counting only time when the database was up.
    term: int
    lock_term: int
    is_forgotten: bool


def every(db: Database) -> list[Host]:
    """Without those that were forgotten."""
    sql = "SELECT id, name, folder, stamp, boot, seen_at, free, problems FROM hosts WHERE forgotten = 0"
    return [
        Host(id, name, folder, signature, boot, seen_at, free, decode_problems(problems))
        for id, name, folder, signature, boot, seen_at, free, problems in db.all(f"{sql} ORDER BY name, id")
    ]


def get(db: Database, host: str) -> Host | None:
    return next((found for found in every(db) if found.id == host), None)


def task_folder(db: Database, host: str) -> str | None:
    """It works in every stored format."""
    return next(db.values("SELECT folder FROM hosts WHERE id = ?", (host,)), None) if db.has_table("hosts") else None


def names(db: Database) -> Iterator[HostName]:
    return map(HostName._make, db.query("SELECT id, name FROM hosts"))


def describe(db: Database, host: str, name: str, folder: str, signature: str, problems: Iterable[Problem]) -> None:
    row = (host, name, folder, signature, encode_problems(problems), 0)
    db.upsert("hosts", ("id",), ("name", "folder", "stamp", "problems", "forgotten"), [row])


def leases(db: Database) -> Iterator[Lease]:
    sql = "SELECT id, name, seen_at, free, silence, lease, lock_lease, forgotten = 1 FROM hosts"
    return map(Lease._make, db.query(sql))


def renew(db: Database, host: str, now: int, free: int | None, term: int, lock_term: int) -> None:
    db.run(
        """UPDATE hosts SET seen_at = ?, counted_at = NULL, silence = 0, free = COALESCE(?, free), lease = ?,
        lock_lease = ? WHERE id = ?""",
        (now, free, term, lock_term, host),
    )


def count_silence(db: Database, but: str, now: int, since: int) -> None:
    """Add to the silence of each host that has claims and an expired lease. Time before `since` does not count."""
    last = "COALESCE(counted_at, seen_at)"
    silent = f"""SELECT id FROM hosts WHERE id <> ? AND seen_at + lease < ? AND {last} < ?
        AND EXISTS (SELECT 1 FROM runs WHERE claim IS NOT NULL AND host = hosts.id) {db.skip_locked}"""
    db.run(
        f"""UPDATE hosts SET silence = silence + ? - CASE WHEN {last} > ? THEN {last} ELSE ? END, counted_at = ?
        WHERE id IN ({silent})""",
        (now, since, since, now, but, now, now),
    )


def set_boot(db: Database, host: str, boot: str) -> None:
    db.run("UPDATE hosts SET boot = ? WHERE id = ?", (boot, host))


def forget(db: Database, hosts: Collection[str], withdrawn_at: int) -> None:
    """Delete their tasks, and their own schedules and jobs. Their rows stay, since runs refer to them."""
    db.take_ids(CATALOG_VERSION, 1)
    for host in hosts:
        sql = "UPDATE tasks SET withdrawn_at = ? WHERE id IN (SELECT task FROM specs WHERE host = ?)"
        db.run(sql, (withdrawn_at, host))
        for table, column in (("specs", "host"), ("clocks", "scope"), ("workers", "scope")):
            db.run(f"DELETE FROM {table} WHERE {column} = ?", (host,))
        waiting = "FROM jobs WHERE lane = '' AND host = ? AND state <> 'running'"
        jobs.cancel(db, list(db.values(f"SELECT id {waiting} AND key || '' <> ''", (host,))))  # That frees their keys.
        db.run(f"DELETE {waiting}", (host,))
        db.run("UPDATE hosts SET stamp = '', forgotten = 1 WHERE id = ?", (host,))


def having(db: Database, task: int) -> list[HostName]:
    """The hosts that have the task, alive or not."""
    return _with_spec(db, "task = ?", (task,))


def is_broken_elsewhere(db: Database, task: int, host: str, seen_since: int) -> bool:
    where = "task = ? AND host <> ? AND specs.problems <> '[]' AND seen_at >= ?"
    return bool(_with_spec(db, where, (task, host, seen_since)))


def _with_spec(db: Database, where: str, params: Sequence[object]) -> list[HostName]:
    rows = db.all(f"SELECT hosts.id, hosts.name FROM specs JOIN hosts ON hosts.id = specs.host WHERE {where}", params)
    return list(map(HostName._make, rows))
