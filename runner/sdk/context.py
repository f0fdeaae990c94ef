"""What a run knows about itself, and how it reports back."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from datetime import datetime
    from typing import Any

MAX_CURSOR_BYTES = 4000  # In its stored form.
_JSON_MARK = "json:"
_NEVER_TOO_LARGE = 400  # JSON of this length cannot be nested too deeply either.
_UNREAD = object()
_encode_result: Callable[[object], str] | None = None  # Made on first use, and kept: making it costs more than a call.


def _variable(name: str, parse: Callable[[str], object] = str, default: object = None) -> Any:
    """A read-only attribute that parses one variable. An empty variable counts as unset."""

    def read(context: Context) -> object:
        text = context._variables.get(name)
        return parse(text) if text else default

    return property(read)


def _from_iso(text: str) -> datetime:
    from datetime import datetime

    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _from_json(text: str) -> Any:
    import json

    return json.loads(text)


def _to_date(text: str) -> object:
    return _from_iso(text).date()


_INPUT_TYPES: dict[str, Callable[[str], object]] = {
    "int": int,
    "number": float,
    "bool": "true".__eq__,
    "date": _to_date,
}


class Context:
    """A run's TASK_* variables, each read when it is asked for. `Context()` is that of the current process."""

    __slots__ = ("_json", "_payload", "_variables")

    id: str = _variable("TASK_ID", default="")  # Names the worker, and is the same for all its runs.
    name: str = _variable("TASK_NAME", default="")
    run_id: int | None = _variable("TASK_RUN_ID", int)
    job_id: int | None = _variable("TASK_JOB_ID", int)
    pipeline_id: int | None = _variable("TASK_PIPELINE_ID", int)
    attempt: int = _variable("TASK_ATTEMPT", int, 1)  # Counts from 1.
    last_attempt: bool = _variable("TASK_LAST_ATTEMPT", "true".__eq__, True)  # No retry will follow a failure.
    scheduled_for: datetime | None = _variable("TASK_SCHEDULED_FOR", _from_iso)
    file: str | None = _variable("TASK_FILE")  # The file that has arrived, for a task with @onFile.
    time_slice: int | None = _variable("TASK_TIME_SLICE", int)  # Milliseconds that a cursor task works at a time.
    report: str | None = _variable("TASK_REPORT")  # The file that progress and cursors are appended to.

    # The worker's successes, its failures, and its failures since the last success.
    iterations: int = _variable("TASK_ITERATIONS", int, 0)
    errors: int = _variable("TASK_ERRORS", int, 0)
    consecutive_errors: int = _variable("TASK_CONSECUTIVE_ERRORS", int, 0)

    # When the last success started, and how many milliseconds it took.
    last_execution_date: datetime | None = _variable("TASK_LAST_EXECUTION_DATE", _from_iso)
    last_execution_time: int | None = _variable("TASK_LAST_EXECUTION_TIME", int)

    # The last failure, which a later success does not clear: as one line, and as a dict with its message, exit_code,
    # signal, at, run_id and stderr_tail.
    last_error: str | None = _variable("TASK_LAST_ERROR")
    last_error_json: dict[str, Any] | None = _variable("TASK_LAST_ERROR_JSON", _from_json)

    def __init__(self, variables: Mapping[str, str] | None = None, payload: str | None = None) -> None:
        self._variables = os.environ if variables is None else variables
        self._json = payload
        self._payload: Any = _UNREAD

    def __repr__(self) -> str:
        return f"<Context of {self.name or 'no task'}, run {self.run_id}, attempt {self.attempt}>"

    @property
    def payload_file(self) -> str | None:
        os.environ.get("TASK_PAYLOAD_FILE")  # In a class task, reading it writes the file. See payload_file.py.
        return self._variables.get("TASK_PAYLOAD_FILE") or None

    @property
    def payload(self) -> Any:
        """The posted job's decoded JSON, or None."""
        if self._payload is _UNREAD:
            if self._json is None and self.payload_file:
                with open(self.payload_file, encoding="utf-8") as file:
                    self._json = file.read()
            self._payload = _from_json(self._json) if self._json else None
        return self._payload

    @property
    def inputs(self) -> dict[str, Any]:
        """Each declared input, as its type. In a script that was started by hand, each INPUT_* variable, as text."""
        variables = self._variables
        if "TASK_INPUTS" not in variables:
            return {name[6:].lower(): text for name, text in variables.items() if name.startswith("INPUT_")}
        found = {}
        for declaration in variables["TASK_INPUTS"].split():
            name, _, kind = declaration.partition(":")
            text, parse = variables[f"INPUT_{name.upper().replace('-', '_')}"], _INPUT_TYPES.get(kind)
            found[name] = (parse(text) if text else None) if parse else text
        return found

    @property
    def cursor(self) -> Any:
        """The cursor that the job had saved when this run started, or None."""
        return read_cursor(self._variables.get("TASK_CURSOR", ""))

    def progress(self, percent: float) -> None:
        """Show how far the run has got, from 0 to 100. A value past either end counts as that end."""
        number = float(percent)
        if number != number:
            raise ValueError("progress is NaN; pass a number from 0 to 100")
        append_report(self, f"progress={min(max(number, 0), 100):.2f}".rstrip("0").rstrip("."))


