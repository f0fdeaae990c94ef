"""Decides what becomes of a job whose run has ended: it is done, retried, resumed or given up."""

from enum import Enum, auto
from typing import NamedTuple

from runner.model.job import Kind
from runner.model.run import FAILURES, Claim, Status
from runner.model.task import TaskSpec

POSTED_RETRIES = 3
MAX_RETRY_DELAY_MS = 3_600_000


class Step(Enum):
    DONE = auto()
    GIVE_UP = auto()
    RETRY = auto()
    RESUME = auto()  # The same job goes on, with its cursor.
    NEXT_ITERATION = auto()  # A loop starts again, without its cursor.


class Transition(NamedTuple):
    step: Step
    delay: int = 0
    attempt: int = 1


_DONE = Transition(Step.DONE)


def decide_transition(
    claim: Claim, spec: TaskSpec, status: str, continues: bool, consecutive_errors: int
) -> Transition:
    posted = claim.kind == Kind.POSTED
    if status == Status.SUCCEEDED and continues and claim.kind != Kind.EVENT:
        if not claim.stop:
            return Transition(Step.RESUME)
        status = Status.STOPPED
    if posted:
        if status == Status.SUCCEEDED:
            return _DONE
        if claim.stop:
            return Transition(Step.GIVE_UP)
        if status == Status.SKIPPED:
            return Transition(Step.RESUME, max(spec.retry_delay, 1000), claim.attempt)
        if status == Status.STOPPED or (status == Status.LOST and claim.started_at is None):
            return Transition(Step.RESUME, 0, claim.attempt)  # The runner went down, which costs no attempt.
        if status == Status.LOST and claim.attempt <= POSTED_RETRIES:
            return Transition(Step.RETRY, 0, claim.attempt + 1)
    failed = status in FAILURES
    if failed and not claim.stop and claim.attempt <= _retries(claim.kind, spec):
        return Transition(Step.RETRY, retry_delay(spec.retry_delay, claim.attempt), claim.attempt + 1)
    if claim.kind == Kind.LOOP and spec.is_loop and claim.worker <= spec.workers:
        sleep = spec.sleep_before + (spec.sleep_after_error if failed else spec.sleep_after)
        # However short its sleeps, a loop that gets nothing done slows down to one try a second.
        floor = min(1000, retry_delay(10, consecutive_errors)) if failed else 1000 * (status == Status.SKIPPED)
        return Transition(Step.NEXT_ITERATION, max(sleep, floor))
    return Transition(Step.GIVE_UP) if posted else _DONE


def _retries(kind: str, spec: TaskSpec) -> int:
    if kind in (Kind.MANUAL, Kind.EVENT):
        return 0
    if spec.retries is None:
        return POSTED_RETRIES if kind == Kind.POSTED else 0
    return spec.retries


def retry_delay(first: int, failed_attempts: int) -> int:
    """It doubles up to an hour, unless the first is already longer."""
    return max(first, min(first << min(max(failed_attempts - 1, 0), 32), MAX_RETRY_DELAY_MS))
