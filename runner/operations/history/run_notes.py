"""What a run's record says beside its status: why it was skipped or failed, or which missed time it made up for."""

from collections.abc import Callable

from runner.model.run import Run, Status

FormatTime = Callable[[int], str]


def note(run: Run, format_time: FormatTime) -> str:
    if run.missed_until is not None and run.missed != 1:
        return f"{run.reason} ({run.missed or 'over 1,000'} times, until {format_time(run.missed_until)})"
    is_stuck = run.is_stuck and run.status == Status.RUNNING
    missed = made_up_for(run, format_time)
    return "; ".join(filter(None, [run.reason, "stuck" if is_stuck else "", missed and f"catch-up: {missed}"]))


def made_up_for(run: Run, format_time: FormatTime) -> str:
    """Empty unless the run makes up for a missed time."""
    if not (run.catchup and run.started_at and run.scheduled_for):
        return ""
    made_up = f", and made up at {format_time(run.started_at)}" if run.attempt == 1 else ""
    return f"{format_time(run.scheduled_for)} was missed because the runner was down{made_up}"
