"""Decisions about the clock: which due times run, which were missed, and what to do when time jumps."""

from functools import lru_cache
from itertools import groupby
from typing import NamedTuple
from zlib import crc32

from runner.model.job import MAX_CATCHUP_JOBS
from runner.model.pause import PausedSpan
from runner.model.task import Catchup, TaskSpec, Timing
from runner.schedule.exceptions import exception_at
from runner.schedule.timeline import is_fixed_time, next_time, times_between, without_exceptions

# A gap or jump shorter than this only makes runs late. After a longer one, the runner counts as having been down.
MAX_LAG_MS = 60_000

# As for cron, a step back by more than this corrects a wrong clock, and even fixed times start over.
_CLOCK_CORRECTION_MS = 3 * 3_600_000


class Missed(NamedTuple):
    first: int
    last: int
    times: int | None  # None: too many to count.


class Plan(NamedTuple):
    missed: Missed | None
    caught_up: tuple[int, ...]
    on_time: tuple[int, ...]
    next_at: int | None
    excepted: tuple[tuple[str, Missed], ...] = ()  # The late times that fell in exceptions, with the causes.
    paused: Missed | None = None  # The late times that fell in a pause. `missed` has those after it.
    before_pause: Missed | None = None


@lru_cache(maxsize=64)  # Tasks that are due together mostly ask the same question.
def plan(timing: Timing, catchup: Catchup | int, due: int, awake_since: int, horizon: int) -> Plan:
    """What to do about the times from `due` to `horizon`. Those before `awake_since` passed while no runner was up.

    An excepted time that is not late gets its job like any other, and the dispatcher skips that.
    """
    on_time, all_times = [], without_exceptions(timing)
    next_at = due if due >= awake_since else next_time(all_times, awake_since - 1)
    while next_at is not None and next_at <= horizon:
        on_time.append(next_at)
        next_at = next_time(all_times, next_at)
    if due >= awake_since:
        return Plan(None, (), tuple(on_time), next_at)
    passed = times_between(all_times, due - 1, awake_since - 1, MAX_CATCHUP_JOBS + 1) or [due]
    late = times_between(timing, due - 1, awake_since - 1, MAX_CATCHUP_JOBS + 1) if timing.exceptions else passed
    one_runs_anyway = any(not exception_at(timing, time) for time in on_time)
    if isinstance(catchup, int):
        catchup = Catchup.ONCE if late and horizon - late[-1] <= catchup else Catchup.SKIP
    wanted = {Catchup.ALL: MAX_CATCHUP_JOBS, Catchup.ONCE: 0 if one_runs_anyway else 1, Catchup.SKIP: 0}[catchup]
    dropped = late[: max(len(late) - wanted, 0)]
    missed = None
    if dropped:
        first = (next_time(timing, due - 1) or due) if timing.exceptions else due
        missed = Missed(first, dropped[-1], len(dropped) if late[0] == first else None)
    return Plan(missed, tuple(late[len(dropped) :]), tuple(on_time), next_at, _excepted(timing, passed))


def plan_around(
    pause: PausedSpan | None, timing: Timing, catchup: Catchup | int, due: int, awake_since: int, horizon: int
) -> Plan:
    """As `plan`, but a late time that fell in the pause is skipped, as it would have been with a runner up."""
    if pause is None or due >= awake_since:
        return plan(timing, catchup, due, awake_since, horizon)
    start, end = max(pause.start, due), min(pause.end or awake_since, awake_since)
    if not times_between(timing, start - 1, end - 1, 1):
        return plan(timing, catchup, due, awake_since, horizon)
    # Only `all` goes back beyond a time that was skipped on purpose.
    before = plan(timing, Catchup.ALL if catchup is Catchup.ALL else Catchup.SKIP, due, start, start - 1)
    during = plan(timing, Catchup.SKIP, before.next_at or start, end, end - 1)
    after = plan(timing, catchup, during.next_at, awake_since, horizon) if during.next_at else Plan(None, (), (), None)
    return after._replace(
        caught_up=before.caught_up + after.caught_up,
        excepted=before.excepted + during.excepted + after.excepted,
        paused=during.missed,
        before_pause=before.missed,
    )


def _excepted(timing: Timing, times: list[int]) -> tuple[tuple[str, Missed], ...]:
    def cause_of(time: int) -> str:
        return exception.cause if (exception := exception_at(timing, time)) else ""

    stretches = ((cause, list(group)) for cause, group in groupby(times, cause_of) if cause)
    return tuple((cause, Missed(group[0], group[-1], len(group))) for cause, group in stretches)


def starts_over(timing: Timing, through: int, now: int) -> bool:
    """Whether a task whose times are dealt with up to `through` goes on from `now`, after the clock was set back.

    It does if it would otherwise miss two or more of its times. A fixed time of day waits, so as not to run twice.
    """
    step_back = through - now
    if step_back <= MAX_LAG_MS or (is_fixed_time(timing) and step_back <= _CLOCK_CORRECTION_MS):
        return False
    first = next_time(timing, now)
    second = None if first is None else next_time(timing, first)
    return second is not None and second <= through


def jitter(spec: TaskSpec, host_name: str) -> int:
    return crc32(f"{host_name}/{spec.name}".encode(errors="replace")) % spec.jitter if spec.jitter else 0
