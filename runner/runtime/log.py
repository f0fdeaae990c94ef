"""The runner's own log, and what it shows of runs on a terminal."""

import json
import os
import re
import threading
import time
import traceback
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

from runner.engine.events import Observer
from runner.engine.registry import Difference, Registry
from runner.launcher.protocol import Output
from runner.model.errors import StoreUnavailable, UserError
from runner.model.run import FAILURES, Change, SkippedRun, Status
from runner.model.settings import Settings
from runner.model.task import Task
from runner.model.text import counted, outcome, printable
from runner.runtime.async_writer import AsyncWriter
from runner.schedule.durations import span

if TYPE_CHECKING:
    from loguru import Logger, Message, Record

_COLOURS = {"DEBUG": "2", "INFO": "0", "WARNING": "33", "ERROR": "31"}
_COLOUR_CODE = re.compile(r"(\x1b\[[0-9;]*m)")
_LONGEST_LINE = 65536
_SAME_FAILURE_AGAIN = 600  # Seconds until a failure that keeps recurring is worth another line.
_MANY_TASKS = 20
_DATABASE = "database"


def json_line(fields: dict[str, object], at: datetime | None = None) -> str:
    """Every line of the JSON log is made here, so that each has a time."""
    return json.dumps({"time": (at or datetime.now().astimezone()).isoformat(timespec="milliseconds"), **fields})


