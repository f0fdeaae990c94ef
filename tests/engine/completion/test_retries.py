import itertools

import pytest

from runner.engine.completion.retries import Step, Transition, decide_transition, retry_delay, retry_request
from runner.model.job import Kind
from tests.engine.records import claim, spec


def test_the_retry_delay_doubles_up_to_an_hour():
    assert [retry_delay(10_000, n) for n in (1, 2, 3, 9, 10, 10**6)] == [
        10_000,
        20_000,
        40_000,
        2_560_000,
        *[3_600_000] * 2,
    ]


@pytest.mark.parametrize(
    ("ended", "status", "settings", "expected"),
    [
        (claim(), "failed", {}, Transition(Step.DONE)),
        (claim(), "timed_out", {"retries": 1}, Transition(Step.RETRY, 10_000, 2)),
        (claim(), "lost", {}, Transition(Step.DONE)),
        (claim(), "stopped", {"retries": 1}, Transition(Step.DONE)),
        (claim(Kind.MANUAL), "failed", {"retries": 1}, Transition(Step.DONE)),
        (claim(Kind.POSTED, attempt=3), "failed", {}, Transition(Step.RETRY, 40_000, 4)),
        (claim(Kind.POSTED, attempt=4), "failed", {}, Transition(Step.GIVE_UP)),
        (claim(Kind.POSTED), "lost", {"retries": 0}, Transition(Step.RETRY, 0, 2, losses=1)),
        (claim(Kind.POSTED, attempt=4, losses=3), "lost", {}, Transition(Step.GIVE_UP)),
        (claim(Kind.POSTED, attempt=4), "lost", {}, Transition(Step.RETRY, 0, 5, losses=1)),
        (claim(Kind.POSTED, attempt=5, losses=2), "failed", {}, Transition(Step.RETRY, 40_000, 6, losses=2)),
        (claim(Kind.POSTED, attempt=6, losses=2), "failed", {}, Transition(Step.GIVE_UP)),
        (claim(Kind.POSTED, attempt=2), "stopped", {}, Transition(Step.RESUME, 0, 2)),
        (claim(Kind.POSTED, stop="on request"), "stopped", {}, Transition(Step.GIVE_UP)),
        (claim(Kind.POSTED), "skipped", {}, Transition(Step.RESUME, 10_000, 1)),
    ],
)
def test_what_follows_a_run(ended, status, settings, expected):
    assert decide_transition(ended, spec(**settings), status, False, 1) == expected


def test_a_loop_rests_by_its_result_and_slows_down_while_it_fails():
    def rest(status, errors, **sleeps):
        return decide_transition(claim(Kind.LOOP), spec("", **sleeps), status, False, errors).delay

    assert rest("succeeded", 0, sleep_before=1, sleep_after=20) == 21
    assert rest("failed", 1, sleep_before=1, sleep_after_error=300) == 301
    assert [rest("failed", errors, sleep_after_error=0) for errors in (1, 2, 5, 50)] == [10, 20, 160, 1000]


def test_a_retry_line_is_false_or_a_duration():
    assert [retry_request(text).is_wanted for text in ("false", "No", "true", "")] == [False, False, True, True]
    assert [retry_request(text).delay for text in ("90s", "2 hours", "0s", "true")] == [90_000, 7_200_000, 0, None]
    for text, cause in {"90": "needs a unit", "0": "write false or 0s", "-5s": "not a duration", "x" * 999: ""}.items():
        request = retry_request(text)
        assert (request.is_wanted, request.delay) == (True, None)
        assert cause in request.problem and len(request.explained("e" * 1000)) <= 1000


def test_a_run_can_refuse_or_time_a_retry_but_never_gain_one():
    never, later = retry_request("false"), retry_request("90s")
    statuses = ("succeeded", "failed", "timed_out", "lost", "stopped")
    for kind, status, attempt, retries in itertools.product(Kind, statuses, (1, 3, 4), (None, 0, 2)):
        ending = claim(kind, attempt=attempt), spec("" if kind is Kind.LOOP else "daily", retries=retries), status
        usual, refused, timed = (decide_transition(*ending, False, 1, *asked) for asked in ((), (never,), (later,)))
        assert timed == (usual._replace(delay=90_000) if usual.step is Step.RETRY else usual)
        if usual.step in (Step.RETRY, Step.RESUME):
            assert refused.step is {Kind.POSTED: Step.GIVE_UP, Kind.LOOP: Step.NEXT_ITERATION}.get(kind, Step.DONE)
        else:
            assert refused == usual
