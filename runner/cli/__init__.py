"""The `scriptrunner` command. Each command imports what it needs when it is called, so that all start quickly."""

import atexit
import gc
import io
import os
import sys
from collections import UserDict
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

import click

from runner.cli.options import add_project_options
from runner.model.errors import UserError, WrongUse
from runner.model.post import PostError

# A command keeps most of the objects that it makes, so collecting garbage after each 700 would mostly waste time.
_GC_THRESHOLD = 50_000

# By section of the help, each command with the module and the function that define it.
SECTIONS = {
    "Run": ("run.watch", "run.tick", "by_hand.run", "by_hand.rerun", "by_hand.backfill"),
    "Inspect": (
        "status.list_",
        "status.show",
        "status.why",
        "history.runs",
        "history.logs",
        "status.hosts",
        "status.login",
    ),
    "Check": ("check.check", "check.next_", "check.test_alert"),
    "Control": ("control.pause", "control.resume", "control.stop", "control.restart"),
    "Queue": ("jobs.post", "jobs.jobs"),
    "Team": ("team.audit", "team.token"),
    "Set up": ("setup.new", "setup.service", "setup.completion", "setup.copy_state"),
}


def _name(place: str) -> str:
    """`check.test_alert` defines the command `test-alert`."""
    return place.partition(".")[2].rstrip("_").replace("_", "-")


@cache
def _load(place: str) -> click.Command:
    module, _, function = place.partition(".")
    command: click.Command = getattr(import_module(f"runner.cli.{module}"), function)
    if command.name != "completion":
        add_project_options(command)
    return command


class _Commands(UserDict[str, Any]):
    """Holds each command's place, and imports its module only when click asks for the command."""

    def __getitem__(self, name: str) -> click.Command:
        return _load(self.data[name])


class _Sectioned(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, places in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{_name(place):10}", _load(place).get_short_help_str(66)) for place in places])


@click.group(
    cls=_Sectioned,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="scriptrunner", message="%(package)s %(version)s")
def scriptrunner() -> None:
    """Run scripts unattended: on a schedule, in a loop or from a queue.

    \b
    Examples:
      scriptrunner new cleanup      write tasks/cleanup.py
      scriptrunner watch ./tasks    run it, and any other task in that folder
      scriptrunner why cleanup      why it did or did not run
    """


add_project_options(scriptrunner)
scriptrunner.commands = _Commands({_name(place): place for places in SECTIONS.values() for place in places})


def main() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(_skip_last_collections)
    if os.name == "nt":
        sys.exit("scriptrunner does not run on Windows; use it on Linux, in WSL, or on macOS")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A narrow locale must not turn a listing into a traceback.
    try:
        scriptrunner(prog_name="scriptrunner")
    except (UserError, PostError) as error:
        _fail(str(error), 2 if isinstance(error, WrongUse) else 1)
    except OSError as error:
        _fail(f"{f'{error.filename}: ' if error.filename else ''}{error.strerror}", 1)


def _skip_last_collections() -> None:
    """As it exits, Python searches all modules for garbage, which takes 30 ms with PostgreSQL's driver loaded.

    A SQLite connection is closed by that search, and only then is its log moved into the database's file.
    """
    if "sqlite3" not in sys.modules:
        gc.freeze()


def _fail(message: str, code: int) -> NoReturn:
    from runner.cli.display import warn

    warn(f"scriptrunner: {message}")
    sys.exit(code)
