"""`list --watch`: the table of tasks, redrawn on a screen of its own."""

import time
from contextlib import suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from runner.cli import tables
from runner.model.errors import WrongUse
from runner.model.text import counted
from runner.operations import lookup, status
from runner.operations.opening import refreshed
from runner.operations.project import Project

_REFRESH_INTERVAL_S = 0.5


def show(project: Project, group: str | None) -> None:
    if (console := Console()).is_dumb_terminal:
        raise WrongUse("--watch cannot redraw a dumb terminal; set TERM, or leave the option out")
    with suppress(KeyboardInterrupt), Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            views = status.views(refreshed(project), lookup.in_group(project, group))
            # If not all tasks fit, those that are running or failing are the ones shown.
            views.sort(key=lambda view: not (view.running or view.stats.streak))
            shown = sorted(views[: console.height - 3], key=lambda view: view.task.spec.name)
            footer = f"{len(shown)} of {counted(len(views), 'task')}; Ctrl-C leaves"
            text = f"{tables.of_tasks(shown, project.state.now())}\n\n{footer}"
            live.update(Text.from_ansi(text, no_wrap=True, overflow="crop"), refresh=True)
            time.sleep(_REFRESH_INTERVAL_S)
