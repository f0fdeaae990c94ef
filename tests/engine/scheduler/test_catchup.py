import random

import pytest

from runner.engine.scheduler.catchup import Missed, Plan, plan, starts_over
from runner.model.task import Catchup, Timing
from runner.schedule.timeline import next_time

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
HOURLY = Timing(("0 * * * *",))


@pytest.mark.parametrize(
    ("catchup", "missed", "caught_up"),
    [
        (Catchup.ONCE, Missed(HOUR, 2 * HOUR, 2), (3 * HOUR,)),
        (Catchup.SKIP, Missed(HOUR, 3 * HOUR, 3), ()),
        (Catchup.ALL, None, (HOUR, 2 * HOUR, 3 * HOUR)),
    ],
)
def test_times_that_passed_while_down_follow_the_catchup_setting(catchup, missed, caught_up):
    now = 3 * HOUR + MINUTE
    assert plan(HOURLY, catchup, HOUR, now, now) == Plan(missed, caught_up, (), 4 * HOUR)


def test_ten_years_of_seconds_make_at_most_a_thousand_runs_and_one_record():
    now = 3650 * DAY + 1
    result = plan(Timing(("* * * * * *",)), Catchup.ALL, 1000, now, now)
    assert (len(result.caught_up), result.missed) == (1000, Missed(1000, now - 1 - 1_000_000, None))


def test_every_time_is_run_or_recorded_exactly_once():
    rng = random.Random(2)
    for _ in range(100):
        timing = Timing((rng.choice(["*/7 * * * *", "every 13m", "30 2 * * *"]), "0 * * * *"), "Europe/Zurich")
        start = now = rng.randrange(20_000 * DAY, 21_000 * DAY)
        due, accounted = next_time(timing, now), 0
        for _ in range(8):
            gap = rng.randrange(5 * HOUR)
            now += gap
            if due <= now:
                result = plan(timing, rng.choice(list(Catchup)), due, now - rng.randint(0, gap), now)
                accounted += len(result.caught_up + result.on_time) + (result.missed.times if result.missed else 0)
                due = result.next_at
        expected = 0
        while (start := next_time(timing, start)) <= now:
            expected += 1
        assert accounted == expected


@pytest.mark.parametrize(
    ("schedule", "step_back", "expected"),
    [
        ("* * * * *", HOUR, True),
        ("* * * * * *", 5000, False),
        ("0 3 * * *", HOUR, False),
        ("0 3 * * *", 5 * HOUR, False),
        ("every 1d", HOUR, False),
        ("0 3 * * *", 3650 * DAY, True),
    ],
)
def test_after_a_step_back_only_a_task_that_would_stall_starts_over(schedule, step_back, expected):
    through = 20_000 * DAY + 3 * HOUR + MINUTE
    assert starts_over(Timing((schedule,)), through, through - step_back) is expected
