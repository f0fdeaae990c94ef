"""Reads the value of an `@except` tag, and the file of exceptions that it may name."""

import os

from runner.config.files import UnusableFile, read_text
from runner.config.values import unquote
from runner.model.patterns import lazy_pattern
from runner.schedule import exceptions

MAX_EXCEPTIONS = 5000  # In one file.

_NEXT_EXCEPTION = lazy_pattern(r"(?i)[,;](?=\s*(?:\d{4}-|holidays:))")  # Other commas separate weekdays.
_PATH = lazy_pattern(r"^[~./$_]|^[A-Za-z][\w-]*/|\w\.[A-Za-z]\w*$")


def read_exceptions(text: str) -> tuple[str, ...]:
    """The normalised exceptions of one line. Raises ValueError."""
    return tuple(exceptions.parse(part).text for part in _NEXT_EXCEPTION.split(text))


def names_a_file(text: str, folder: str) -> bool:
    try:
        read_exceptions(text)
    except ValueError:
        return bool(_PATH.search(text)) or os.path.isfile(os.path.join(folder, text))
    return False


def read_exceptions_file(path: str) -> list[str]:
    """Raises UnusableFile."""
    found: list[str] = []
    for number, line in enumerate(read_text(path, 1).split("\n"), 1):
        try:
            if text := unquote(line.partition("#")[0].strip().rstrip(",;")):
                found += read_exceptions(text)
        except ValueError as error:
            raise UnusableFile(path, number, f"{error}; put # before a remark") from None
        if len(found) > MAX_EXCEPTIONS:
            raise UnusableFile(path, number, f"a file may hold {MAX_EXCEPTIONS:,} exceptions; remove the past ones")
    return found
