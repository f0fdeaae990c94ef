"""Claims: the rows of runs whose launcher has yet to report their end.

A claim is *held* while its job and its worker's slots are its own. It *lapses* when its host has been silent for too
long, and the job then goes on without it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from runner.model.run import Claim, Outcome
from runner.store.backends.database import Database, id_list

_COLUMNS = ["id" if name == "run" else name for name in Claim._fields]
_VALUES = ", ".join(_COLUMNS).replace("pipeline", "COALESCE(pipeline, job)")  # Format 1 had no pipelines.
_SELECT = f"SELECT {_VALUES} FROM runs WHERE claim IS NOT NULL"
_IS_LIVE = "(claim = 'held' OR status = 'running' AND started_at IS NOT NULL)"
_OUTCOME_COLUMNS = [name for name in Outcome._fields if name != "run"]


class Stored(NamedTuple):
    """What may have changed about a claim since it was made."""

    run: int
    launcher: str
    is_held: bool
    started_at: int | None
    stop: str | None


def every(db: Database) -> list[Claim]:
    """Those of the runs that are under way or waiting to start, in order."""
    return sorted(map(Claim._make, db.query(f"{_SELECT} AND {_IS_LIVE}")))


def of_host(db: Database, host: str) -> Iterator[Claim]:
    """Lapsed ones too."""
    return map(Claim._make, db.query(f"{_SELECT} AND host = ?", (host,)))


def of_silent_hosts(db: Database, but: str) -> Iterator[Claim]:
    """As `every`, on the other hosts that have been silent for twice their lease."""
    silent = "SELECT id FROM hosts WHERE silence >= 2 * lease AND id <> ?"
    return map(
        Claim._make, db.query(f"{_SELECT} AND EXISTS ({silent}) AND host IN ({silent}) AND {_IS_LIVE}", (but, but))
    )


def stop_requests(db: Database, host: str) -> Iterator[tuple[int, str]]:
    """Each run that should be stopped, with the reason."""
    return db.query("SELECT id, stop FROM runs WHERE claim IS NOT NULL AND stop IS NOT NULL AND host = ?", (host,))


def add(db: Database, claims: Sequence[Claim]) -> None:
    db.insert("runs", [*_COLUMNS, "status", "claim"], [(*claim, "running", "held") for claim in claims])


def lock(db: Database, runs: Collection[int]) -> Iterator[Stored]:
    """Those that are still claims. Nobody else can change them until the commit."""
    # COALESCE keeps the planner on the primary key.
    sql = f"""SELECT id, launcher, claim = 'held', started_at, stop FROM runs WHERE id IN {id_list(runs)}
        AND COALESCE(claim, '') <> '' ORDER BY id {db.for_update}"""
    return map(Stored._make, db.query(sql))


def owners(db: Database, runs: Collection[int]) -> Iterator[tuple[int, str, int]]:
    """Each run with its launcher and its task, even if it has ended."""
    return db.query(f"SELECT id, launcher, task FROM runs WHERE id IN {id_list(runs)}") if runs else iter(())


def mark_started(db: Database, times: Mapping[int, int]) -> None:
    db.update("runs", ["started_at"], ["id"], [(at, run) for run, at in times.items()])


def set_progress(db: Database, run: int, progress: float) -> None:
    db.run("UPDATE runs SET progress = ? WHERE id = ?", (progress, run))


def end(db: Database, outcomes: Sequence[Outcome]) -> None:
    db.update("runs", ["claim", *_OUTCOME_COLUMNS], ["id"], [(None, *outcome) for outcome in outcomes])


def drop(db: Database, runs: Collection[int]) -> None:
    """Delete the runs and their output."""
    if runs:
        db.run(f"DELETE FROM runs WHERE id IN {id_list(runs)}")
        db.run(f"DELETE FROM output WHERE run IN {id_list(runs)}")


def lapse(db: Database, runs: Collection[int]) -> None:
    if runs:
        db.run(f"UPDATE runs SET claim = 'lapsed' WHERE id IN {id_list(runs)}")


def revive(db: Database, runs: Collection[int]) -> None:
    """They were given up as lost, but their host is back and they are still going."""
    db.run(
        f"""UPDATE runs SET status = 'running', ended_at = NULL, reason = NULL WHERE id IN {id_list(runs)}
        AND claim = 'lapsed'"""
    )


def lapsed_on(db: Database, host: str) -> Iterator[int]:
    return db.values("SELECT id FROM runs WHERE claim IS NOT NULL AND status = 'lost' AND host = ?", (host,))


def ask_to_stop(db: Database, runs: Collection[int], reason: str) -> None:
    chosen = f"SELECT id FROM runs WHERE id IN {id_list(runs)} AND stop IS NULL ORDER BY id {db.for_update}"
    db.run(f"UPDATE runs SET stop = ? WHERE id IN ({chosen}) AND claim IS NOT NULL", (reason,))