class Log(Observer):
    def __init__(self, settings: Settings, owns_stderr: bool = True) -> None:
        """Inside someone else's program, loguru's sinks are left as they are, and get our lines."""
        self._owns_stderr = owns_stderr
        self.failed_runs = 0
        self.on_alerts: Callable[[], None] = lambda: None
        self.on_growth: Callable[[int, int], None] = lambda runs, output: None
        self._writer, self._sinks = AsyncWriter(self._format_note), list[int]()
        self._on_terminal = os.isatty(1)
        self._coloured = {fd: os.isatty(fd) and not os.environ.get("NO_COLOR") for fd in (1, 2)}
        self._logger: Logger | None = None
        self._opening = threading.RLock()
        self._partial: dict[tuple[int, int], bytes] = {}
        self._failures: dict[int, tuple[float, str, int]] = {}
        self._faults: dict[str, str] = {}
        self._first_listing = True
        try:
            self.reopen(settings, strict=True)
        except UserError:
            self.close()
            raise

    def reopen(self, settings: Settings, strict: bool = False) -> None:
        self._settings = settings
        self._shows_runs = self._on_terminal or settings.passthrough
        with self._opening:
            self._remove_sinks()
            if settings.log_file:
                self._open(strict)

    def _open(self, strict: bool = False) -> "Logger":
        """Not before there is a line to write, so that importing loguru does not delay the first runs."""
        from loguru import logger

        settings, self._logger = self._settings, logger.bind(scriptrunner=id(self))
        options = {"level": settings.log_level.upper(), "diagnose": False, "backtrace": False, "filter": self._is_ours}
        if self._owns_stderr:
            logger.remove()
            self._sinks = [logger.add(self._to_stderr, format="{message}", **options)]  # type: ignore[call-overload]
        if settings.log_file:
            path = settings.log_file.replace("{", "{{").replace("}", "}}")
            try:
                self._sinks.append(
                    logger.add(  # type: ignore[call-overload]
                        path,
                        format=self._file_format,
                        rotation="50 MB",
                        retention=3,
                        watch=True,
                        opener=_private,
                        **options,
                    )
                )
            except OSError as error:
                message = f"{settings.log_file}: {error.strerror}; change the `log_file` setting"
                if strict:
                    raise UserError(message) from None
                self.fault("log", message)
        return self._logger

    def close(self) -> None:
        self._remove_sinks()
        self._writer.close()

    def _remove_sinks(self) -> None:
        while self._logger and self._sinks:
            self._logger.remove(self._sinks.pop())
        self._logger = None

    def _is_ours(self, record: "Record") -> bool:
        return record["extra"].get("scriptrunner") == id(self)

    def _line(self, record: "Record") -> str:
        if self._settings.log_format == "json":
            fields = {"level": record["level"].name.lower(), "message": record["message"]}
            return json_line(fields | record["extra"].get("fields", {}), record["time"])
        return f"{record['time']:YYYY-MM-DD HH:mm:ss} {record['level'].name.lower():7} {printable(record['message'])}"

    def _format_note(self, note: str) -> str:
        is_json = self._settings.log_format == "json"
        return json_line({"level": "warning", "message": note}) if is_json else f"[... {note} ...]"

    def _file_format(self, record: "Record") -> str:
        record["extra"]["line"] = self._line(record)
        return "{extra[line]}\n"

    def _to_stderr(self, message: "Message") -> None:
        line = self._line(message.record)
        if self._coloured[2] and self._settings.log_format == "text":
            line = f"\x1b[{_COLOURS[message.record['level'].name]}m{line}\x1b[0m"
        self._writer.write(2, line + "\n")

    def _log(self, level: str, message: str, **fields: object) -> None:
        with self._opening:
            (self._logger or self._open()).bind(fields=fields).log(level, "{}", message)

    def info(self, message: str) -> None:
        self._log("INFO", message)

    def warning(self, message: str) -> None:
        self._log("WARNING", message)

    def announce(self, text: str) -> None:
        """To stdout, and never into the log file."""
        is_json = self._settings.log_format == "json"
        self._writer.write(1, (json_line({"message": text}) if is_json else text) + "\n")

    def tasks_changed(self, registry: Registry, difference: Difference) -> None:
        old, new = self._settings, registry.settings
        if (old.log_file, old.log_level, old.log_format, old.passthrough) != (
            (new.log_file, new.log_level, new.log_format, new.passthrough)
        ):
            self.reopen(new)
        if old.web != new.web:
            self.warning("the `web` setting takes effect at the next start")
        self._settings = new
        renamed = [(old, new) for old, new in difference.changed if old.spec.name != new.spec.name]
        edited = [new for old, new in difference.edited if old.spec.name == new.spec.name]
        for verb, tasks in (("added", difference.added), ("changed", edited), ("removed", difference.removed)):
            if len(tasks) > _MANY_TASKS and new.log_level != "debug":
                self.info(f"{verb} {counted(len(tasks), 'task')}")
            else:
                for task in tasks:
                    self._log("INFO", f"{verb} {task.spec.name}", task=task.spec.name)
        for before, task in renamed:
            self._log("INFO", f"renamed {before.spec.name} to {task.spec.name}", task=task.spec.name)
        for task in edited + difference.removed:
            self._failures.pop(task.id, None)
        for problem in difference.problems:
            self._log("WARNING", str(problem), file=problem.file, line=problem.line)
        newly_held = [task for before, task in difference.changed if task.held and not before.held]
        for task in [task for task in registry.tasks.values() if task.held] if self._first_listing else newly_held:
            self._log("WARNING", f"{task.spec.name} is held: {task.held}", task=task.spec.name)
        self._first_listing = False
        self.on_alerts()

    def alerts_stored(self) -> None:
        self.on_alerts()

    def run_changed(self, change: Change) -> None:
        name, run, debugging = change.task.spec.name, change.claim.run, self._settings.log_level == "debug"
        if change.status is Status.RUNNING:
            if debugging:
                self._log("DEBUG", f"{name}: run {run} started", task=name, run=run)
            return
        self.on_growth(1, 0)
        failed = change.status in FAILURES
        self.failed_runs += failed
        if not (failed or debugging or self._shows_runs):
            return
        for stream in (1, 2):
            if rest := self._partial.pop((run, stream), b""):
                self._show(name, run, stream, [rest])
        text = f"{name}: run {run} {outcome(change.status, span(change.duration), change.reason)}"
        fields = {"task": name, "run": run, "status": change.status.value, "exit_code": change.exit_code}
        if failed and (unsaid := self._worth_a_warning(change)) is not None:
            more = f" ({counted(unsaid, 'more failure')} since the last warning)" if unsaid else ""
            self._log("WARNING", text + more + ("; it will be retried" if change.will_retry else ""), **fields)
        elif debugging:
            self._log("DEBUG", text, **fields)
        elif self._shows_runs and self._settings.log_format == "json":
            self._writer.write(1, json_line({"message": text, **fields}) + "\n")
        elif self._shows_runs:
            line = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(time.time()))} {'run':7} {printable(text)}"
            self._writer.write(1, f"\x1b[{31 if failed else 32}m{line}\x1b[0m\n" if self._coloured[1] else f"{line}\n")

    def _worth_a_warning(self, change: Change) -> int | None:
        """The number of failures that went unmentioned before this one, or None if this one does too."""
        now, task = time.monotonic(), change.task.id
        said_at, reason, unsaid = self._failures.get(task, (None, "", 0))
        is_repeat = change.reason == reason and change.streak > 1
        if said_at is not None and now - said_at < (_SAME_FAILURE_AGAIN if is_repeat else 1):
            self._failures[task] = said_at, reason, unsaid + 1
            return None
        self._failures[task] = now, change.reason, 0
        return unsaid

    def run_wrote(self, task: Task, output: Output) -> None:
        self.on_growth(0, len(output.data))
        if self._shows_runs:
            key = output.run, output.stream
            *lines, rest = (self._partial.pop(key, b"") + output.data).split(b"\n")
            if len(rest) > _LONGEST_LINE:
                lines.append(rest)
            elif rest:
                self._partial[key] = rest
            self._show(task.spec.name, output.run, output.stream, lines)

    def _show(self, name: str, run: int, stream: int, lines: list[bytes]) -> None:
        texts = [line.decode(errors="replace").removesuffix("\r") for line in lines]
        if self._settings.log_format == "json":
            fields = {"task": name, "run": run, "stream": "stdout" if stream == 1 else "stderr"}
            now = datetime.now().astimezone()
            self._writer.write(1, "".join(json_line({**fields, "output": text}, now) + "\n" for text in texts))
        else:
            prefix = f"\x1b[2m{printable(name)} |\x1b[0m" if self._coloured[1] else f"{printable(name)} |"
            self._writer.write(1, "".join(f"{prefix} {self._tamed(text)}\n" for text in texts))

    def _tamed(self, text: str) -> str:
        """Colours may stay; nothing that moves the cursor does."""
        if text.isprintable():
            return text
        parts = _COLOUR_CODE.split(text.expandtabs())
        if not self._coloured[1]:
            return printable("".join(parts[::2]))
        return "".join(part if index % 2 else printable(part) for index, part in enumerate(parts)) + "\x1b[0m"

    def time_skipped(self, task: Task, skipped: SkippedRun) -> None:
        if self._settings.log_level == "debug":
            self._log("DEBUG", f"{task.spec.name}: skipped: {skipped.reason}", task=task.spec.name)

    def fault(self, source: str, error: BaseException | str | None) -> None:
        """One line when it begins, and one when it ends."""
        if error is None:
            if (cause := self._faults.pop(source, None)) and cause not in self._faults.values():
                self.info(f"the {_DATABASE if cause == _DATABASE else source} works again")
            return
        if isinstance(error, str | UserError):
            message = str(error)
        elif isinstance(error, OSError):
            message = f"the {source} is short of something: {error.strerror or error}"
        else:
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = f"internal error in the {source}, at {place.filename}:{place.lineno}: {error!r}"
        # The wording of one outage varies from try to try, and several parts meet it.
        cause = _DATABASE if isinstance(error, StoreUnavailable) else message
        if cause not in self._faults.values():
            self._log("ERROR", f"{message} (trying again until it works)")
        self._faults[source] = cause


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
