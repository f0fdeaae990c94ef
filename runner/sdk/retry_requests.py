"""`runner.Fail` and `runner.Retry`. One that is not caught becomes a `retry=` line in the run's report."""

from __future__ import annotations

import atexit
import sys

from runner.sdk.context import Context, append_report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import timedelta
    from typing import Any

_watches_exit = False
_reported: BaseException | None = None


class _RetryRequest(Exception):
    _value = "true"  # Of its `retry=` line.

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # An exit handler works however Python was started, as by a shell script, and whatever sys.excepthook is.
        global _watches_exit
        if not _watches_exit:
            _watches_exit = True
            atexit.register(_report_uncaught)
        return super().__new__(cls, *args)


class Fail(_RetryRequest):
    """Fails the job, with no further attempt."""

    __module__ = "runner"
    _value = "false"


class Retry(_RetryRequest):
    """Fails this attempt. The next, if one is left, follows `after` this long: seconds, a timedelta or text."""

    __module__ = "runner"

    def __init__(self, message: object = None, *, after: float | timedelta | str | None = None) -> None:
        from runner.schedule.durations import format_duration, parse_duration
        from runner.sdk.durations import duration_text

        if isinstance(message, (int, float)) or hasattr(message, "total_seconds"):
            raise TypeError(f"runner.Retry takes a message first; write runner.Retry(after={message!r})")
        if after is not None:
            try:
                self._value = format_duration(parse_duration(duration_text(after)))
            except ValueError as error:
                raise ValueError(f"runner.Retry: after: {error}") from None
        if message is None and after is not None:
            message = f"after {self._value}"
        super().__init__(*([] if message is None else [message]))


def report(error: BaseException | None, context: Context) -> None:
    """Write the line that the exception asks for, if any. In a group, such as a TaskGroup's, a Fail comes first."""
    global _reported
    if requests := _requests_in(error):
        _reported = error
        chosen = next((request for request in requests if isinstance(request, Fail)), requests[0])
        append_report(context, f"\nretry={chosen._value}")  # The script may have left a line unfinished.


def _requests_in(error: BaseException | None) -> list[_RetryRequest]:
    if isinstance(error, _RetryRequest):
        return [error]
    is_group = any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)  # Or its backport.
    return [request for member in error.exceptions for request in _requests_in(member)] if is_group else []  # type: ignore[union-attr]


def _report_uncaught() -> None:
    # A class task's process outlives its runs, so its last exception may be an earlier run's.
    if (error := getattr(sys, "last_value", None)) is not _reported:
        report(error, Context())
