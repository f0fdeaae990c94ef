"""Reads scriptrunner.toml, and knows the line of each key."""

import os
import re
from datetime import date, time
from functools import cached_property
from typing import Any

from runner.config.files import NOT_UTF8, UnusableFile, read_text
from runner.config.permissions import path_distrust_reason

FILE_NAME = "scriptrunner.toml"
MAX_MEGABYTES = 4

Keys = tuple[str, ...]


class SettingsFile:
    """The file of one task folder. A missing file is an empty one."""

    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, FILE_NAME)
        self._text = ""
        self.data: dict[str, Any] = {}
        if os.path.lexists(self.path):
            if reason := path_distrust_reason(folder, self.path):
                raise UnusableFile(self.path, None, reason)
            self._text = read_text(self.path, MAX_MEGABYTES)
            self.data = self._parse()

    def layers(self, env: str) -> list[tuple[Keys, dict[str, Any]]]:
        """The top of the file, then the chosen overlay, each with the keys that lead to it."""
        overlay = self.data.get("env", {}).get(env)
        return [((), self.data)] + ([(("env", env), overlay)] if overlay else [])

    def line(self, keys: Keys) -> int | None:
        """The line of the key, or of the nearest table that contains it."""
        while keys and keys not in self._lines:
            keys = keys[:-1]
        return self._lines.get(keys)

    def error_at(self, keys: Keys, message: str) -> UnusableFile:
        return UnusableFile(self.path, self.line(keys), message)

    def _parse(self) -> dict[str, Any]:
        import tomllib

        too_deep = UnusableFile(self.path, None, "is nested too deeply; keep to 100 levels")
        if re.search(r"""(?:\.[ \t]*+[\w"'-]++[ \t]*+){100}""", self._text):
            raise too_deep  # tomllib needs quadratic memory for a dotted key.
        try:
            data = tomllib.loads(self._text)
        except RecursionError:
            raise too_deep from None
        except ValueError as error:
            raise self._syntax_error(str(error)) from None
        if "\ufffd" in self._text and (match := re.search("(?m)^[^#\n]*\ufffd", self._text)):
            raise UnusableFile(self.path, self._text.count("\n", 0, match.start()) + 1, NOT_UTF8)
        return data

    def _syntax_error(self, message: str) -> UnusableFile:
        lines = self._text.rstrip("\n").split("\n")
        match = re.search(r"at line (\d+)", message)
        line = min(int(match[1]), len(lines)) if match else len(lines)
        if re.search("[“”„‘’]", lines[line - 1]):
            fix = 'use straight quotes (") in place of the curly ones'
        elif "\xa0" in lines[line - 1]:
            fix = "replace the no-break space with a plain one"
        elif "Unclosed" in message:
            fix = "close the bracket that was opened here or above"
        elif "twice" in message or "overwrite" in message:
            fix = "give each key and table once"
        else:
            fix = 'write key = "text", with text and durations in quotes, and true or false in lower case'
        return UnusableFile(self.path, line, f"not valid TOML: {message.partition(' (at ')[0]}; {fix}")

    @cached_property
    def _lines(self) -> dict[Keys, int]:
        lines: dict[Keys, int] = {}
        table: Keys = ()
        start = re.compile(r"""\s*+(\[*+)((?:[\w. \t-]|"[^"]*+"|'[^']*+')++)[]=]""")
        part = re.compile(r"""([\w-]+)|"([^"]*)"|'([^']*)'""")
        for number, text in enumerate(self._text.split("\n"), 1):
            if match := start.match(text):
                keys = tuple("".join(groups) for groups in part.findall(match[2]))
                table, keys = (keys, keys) if match[1] else (table, table + keys)
                for length in range(1, len(keys) + 1):
                    lines.setdefault(keys[:length], number)
        return lines


def as_text(value: object) -> str:
    """One TOML value as it would be typed in a header, so that the same parsers serve both."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str | int | float | os.PathLike):
        return str(value)
    raise ValueError("it takes one value, not a list or a table")
