"""`--wait`, for the commands that can wait for jobs to finish."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from runner.cli.display import warn
from runner.cli.options import flags
from runner.model.errors import UserError, WrongUse
from runner.model.patterns import lazy_pattern

if TYPE_CHECKING:
    from runner.model.job_snapshot import JobSnapshot

FOREVER = "forever"
TIMED_OUT = 124  # The exit code, as that of timeout(1).
_LIKE_DURATION = lazy_pattern(r"[0-9.]+ ?(?:[a-z]{1,7}[0-9. ]*)*")


class MayWait(click.Command):
    """The duration after `--wait` is optional. Click would take any word for it, such as the task's name."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        def is_bare(index: int) -> bool:
            following = "".join(args[index + 1 : index + 2])
            is_job_number = following.isdecimal() and all(arg.startswith("-") for arg in args[:index])
            return is_job_number or not _LIKE_DURATION.fullmatch(following[:30])

        spelt_out = [f"--wait={FOREVER}" if arg == "--wait" and is_bare(i) else arg for i, arg in enumerate(args)]
        return super().parse_args(ctx, spelt_out)


def _seconds(_ctx: click.Context, _param: click.Parameter, text: str | None) -> float | None:
    if text is None or text == FOREVER:
        return float("inf") if text else None
    from runner.schedule.durations import parse_duration

    try:
        return parse_duration(text) / 1000
    except ValueError as error:
        raise WrongUse(f"--wait: {error}") from None


wait_option = click.option(
    "--wait",
    "wait_s",
    metavar="[DURATION]",
    callback=_seconds,
    help=f"Wait until the job has finished. Exit with 1 unless it succeeds, or with {TIMED_OUT} after DURATION.",
)


def awaited(ids: Sequence[int], wait_s: float) -> Iterator["JobSnapshot"]:
    """Each job, masked, once it has finished or the time for all of them is up."""
    from runner.model.job_snapshot import JobError
    from runner.sdk.job_client import look_up

    deadline = time.monotonic() + wait_s
    try:
        for id in ids:
            yield look_up(id, flags(), max(deadline - time.monotonic(), 0), is_masked=True)
    except JobError as error:
        raise UserError(str(error)) from None


def exit_as(found: Sequence["JobSnapshot"]) -> None:
    """Say which jobs did not succeed, and exit with the code for that."""
    others = [job for job in found if job.state != "succeeded"]
    for job in others[:20]:
        how = {"failed": "failed", "cancelled": "was cancelled", "skipped": "was skipped"}.get(job.state)
        cause = f": {job.error}" if job.error and job.state == "failed" else ""
        warn(f"scriptrunner: job {job.id} {how or f'is still {job.state}, and goes on'}{cause}")
    if others[20:]:
        warn(f"scriptrunner: {len(others) - 20:,} more jobs have not succeeded")
    if others:
        sys.exit(1 if any(job.is_finished for job in others) else TIMED_OUT)
