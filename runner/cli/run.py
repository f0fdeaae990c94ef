"""The commands that run a folder's tasks: `watch` and `tick`."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from runner.cli.options import combined, duration, flags, folder_argument, setting
from runner.model.errors import UserError, WrongUse
from runner.model.text import counted

if TYPE_CHECKING:
    from runner.model.task import Task
    from runner.operations.project import Project

_MAX_STARTUP_ROWS = 50


_runner_options = combined(
    setting("--max-parallel", metavar="N", type=int, help="The most runs at once.  [default: 256]"),
    setting("--passthrough", is_flag=True, help="Show runs and their output, also when not on a terminal."),
    setting("--log-level", metavar="LEVEL", help="For the log: debug, info, warning or error.  [default: info]"),
    setting("--log-file", metavar="FILE", help="Also write the runner's log to this file."),
    setting("--log-format", type=click.Choice(["text", "json"]), help="The form of the runner's own log."),
)


@contextmanager
def _fatal_error_logged(given: dict[str, object]) -> Iterator[None]:
    """In a JSON log, the error that ends the runner is a JSON line like the others."""
    try:
        yield
    except Exception as error:
        import traceback

        from runner.config.settings import load_settings
        from runner.runtime.log import json_line

        log_format = given.get("log_format") or os.environ.get("SCRIPTRUNNER_LOG_FORMAT")
        with suppress(UserError):
            log_format = load_settings(given).log_format
        if log_format != "json":
            raise
        fields: dict[str, object] = {"level": "error", "message": str(error)}
        if not isinstance(error, UserError | OSError):
            fields |= {"message": f"internal error: {error!r}", "traceback": traceback.format_exc()}
        click.echo(json_line(fields), err=True)
        sys.exit(2 if isinstance(error, WrongUse) else 1)


@click.command()
@folder_argument
@setting("--web", metavar="[HOST:]PORT", help="Serve the dashboard and the API; on loopback unless a host is given.")
@_runner_options
def watch(folder: str | None) -> None:
    """Run the folder's tasks until stopped.

    Scripts that are added, edited or removed take effect at once.

    \b
    Examples:
      scriptrunner watch ./tasks
      scriptrunner watch ./tasks --web 8080
    """
    from runner.runtime import watch

    with _fatal_error_logged(given := flags(folder)):
        watch.watch(given, _startup_table)


def _startup_table(project: "Project", tasks: Collection["Task"]) -> str:
    from runner.cli import tables
    from runner.operations.task_state import status

    if not tasks:
        return "No tasks yet. Drop in a script with @task in its header, or try `scriptrunner new hello`."
    views = status.views(project, sorted(tasks, key=lambda task: task.spec.name)[:_MAX_STARTUP_ROWS])
    text = tables.of_tasks(views, project.state.now())
    more = len(tasks) - _MAX_STARTUP_ROWS
    return text + (f"\n... and {counted(more, 'more task')}; see `scriptrunner list`" if more > 0 else "")


@click.command()
@folder_argument
@click.option("--for", "length", metavar="DURATION", callback=duration, help="Go on starting runs for this long.")
@_runner_options
def tick(folder: str | None, length: int | None) -> None:
    """Run what came due since the last tick, wait for it, and exit.

    Each loop runs once. It exits with 1 if a run failed, and is safe to call while an earlier tick is still running.

    \b
    Example, as a crontab line:
      * * * * * scriptrunner tick /srv/tasks --for 55s
    """
    from runner.runtime import tick

    with _fatal_error_logged(given := flags(folder)):
        sys.exit(1 if tick.tick(given, length, as_command=True) else 0)
