"""Finds the variables that the caller of `run` seems to mean for the script, and that the runner would not pass on."""

import re
from contextlib import suppress

from runner.catalog.environment.variables import runner_environment
from runner.model.patterns import lazy_pattern
from runner.model.task import TaskSpec
from runner.operations.exclusion import watch_lock
from runner.operations.project import Project

_MAX_SEARCHED_BYTES = 200_000
# Every shell and cron job has these, so they show no intent.
_USUAL = lazy_pattern(r"HOME|PATH|USER|LOGNAME|SHELL|SHLVL|TERM|TZ|LANG|LANGUAGE|MAIL|MAILTO|(?:LC|XDG|TASK)_\w+")


def not_passed_on(project: Project, spec: TaskSpec) -> list[str]:
    """This process's variables that the script or command names, and that the runner does not have with that value."""
    text = spec.source.command
    with suppress(OSError), open(spec.source.script, errors="replace") as file:
        text += file.read(_MAX_SEARCHED_BYTES)
    words = set(re.findall(r"\w+", text)) - {declared.variable for declared in spec.inputs}
    named = {
        name: value for name, value in runner_environment().items() if name in words and not _USUAL.fullmatch(name)
    }
    of_runner = _runners_variables(project) if named else {}
    return sorted(name for name, value in named.items() if of_runner.get(name) != value)


def _runners_variables(project: Project) -> dict[str, str]:
    import psutil

    with suppress(psutil.Error):
        if pid := watch_lock.published(project.state.folder).pid:
            return psutil.Process(pid).environ()
    return {}
