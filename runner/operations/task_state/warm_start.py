"""How a Python task's next run will start on this host."""

import os
from contextlib import suppress

from runner.engine.command.resolver import Resolver
from runner.launcher.forkserver.diagnostics import warm_starts
from runner.model.errors import UserError
from runner.model.task import Task
from runner.operations.project import Project
from runner.store.state import LAUNCHERS_FOLDER


def summary(project: Project, task: Task) -> str | None:
    """None for a task in another language, or one that cannot start."""
    source = task.spec.source
    if not source.is_python and not source.command.startswith("@python "):
        return None
    with suppress(UserError):
        program = Resolver(project.settings).resolve(task.spec, install=False)
        for start in warm_starts([program], os.path.join(project.state.folder, LAUNCHERS_FOLDER)).values():
            return start.summary
        if not program.script:
            return "starts cold: a shell runs its command; use `script` or `call`"
    return None
