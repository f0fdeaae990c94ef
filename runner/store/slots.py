"""The slots that are taken under each limit. They are the claims: the rows of runs that have not ended."""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter

from runner.model.run import Claim, Outcome
from runner.store.backends.database import Database, id_list

_COLUMNS = ", ".join("id" if name == "run" else name for name in Claim._fields)
_OUTCOME_COLUMNS = [name for name in Outcome._fields if name != "run"]


def every(db: Database) -> list[Claim]:
    return list(map(Claim._make, db.all(f"SELECT {_COLUMNS} FROM runs WHERE status = 'running' ORDER BY id")))


def launchers_of(db: Database, runs: Collection[int]) -> dict[int, str]:
    return dict(db.all(f"SELECT id, launcher FROM runs WHERE id IN {id_list(runs)}"))


def add(db: Database, claims: Sequence[Claim]) -> None:
    db.many(f"INSERT INTO runs (status, {_COLUMNS}) VALUES ('running'{', ?' * len(Claim._fields)})", claims)


def mark_started(db: Database, times: Mapping[int, int]) -> None:
    db.many("UPDATE runs SET started_at = ? WHERE id = ?", [(at, run) for run, at in times.items()])


def set_progress(db: Database, run: int, progress: float) -> None:
    db.all("UPDATE runs SET progress = ? WHERE id = ?", (progress, run))


def end(db: Database, outcomes: Sequence[Outcome]) -> None:
    """The real outcome of a run that was recorded as lost corrects that record."""
    assignments = ", ".join(f"{name} = ?" for name in _OUTCOME_COLUMNS)
    rows = list(map(attrgetter(*_OUTCOME_COLUMNS, "run"), outcomes))
    db.many(f"UPDATE runs SET {assignments} WHERE id = ? AND status IN ('running', 'lost')", rows)


def drop(db: Database, runs: Collection[int]) -> None:
    db.all(f"DELETE FROM runs WHERE id IN {id_list(runs)}")
    db.all(f"DELETE FROM output WHERE run IN {id_list(runs)}")


def ask_to_stop(db: Database, runs: Collection[int], reason: str) -> None:
    db.all(f"UPDATE runs SET stop = ? WHERE id IN {id_list(runs)} AND stop IS NULL", (reason,))
