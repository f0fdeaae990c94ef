"""The slots that busy workers hold under each limit. Their key lets only one host take each."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from runner.model.run import Claim
from runner.model.slot import Slot
from runner.store.backends.database import Database, id_list

_SELECT = f"SELECT {', '.join(Slot._fields)} FROM slots"
_ITS_CLAIMS = """FROM runs WHERE claim IS NOT NULL AND claim = 'held' AND task = slots.task AND worker = slots.worker
    AND scope = slots.scope AND launcher = slots.launcher"""


def every(db: Database) -> Iterator[Slot]:
    return map(Slot._make, db.query(_SELECT))


def take(db: Database, wanted: Sequence[Slot], host: str, tasks: Collection[int]) -> Iterator[Slot]:
    """Take those that are free. Gives all that the host then has for these tasks, locked until the commit.

    Any that another transaction has locked is left out, so that it holds up no other task's claims.
    """
    # In one order on all hosts, so that two never wait for each other.
    db.insert("slots", Slot._fields, sorted(wanted, key=lambda slot: slot.key), "ON CONFLICT DO NOTHING")
    ours = f"{_SELECT} WHERE task IN {id_list(tasks)} AND host = ? {db.skip_locked}"
    return map(Slot._make, db.query(ours, (host,)))


def set_runs(db: Database, first_claims: Mapping[Slot, Claim]) -> None:
    rows = [(claim.run, claim.launcher, *slot.key) for slot, claim in first_claims.items()]
    db.update("slots", ["run", "launcher"], ["resource", "number"], rows)


def set_expiries(db: Database, changed: Sequence[Slot]) -> None:
    db.update("slots", ["expiry", "due_at"], ["resource", "number"], [(s.expiry, s.due_at, *s.key) for s in changed])


def set_due_times(db: Database, times: Mapping[Slot, int | None]) -> None:
    rows = [(time, *slot.key, slot.launcher) for slot, time in times.items()]
    db.update("slots", ["due_at"], ["resource", "number", "launcher"], rows)


def give_back(db: Database, slots: Collection[Slot]) -> None:
    db.many("DELETE FROM slots WHERE resource = ? AND number = ?", [slot.key for slot in slots])


def release_idle(db: Database, launchers_and_tasks: Collection[tuple[str, int]]) -> None:
    """Free the slots of these tasks' workers that have no claim left. The others name their next run."""
    for launcher in {launcher for launcher, _ in launchers_and_tasks}:
        ours = f"task IN {id_list({task for its, task in launchers_and_tasks if its == launcher})} AND launcher = ?"
        # This also waits for a transaction that is adding claims, so that the next statement sees them. With `+ 0`, the
        # planner does not walk the index of all runs to find the lowest.
        db.run(f"UPDATE slots SET run = COALESCE((SELECT MIN(id + 0) {_ITS_CLAIMS}), run) WHERE {ours}", (launcher,))
        db.run(f"DELETE FROM slots WHERE {ours} AND NOT EXISTS (SELECT 1 {_ITS_CLAIMS})", (launcher,))
