"""The commands that start runs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from runner.cli.options import F, duration, flags, folder_argument, place_options, setting, task_argument
from runner.model.errors import UserError, WrongUse
from runner.model.text import counted, outcome, printable

if TYPE_CHECKING:
    from runner.operations.project import Project

_OPENING_ROWS = 50


def _runner_options(command: F) -> F:
    for option in (
        setting("--log-format", type=click.Choice(["text", "json"]), help="The form of the runner's own log."),
        setting("--log-file", metavar="FILE", help="Also write that log here."),
        setting("--log-level", metavar="LEVEL", help="debug, info, warning or error.  [default: info]"),
        setting("--passthrough", is_flag=True, help="Show runs and their output, also when not on a terminal."),
        setting("--max-parallel", metavar="N", type=int, help="The most runs at once.  [default: 256]"),
    ):
        command = option(command)
    return command


@contextmanager
def _fatal_error_logged(given: dict[str, object]) -> Iterator[None]:
    """In a JSON log, the error that ends the runner is a JSON line like the others."""
    from runner.config.settings import load_settings

    log_format = given.get("log_format") or os.environ.get("SCRIPTRUNNER_LOG_FORMAT")
    with suppress(UserError):
        log_format = load_settings(given).log_format
    try:
        yield
    except Exception as error:
        if log_format != "json":
            raise
        import traceback

        from runner.runtime.log import json_line

        fields: dict[str, object] = {"level": "error", "message": str(error)}
        if not isinstance(error, UserError | OSError):
            fields |= {"message": f"internal error: {error!r}", "traceback": traceback.format_exc()}
        click.echo(json_line(fields), err=True)
        sys.exit(2 if isinstance(error, WrongUse) else 1)


@click.command()
@folder_argument
@setting("--web", metavar="[HOST:]PORT", help="Serve the dashboard and the API; on loopback unless a host is given.")
@_runner_options
@place_options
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
        watch.watch(given, _opening)


def _opening(project: "Project") -> str:
    from runner.cli import tables
    from runner.operations import status
    from runner.store import tasks

    named = sorted((name, id) for id, name, title in tasks.names(project.state.db) if title is not None)
    if not named:
        return "No tasks yet. Drop in a script with @task in its header, or try `scriptrunner new hello`."
    found = tasks.anywhere(project.state.db, project.state.host, [id for _, id in named[:_OPENING_ROWS]])
    text = tables.of_tasks(
        status.views(project, sorted(found.values(), key=lambda task: task.spec.name)), project.state.now()
    )
    more = len(named) - _OPENING_ROWS
    return text + (f"\n... and {counted(more, 'more task')}; see `scriptrunner list`" if more > 0 else "")


@click.command()
@folder_argument
@click.option("--for", "length", metavar="DURATION", callback=duration, help="Go on starting runs for this long.")
@_runner_options
@place_options
def tick(folder: str | None, length: int | None) -> None:
    """Run what came due since the last tick, wait for it, and exit.

    Each loop gets a turn. It exits with 1 if a run failed, and is safe to call while an earlier tick is still running.

    \b
    Example, as a crontab line:
      * * * * * scriptrunner tick /srv/tasks --for 55s
    """
    from runner.runtime import tick

    with _fatal_error_logged(given := flags(folder)):
        sys.exit(1 if tick.tick(given, length, as_command=True) else 0)


@click.command()
@task_argument()
@click.option("--payload", metavar="JSON", help="Give it this payload, as a queued job would have.")
@place_options
def run(task: str, payload: str | None) -> None:
    """Run a task now, show its output, and exit with its code.

    The run is recorded like any other. It needs no runner, and goes through the runner when one is up.

    \b
    Example:
      scriptrunner run db/backup
    """
    from runner.model.run import Chunk, Status
    from runner.operations import enqueue, opening
    from runner.runtime import run_now

    opened = opening.open_or_create(flags())
    if not opened.is_watched:
        opening.take_in_folder(opened, even_another=True)
    found = enqueue.target(opening.refreshed(opened), task)
    for problem in () if found.broken else found.problems:
        click.echo(printable(f"scriptrunner: using its last good settings: {problem}"), err=True)

    streams = set()

    def show(chunk: Chunk) -> None:
        streams.add(chunk.stream)
        data = memoryview(chunk.data)
        with suppress(BrokenPipeError):
            while data:
                data = data[os.write(chunk.stream or 2, data) :]

    def explain_wait(awaited: str) -> None:
        click.echo(printable(f"scriptrunner: {found.spec.name} waits for {awaited}"), err=True)

    checked = None if payload is None else enqueue.checked_payload(payload)
    result = run_now.ManualRun(opened, found, checked).follow(show, explain_wait)
    if result.status == Status.SUCCEEDED:
        return
    # A script that fails in the usual way has said so itself.
    if result.status != Status.FAILED or not result.exit_code or 2 not in streams:
        click.echo(printable(f"scriptrunner: run {result.id} {outcome(result.status, '', result.reason)}"), err=True)
    sys.exit(result.exit_code or (128 + result.signal if result.signal else 1))
