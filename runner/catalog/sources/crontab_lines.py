"""Splits a crontab into variables, comments and jobs, as Debian's cron does, with cronie's options."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from runner.model.patterns import lazy_pattern

_VARIABLE = lazy_pattern(r"""(?:"([^"=]++)"|'([^'=]++)'|([^\s="'*@][^\s=]*+))\s*+=\s*+(.*)""")
# In cronie, a leading `-` only keeps the line out of the system's log.
_JOB = lazy_pattern(r"-?(@\S++|[\d*]\S*+(?:\s++\S++){4})\s++(.+)")
_OPTIONS = lazy_pattern(r"(?:-[nq](?:\s++|$))*+")


class Comment(NamedTuple):
    text: str


class Variable(NamedTuple):
    name: str
    value: str


class Job(NamedTuple):
    times: str
    user: str  # Empty in the user format.
    text: str  # The command as it is written, with its `%`.
    mails_only_failures: bool  # cronie's `-n`. BSD's `-q`, like the leading `-`, means nothing here.


def split_lines(text: str, *, system: bool) -> Iterator[tuple[int, Comment | Variable | Job | str]]:
    """Each line with its number. A blank or invalid line is given as plain text."""
    for number, whole in enumerate(text.split("\n"), 1):
        line = whole.strip()
        if line.startswith("#"):
            yield number, Comment(line.lstrip("#"))
        elif match := _VARIABLE.fullmatch(line):
            value = match[4]
            quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
            yield number, Variable(match[1] or match[2] or match[3], value[1:-1] if quoted else value)
        elif match := _JOB.fullmatch(line):
            user, command = [*match[2].split(None, 1), ""][:2] if system else ("", match[2])
            options = found[0] if (found := _OPTIONS.match(command)) else ""
            yield number, Job(" ".join(match[1].split()), user, command.removeprefix(options), "n" in options)
        else:
            yield number, line


def split_input(text: str) -> tuple[str, str]:
    """A job's command and its stdin, which starts at the first `%` that has no backslash."""
    match = re.match(r"(?:[^\\%]++|\\.?)*+", text)
    end = match.end() if match else 0
    command = re.sub(r"\\([%\\])", r"\1", text[:end])
    stdin = re.sub(r"\\.|%", lambda found: {"%": "\n", "\\%": "%"}.get(found[0], found[0]), text[end + 1 :])
    return command, stdin + "\n" if stdin and not stdin.endswith("\n") else stdin
