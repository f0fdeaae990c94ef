"""The slots of each `@rate`. A task with `@rate 10/1m` has ten, and each holds the time of one of its latest starts.

A claim takes a slot that is unused, or whose start is a whole window ago. The run's real start is stored in it once
the launcher reports that, so a run that starts late cannot crowd the window after it. For a class task's first run in
a process, that is the end of its set-up. Claims lock the task's row first.

Slots are numbered from 1 with no gaps, so the highest number is their count.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from runner.model.run import Claim
from runner.model.task import MAX_RATE_WINDOW_MS, Allowance, Rate
from runner.store.backends.database import Database

NOT_STARTED = 2**62  # Plus its id, this is the start of a run that is only claimed. It sorts after all others.
_ANY_TIME = 2**63 - 1
UNUSED = 0

_COUNT = "COALESCE((SELECT number FROM rate_slots WHERE task = ? ORDER BY number DESC LIMIT 1), 0)"
# After a rate was lowered there are too many slots, and the oldest are left out.
_SURPLUS = f"(SELECT CASE WHEN surplus > 0 THEN surplus ELSE 0 END FROM (SELECT {_COUNT} - ? AS surplus) AS counted)"
_OLDEST = f"FROM rate_slots WHERE task = ? AND started_at <= ? ORDER BY started_at LIMIT ? OFFSET {_SURPLUS}"


def allowance(db: Database, task: int, rate: Rate, now: int, most: int) -> Iterator[Allowance]:
    """One row. Slots that have expired are counted only up to `most`."""
    expired, oldest = f"SELECT COUNT(*) FROM (SELECT 1 {_OLDEST}) AS expired", f"SELECT started_at {_OLDEST}"
    rows = db.query(
        f"SELECT {_COUNT}, ({expired}), ({oldest})",
        (task, *(task, now - rate.window, most, task, rate.starts), *(task, _ANY_TIME, 1, task, rate.starts)),
    )
    return (
        Allowance(max(rate.starts - count, 0) + expired, _free_at(oldest, rate, now)) for count, expired, oldest in rows
    )


def _free_at(oldest: int | None, rate: Rate, now: int) -> int:
    return (now if oldest is None or oldest >= NOT_STARTED else oldest) + rate.window


def free_slots(db: Database, task: int, rate: Rate, now: int, most: int) -> Iterator[int]:
    """The numbers of up to `most` slots. They must be taken in this order, which keeps the numbers without gaps."""
    expired = db.values(f"SELECT number {_OLDEST}", (task, now - rate.window, most, task, rate.starts))
    return islice(_then_unused(expired, db.values(f"SELECT {_COUNT}", (task,)), rate), most)


def _then_unused(expired: Iterator[int], count: Iterator[int], rate: Rate) -> Iterator[int]:
    yield from expired
    yield from range(next(count) + 1, rate.starts + 1)


def take(db: Database, claims: Sequence[Claim]) -> None:
    rows = [(claim.task, claim.rate_slot, NOT_STARTED + claim.run) for claim in claims if claim.rate_slot]
    db.upsert("rate_slots", ["task", "number"], ["started_at"], rows)


def set_starts(db: Database, times: Mapping[Claim, int]) -> None:
    """Only a run's first time counts, since its slot may then become another's. UNUSED: it never started."""
    rows = [(time, claim.task, claim.rate_slot, NOT_STARTED + claim.run) for claim, time in times.items()]
    db.many("UPDATE rate_slots SET started_at = ? WHERE task = ? AND number = ? AND started_at = ?", rows)


def pull_back(db: Database, now: int) -> None:
    """After the clock was set back, no start lies in the future."""
    db.run(f"UPDATE rate_slots SET started_at = ? WHERE started_at > ? AND started_at < {NOT_STARTED}", (now, now))


def forget_unused(db: Database, now: int) -> None:
    """Delete the slots of the tasks whose last start is older than any window."""
    idle = "SELECT task FROM rate_slots GROUP BY task HAVING MAX(started_at) < ?"
    locked = f"SELECT id FROM tasks WHERE id IN ({idle}) {db.skip_locked}"
    db.run(f"DELETE FROM rate_slots WHERE task IN ({locked})", (now - MAX_RATE_WINDOW_MS,))
