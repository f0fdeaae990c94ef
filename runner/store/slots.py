"""Runs while they are under way. These rows are the slots: what is free is worked out from them."""

from collections.abc import Collection, Sequence

from runner.model.run import Claim
from runner.store.backends.database import Database, id_list

_COLUMNS = ", ".join(("id", *Claim._fields[1:]))


def every(db: Database) -> list[Claim]:
    return list(map(Claim._make, db.all(f"SELECT {_COLUMNS} FROM runs WHERE status = 'running' ORDER BY id")))


def launchers_of(db: Database, runs: Collection[int]) -> dict[int, str]:
    return dict(db.all(f"SELECT id, launcher FROM runs WHERE id IN {id_list(runs)}"))


def add(db: Database, claims: Sequence[Claim]) -> None:
    db.many(
        f"INSERT INTO runs (status, {', '.join(('id', *Claim._fields[1:-2]))}) VALUES ('running'{', ?' * 12})",
        [claim[:-2] for claim in claims],
    )


def start(db: Database, times_and_runs: Sequence[tuple[int, int]]) -> None:
    db.many("UPDATE runs SET started_at = ? WHERE id = ?", times_and_runs)


def set_progress(db: Database, run: int, progress: float) -> None:
    db.all("UPDATE runs SET progress = ? WHERE id = ?", (progress, run))


def end(db: Database, outcomes: Sequence[tuple[str, int, int, int | None, int | None, str | None, int]]) -> None:
    """Each outcome is status, start, end, exit code, signal, reason and run. That of a lost run corrects its record."""
    db.many(
        """UPDATE runs SET status = ?, started_at = ?, ended_at = ?, exit_code = ?, signal = ?, reason = ?
        WHERE id = ? AND status IN ('running', 'lost')""",
        outcomes,
    )


def drop(db: Database, runs: Collection[int]) -> None:
    db.all(f"DELETE FROM runs WHERE id IN {id_list(runs)}")
    db.all(f"DELETE FROM output WHERE run IN {id_list(runs)}")


def ask_to_stop(db: Database, runs: Collection[int], reason: str) -> None:
    db.all(f"UPDATE runs SET stop = ? WHERE id IN {id_list(runs)} AND stop IS NULL", (reason,))
