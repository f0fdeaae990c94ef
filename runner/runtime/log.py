"""The runner's own log: to stderr and `log_file`, as text or JSON."""

import json
import os
import threading
from datetime import datetime
from typing import TYPE_CHECKING, Any

from runner.model.errors import StoreUnavailable, UserError
from runner.model.settings import Settings
from runner.model.text import printable
from runner.runtime.async_writer import AsyncWriter

if TYPE_CHECKING:
    from loguru import Logger, Record

_COLOURS = {"DEBUG": "2", "INFO": "0", "WARNING": "33", "ERROR": "31"}
_LEVELS = list(_COLOURS)
_SETTINGS = ("log_file", "log_level", "log_format", "passthrough")
_DATABASE = "database"


def json_line(fields: dict[str, object], at: datetime | None = None) -> str:
    """Every line of the JSON log is made here, so that each has a time."""
    return json.dumps({"time": (at or datetime.now().astimezone()).isoformat(timespec="milliseconds"), **fields})


class Log:
    def __init__(self, settings: Settings, owns_stderr: bool = True) -> None:
        """Inside someone else's program, loguru's sinks are left as they are, and get our lines."""
        self._settings, self._owns_stderr = settings, owns_stderr
        self._writer, self._sinks = AsyncWriter(self._format_note), list[int]()
        self.colours_stdout, self._colours_stderr = (os.isatty(fd) and not os.environ.get("NO_COLOR") for fd in (1, 2))
        self._logger: Logger | None = None
        self._lock = threading.RLock()
        self._faults: dict[str, str] = {}  # The cause of each fault that goes on, by its source.
        try:
            self.reopen(settings, strict=True)
        except UserError:
            self.close()
            raise

    def update_settings(self, new: Settings) -> None:
        old, self._settings = self._settings, new
        if any(getattr(old, name) != getattr(new, name) for name in _SETTINGS):
            self.reopen(new)
        if old.web != new.web:
            self.warning("the `web` setting takes effect at the next start")

    def reopen(self, settings: Settings, strict: bool = False) -> None:
        """With `strict`, a log file that cannot be opened is an error, and not just a line on stderr."""
        self._settings = settings
        self.shows_runs = os.isatty(1) or settings.passthrough
        self.is_json, self.is_debugging = settings.log_format == "json", settings.log_level == "debug"
        with self._lock:
            self._remove_sinks()
            if settings.log_file:
                self._open(strict)

    def close(self) -> None:
        self._remove_sinks()
        self._writer.close()

    def debug(self, message: str, **fields: object) -> None:
        self._log("DEBUG", message, fields)

    def info(self, message: str, **fields: object) -> None:
        self._log("INFO", message, fields)

    def warning(self, message: str, **fields: object) -> None:
        self._log("WARNING", message, fields)

    def fault(self, source: str, error: BaseException | str | None) -> None:
        """One line when it begins, and one when it ends, which an `error` of None stands for."""
        if error is None:
            if (cause := self._faults.pop(source, None)) and cause not in self._faults.values():
                self.info(f"the {_DATABASE if cause == _DATABASE else source} works again")
            return
        if isinstance(error, str | UserError):
            message = str(error)
        elif isinstance(error, OSError):
            message = f"the {source} is short of something: {error.strerror or error}"
        else:
            import traceback

            place = traceback.extract_tb(error.__traceback__)[-1]
            message = f"internal error in the {source}, at {place.filename}:{place.lineno}: {error!r}"
        # The wording of one outage varies from try to try, and several parts report it.
        cause = _DATABASE if isinstance(error, StoreUnavailable) else message
        if cause not in self._faults.values():
            self._log("ERROR", f"{message} (trying again until it works)", {})
        self._faults[source] = cause

    def announce(self, text: str) -> None:
        """To stdout, and never into the log file."""
        self.to_stdout((json_line({"message": text}) if self.is_json else text) + "\n")

    def to_stdout(self, text: str) -> None:
        self._writer.write(1, text)

    def _log(self, level: str, message: str, fields: dict[str, object]) -> None:
        with self._lock:
            if self._owns_stderr and _LEVELS.index(level) >= _LEVELS.index(self._settings.log_level.upper()):
                self._to_stderr(level, self._line(datetime.now().astimezone(), level, message, fields))
            if self._settings.log_file or not self._owns_stderr:
                (self._logger or self._open()).bind(fields=fields).log(level, "{}", message)

    def _open(self, strict: bool = False) -> "Logger":
        """Stderr alone does without loguru, whose import takes 35 ms and a fifth of the runner's memory."""
        from loguru import logger

        settings, self._logger = self._settings, logger.bind(scriptrunner=id(self))
        options: dict[str, Any] = {"level": settings.log_level.upper(), "diagnose": False, "backtrace": False}
        options["filter"] = lambda record: record["extra"].get("scriptrunner") == id(self)
        if self._owns_stderr:
            logger.remove()
        if settings.log_file:
            path = settings.log_file.replace("{", "{{").replace("}", "}}")
            options |= {"rotation": "50 MB", "retention": 3, "watch": True, "opener": _open_private}
            try:
                self._sinks.append(logger.add(path, format=self._file_format, **options))
            except OSError as error:
                message = f"{settings.log_file}: {error.strerror}; change the `log_file` setting"
                if strict:
                    raise UserError(message) from None
                self.fault("log", message)
        return self._logger

    def _remove_sinks(self) -> None:
        while self._logger and self._sinks:
            self._logger.remove(self._sinks.pop())
        self._logger = None

    def _line(self, at: datetime, level: str, message: str, fields: dict[str, object]) -> str:
        if self.is_json:
            return json_line({"level": level.lower(), "message": message, **fields}, at)
        return f"{at.strftime('%Y-%m-%d %H:%M:%S')} {level.lower():7} {printable(message)}"

    def _format_note(self, note: str) -> str:
        return json_line({"level": "warning", "message": note}) if self.is_json else f"[... {note} ...]"

    def _file_format(self, record: "Record") -> str:
        extra = record["extra"]
        extra["line"] = self._line(record["time"], record["level"].name, record["message"], extra.get("fields", {}))
        return "{extra[line]}\n"

    def _to_stderr(self, level: str, line: str) -> None:
        if self._colours_stderr and not self.is_json:
            line = f"\x1b[{_COLOURS[level]}m{line}\x1b[0m"
        self._writer.write(2, line + "\n")


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