class Event:
    """What a listener receives. If the run has ended, the counters in `context` include it."""

    __slots__ = ("context", "error", "task", "title")

    def __init__(self, task: str, context: Context, error: str | None = None, title: str = "") -> None:
        self.task = task
        self.context = context
        self.error = error
        self.title = title or task

    def __repr__(self) -> str:
        return f"Event(task={self.task!r}, context={self.context!r}, error={self.error!r})"


def append_report(context: Context, line: str) -> None:
    """Does nothing outside a run, where there is no report file."""
    if context.report:
        with open(context.report, "ab", buffering=0) as file:
            data = f"{line}\n".encode()
            while data:  # A full disk first shows as a short write.
                data = data[file.write(data) :]


def result_json(returned: object) -> str | None:
    """What a task's function returned, as one line of JSON. None if it returned nothing that a result can be."""
    global _encode_result
    if _encode_result is None:
        import json

        _encode_result = json.JSONEncoder(allow_nan=False).encode
    try:
        text = _encode_result(returned)
    except Exception:
        return None
    if len(text) > _NEVER_TOO_LARGE and (fault := _past_limit(text)):
        # The work is done, and the function may have been written with no thought of a result.
        print(f"scriptrunner: the return value {fault}, so it is not kept as the result", file=sys.stderr)
        return None
    return None if returned is None else text


def _past_limit(text: str) -> str:
    from runner.model.json_text import MAX_JSON_BYTES, MAX_JSON_DEPTH, InvalidJson, checked_json

    if len(text) > MAX_JSON_BYTES:
        return "is larger than 1 MB"
    try:
        if text.count("[") + text.count("{") > MAX_JSON_DEPTH:
            checked_json(text)
    except InvalidJson as error:
        return error.cause
    return ""


def write_cursor(cursor: object) -> str:
    """The cursor as one line. Plain text stays as it is; all else is marked JSON, so that it keeps its type."""
    if isinstance(cursor, str) and cursor.isprintable() and cursor == cursor.strip() != "":
        text = _marked(cursor) if cursor.startswith(_JSON_MARK) else cursor
    else:
        text = _marked(cursor)
    if len(text.encode()) > MAX_CURSOR_BYTES:
        raise ValueError(f"the cursor is over {MAX_CURSOR_BYTES:,} bytes; return a position, such as the last id")
    return text


def read_cursor(text: str) -> Any:
    return _from_json(text[len(_JSON_MARK) :]) if text.startswith(_JSON_MARK) else text or None


def _marked(cursor: object) -> str:
    import json

    try:
        return _JSON_MARK + json.dumps(cursor, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the cursor cannot be saved ({error}); return text, a number, a list or a dict") from None
