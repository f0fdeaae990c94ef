"""The `scriptrunner` command. Each command imports what it needs when it is called, so that all start quickly."""

import io
import os
import sys

import click

from runner.cli import by_hand, check, control, history, jobs, run, setup, status, team
from runner.cli.display import warn
from runner.cli.options import add_project_options
from runner.model.errors import UserError, WrongUse
from runner.model.post import PostError

SECTIONS = {
    "Run": (run.watch, run.tick, by_hand.run, by_hand.rerun, by_hand.backfill),
    "Look": (status.list_, status.show, status.why, history.runs, history.logs, status.hosts, status.login),
    "Check": (check.check, check.next_, check.test_alert),
    "Steer": (control.pause, control.resume, control.stop, control.restart),
    "Queue": (jobs.post, jobs.jobs),
    "Team": (team.audit, team.token),
    "Set up": (setup.new, setup.service, setup.completion, setup.copy_state),
}


class _Sectioned(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{command.name:10}", command.get_short_help_str(66)) for command in commands])


@click.group(
    cls=_Sectioned,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="scriptrunner", message="%(package)s %(version)s")
def scriptrunner() -> None:
    """Run scripts unattended: on a schedule, in a loop or from a queue.

    \b
    Examples:
      scriptrunner new cleanup      write tasks/cleanup.py
      scriptrunner watch ./tasks    run it, and whatever else lands there
      scriptrunner why cleanup      why it did or did not run
    """


add_project_options(scriptrunner)


def main() -> None:
    if os.name == "nt":
        sys.exit("scriptrunner does not run on Windows; use it on Linux, in WSL, or on macOS")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A narrow locale must not turn a listing into a traceback.
    try:
        scriptrunner(prog_name="scriptrunner")
    except (UserError, PostError) as error:
        warn(f"scriptrunner: {error}")
        sys.exit(2 if isinstance(error, WrongUse) else 1)
    except OSError as error:
        warn(f"scriptrunner: {f'{error.filename}: ' if error.filename else ''}{error.strerror}")
        sys.exit(1)
