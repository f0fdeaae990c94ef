"""The hosts that share a database."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runner.model.host import Host
from runner.model.task import Problem
from runner.store.backends.database import Database
from runner.store.codec import decode_problems, encode_problems


class HostName(NamedTuple):
    id: str
    name: str


def every(db: Database) -> list[Host]:
    sql = "SELECT id, name, folder, stamp, boot, seen_at, free, expired_at, problems FROM hosts ORDER BY name, id"
    return [
        Host(id, name, folder, signature, boot, seen_at, free, expired_at, decode_problems(problems))
        for id, name, folder, signature, boot, seen_at, free, expired_at, problems in db.all(sql)
    ]


def get(db: Database, host: str) -> Host | None:
    return next((found for found in every(db) if found.id == host), None)


def describe(db: Database, host: str, name: str, folder: str, signature: str, problems: Iterable[Problem]) -> None:
    row = (host, name, folder, signature, encode_problems(problems))
    db.upsert("hosts", ("id",), ("name", "folder", "stamp", "problems"), [row])


def renew(db: Database, host: str, now: int, free: int | None) -> None:
    db.all("UPDATE hosts SET seen_at = ?, expired_at = NULL, free = COALESCE(?, free) WHERE id = ?", (now, free, host))


def note_expiry(db: Database, hosts: Iterable[str], now: int) -> None:
    db.many("UPDATE hosts SET expired_at = ? WHERE id = ?", [(now, host) for host in hosts])


def forget_expiries(db: Database) -> None:
    db.all("UPDATE hosts SET expired_at = NULL")


def set_boot(db: Database, host: str, boot: str) -> None:
    db.all("UPDATE hosts SET boot = ? WHERE id = ?", (boot, host))


def with_room_for(db: Database, task: int, seen_since: int) -> list[HostName]:
    """The live hosts that have the task and could start it."""
    return _with_spec(db, "task = ? AND broken = 0 AND held = '' AND seen_at >= ? AND free > 0", (task, seen_since))


def having(db: Database, task: int) -> list[HostName]:
    """The hosts that have the task, alive or not."""
    return _with_spec(db, "task = ?", (task,))


def is_broken_elsewhere(db: Database, task: int, host: str, seen_since: int) -> bool:
    where = "task = ? AND host <> ? AND specs.problems <> '[]' AND seen_at >= ?"
    return bool(_with_spec(db, where, (task, host, seen_since)))


def _with_spec(db: Database, where: str, params: Sequence[object]) -> list[HostName]:
    rows = db.all(f"SELECT hosts.id, hosts.name FROM specs JOIN hosts ON hosts.id = specs.host WHERE {where}", params)
    return list(map(HostName._make, rows))
