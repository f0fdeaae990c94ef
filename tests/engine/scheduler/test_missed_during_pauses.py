"""Times that passed while no runner was up get the reason of their own moment."""

import random

from runner.engine.scheduler.catchup import plan_around
from runner.model.pause import PausedSpan
from runner.model.task import Catchup, Timing

MINUTE = 60_000
START = 1_900_000_020_000
EACH_MINUTE = Timing(("* * * * *",))


def times(missed):
    return list(range(missed.first, missed.last + 1, MINUTE)) if missed else []


def test_each_missed_time_is_made_up_or_recorded_once_and_none_in_a_pause_runs():
    chance = random.Random(1)
    for _ in range(300):
        now = START + chance.randrange(1, 20 * MINUTE)
        since = START + chance.randrange(-5 * MINUTE, 20 * MINUTE)
        pause = PausedSpan(since, chance.choice([None, since + chance.randrange(1, 10 * MINUTE)]))
        mode = chance.choice(list(Catchup))
        plan = plan_around(pause, EACH_MINUTE, mode, START, now, now)
        late = list(range(START, now, MINUTE))
        assert times(plan.paused) == [time for time in late if pause.includes(time)]
        assert sorted([*times(plan.before_pause), *times(plan.paused), *times(plan.missed), *plan.caught_up]) == late
        assert plan.next_at > now
        if mode is Catchup.ALL:
            assert list(plan.caught_up) == [time for time in late if not pause.includes(time)]
        if mode is Catchup.ONCE and not plan.on_time:
            assert list(plan.caught_up) == [time for time in late[-1:] if not pause.includes(time)]
