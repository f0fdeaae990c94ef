"""Decides what becomes of a job whose run has ended: it is done, retried, resumed or given up."""

from enum import Enum, auto
from typing import NamedTuple

from runner.model.job import POSTED_RETRIES, Kind
from runner.model.run import FAILURES, RESTARTED, Claim, Status
from runner.model.task import TaskSpec
from runner.schedule.durations import parse_duration

MAX_RETRY_DELAY_MS = 3_600_000


class Step(Enum):
    DONE = auto()
    GIVE_UP = auto()
    RETRY = auto()
    RESUME = auto()  # The same job goes on, with its cursor.
    NEXT_ITERATION = auto()  # The job is done, and its loop gets a new one.


class Transition(NamedTuple):
    step: Step
    delay: int = 0
    attempt: int = 1
    losses: int = 0


class RetryRequest(NamedTuple):
    """What a run's `retry=` report line asks for."""

    is_wanted: bool = True
    delay: int | None = None  # In place of the usual one.
    problem: str = ""  # Why the line is ignored.

    def explained(self, message: str) -> str:
        """The run's message, with the problem if there is one."""
        return f"{message[: 998 - len(self.problem)]}; {self.problem}" if self.problem else message


_DONE = Transition(Step.DONE)
_NO_REQUEST = RetryRequest()


def retry_request(value: str) -> RetryRequest:
    if not value or value.lower() in ("true", "yes"):
        return _NO_REQUEST
    if value.lower() in ("false", "no"):
        return RetryRequest(is_wanted=False)
    try:
        if value == "0":
            raise ValueError("'0' could mean never or at once: write false or 0s")
        return RetryRequest(delay=parse_duration(value))
    except ValueError as error:
        return RetryRequest(problem=f"its retry= line takes false or a duration, and was ignored: {error}"[:300])


def decide_transition(
    claim: Claim,
    spec: TaskSpec,
    status: str,
    continues: bool,
    consecutive_errors: int,
    request: RetryRequest = _NO_REQUEST,
) -> Transition:
    posted, losses = claim.kind == Kind.POSTED, claim.losses + (status == Status.LOST)
    if is_restart := claim.stop == RESTARTED:
        claim = claim._replace(stop=None)
    if status == Status.SUCCEEDED and continues and claim.kind != Kind.EVENT:
        if not claim.stop:
            return Transition(Step.RESUME)
        status = Status.STOPPED
    if posted:
        if status == Status.SUCCEEDED:
            return _DONE
        if claim.stop or not request.is_wanted:
            return Transition(Step.GIVE_UP)
        if status == Status.SKIPPED:
            return Transition(Step.RESUME, max(spec.retry_delay, 1000), claim.attempt, losses)
        if status == Status.STOPPED:  # By a restart, or a runner that went down. That costs no attempt.
            return Transition(Step.RESUME, 0, claim.attempt, losses)
        if status == Status.LOST:
            # Another job may have killed its launcher, so losses have an allowance of their own, and use up no retry.
            if losses > max(POSTED_RETRIES, spec.retries or 0):
                return Transition(Step.GIVE_UP)
            return Transition(Step.RETRY, request.delay or 0, claim.attempt + 1, losses)
    failed, failures = status in FAILURES, claim.attempt - (losses if posted else 0)
    if failed and request.is_wanted and not claim.stop and claim.has_retry_left(spec):
        delay = retry_delay(spec.retry_delay, failures) if request.delay is None else request.delay
        return Transition(Step.RETRY, delay, claim.attempt + 1, losses)
    if claim.kind == Kind.LOOP and spec.is_loop and claim.worker <= spec.workers:
        sleep = 0 if is_restart else spec.sleep_before + (spec.sleep_after_error if failed else spec.sleep_after)
        # However short its sleeps, a loop that gets nothing done slows down to one try a second.
        floor = min(1000, retry_delay(10, consecutive_errors)) if failed else 1000 * (status == Status.SKIPPED)
        return Transition(Step.NEXT_ITERATION, max(sleep, floor), losses=losses if status == Status.LOST else 0)
    return Transition(Step.GIVE_UP) if posted else _DONE


def retry_delay(first: int, failed_attempts: int) -> int:
    """It doubles up to an hour, unless the first is already longer."""
    return max(first, min(first << min(max(failed_attempts - 1, 0), 32), MAX_RETRY_DELAY_MS))
