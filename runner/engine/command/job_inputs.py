"""What a job's own inputs add to its run: variables and arguments."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from runner.config.inputs import MAX_VALUE_BYTES, checked_inputs
from runner.launcher.protocol import Program
from runner.model.errors import WrongUse
from runner.model.patterns import lazy_pattern
from runner.model.seen_file import FILE_KEY
from runner.model.task import TaskSpec

_QUOTED_OR_ESCAPED = lazy_pattern(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""", re.DOTALL)
# After any of these, a shell would run more words as a command, drop them, or take them for something else.
_TAKES_NO_WORDS = lazy_pattern(r"(?:[;&|<>)}\\\n]|(?:^|[;&\n]\s*)(?:fi|done|esac))[ \t]*\Z|(?:^|[\s;&|])#|<<")


def input_variables(spec: TaskSpec, payload: str | None) -> dict[str, str]:
    """Raises WrongUse if an input is missing or wrong."""
    found = checked_inputs(spec, payload)
    variables = {declared.variable: found[declared.name] for declared in spec.inputs}
    return variables | {"TASK_FILE": _file_of(payload)} if spec.on_file else variables


def _file_of(payload: str | None) -> str:
    """Empty if it names none. Anyone who can post may have written it, so it may be no text that a variable holds."""
    given = json.loads(payload or "null")
    path = given.get(FILE_KEY) if isinstance(given, dict) else None
    with suppress(UnicodeError):
        if isinstance(path, str) and "\0" not in path and len(os.fsencode(path)) <= MAX_VALUE_BYTES:
            return path
    return ""


def require_takes_arguments(spec: TaskSpec) -> None:
    if _TAKES_NO_WORDS.search(_QUOTED_OR_ESCAPED.sub("x", spec.source.command)):
        raise WrongUse(f"{spec.name}: arguments cannot follow the end of its command; put the command in a script")


def with_arguments(program: Program, spec: TaskSpec, args: Sequence[str]) -> Program:
    """Raises WrongUse if the task cannot take them."""
    if program.script:
        return program._replace(args=(*program.args, *args), has_job_arguments=True)
    require_takes_arguments(spec)
    return program._replace(args=(f"{program.args[0]} {shlex.join(args)}",), has_job_arguments=True)
