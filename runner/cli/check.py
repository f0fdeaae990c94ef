"""The commands that check a folder, a schedule or the alert settings, and run no task."""

import sys
import time
from collections import defaultdict
from typing import TYPE_CHECKING

import click

from runner.cli.display import moment, print_json, say, table, tinted, warn
from runner.cli.options import Count, flags, folder_argument, json_option, read_project, task_argument
from runner.model.errors import NotFound, UserError, WrongUse
from runner.model.text import counted, iso, printable

if TYPE_CHECKING:
    from runner.model.task import Timing

MAX_NOTES = 5


@click.command()
@folder_argument
@json_option
def check(folder: str | None, as_json: bool) -> None:
    """Validate the folder, and run nothing.

    It lists the tasks, the problems, and why each other file is no task. It exits with 1 if there is a problem.

    \b
    Example:
      scriptrunner check ./tasks
    """
    from runner.operations import check, documents
    from runner.operations.task_state.status import trigger_in_words
    from runner.schedule.timeline import next_time

    report, now = check.check(flags(folder)), time.time_ns() // 1_000_000
    coming = {timing: next_time(timing, now) for timing in {entry.spec.timing for entry in report.entries}}
    if as_json:
        tasks = [
            documents.spec(entry.spec)
            | {"next_at": (at := coming[entry.spec.timing]) and iso(at), "held": entry.held or None}
            | {"cold": report.cold.get(entry.spec.name)}
            for entry in report.entries
        ]
        print_json(
            {
                "tasks": tasks,
                "problems": [documents.problem(problem) for problem in report.problems],
                "warnings": [documents.problem(warning) for warning in report.warnings],
                "ignored": [{"file": file.file, "reason": file.reason} for file in report.ignored],
            }
        )
    else:
        rows = [
            (spec.name, moment(coming[spec.timing]) if spec.enabled else "disabled", trigger_in_words(spec))
            for spec in (entry.spec for entry in report.entries)
        ]
        notes = [("ignored:", f"{file.file}: {file.reason}") for file in report.ignored]
        notes += [("note:", text) for text in _warm_start_notes(report.cold)]
        notes += [("held:", f"{entry.spec.name}: {entry.held}") for entry in report.entries if entry.held]
        notes += [("warning:", str(warning)) for warning in report.warnings]
        notes += [("problem:", str(problem)) for problem in report.problems]
        parts = [
            table(("TASK", "NEXT", "WHEN"), rows) if rows else "",
            "\n".join(f"{tinted(label)} {printable(text)}" for label, text in notes),
            f"{counted(len(rows), 'task')}, {counted(len(report.problems), 'problem')}",
        ]
        click.echo("\n\n".join(filter(None, parts)))
    sys.exit(1 if report.problems else 0)


def _warm_start_notes(reasons: dict[str, str]) -> list[str]:
    """One for each reason, and only a few, so that they bury no problem."""
    tasks = defaultdict(list)
    for name, reason in reasons.items():
        tasks[reason].append(name)
    notes = [
        f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}" for reason, names in tasks.items()
    ]
    rest = sum(map(len, list(tasks.values())[MAX_NOTES:]))
    return notes[:MAX_NOTES] + [f"{counted(rest, 'other task')} could start sooner; `show` says how"] * bool(rest)


@click.command("next")
@click.argument("expression", metavar="EXPR|TASK")
@click.option("--except", "exceptions", metavar="WHEN", multiple=True, help="Leave out these times, as @except does.")
@click.option("--timezone", metavar="ZONE", help="An IANA name.  [default: the setting, else the machine's]")
@click.option("--after", metavar="ISO", help="Start from this moment.  [default: now]")
@click.option("--count", "-n", metavar="N", type=Count(100_000), default=5, help="How many times.  [default: 5]")
@json_option
def next_(
    expression: str, exceptions: tuple[str, ...], timezone: str | None, after: str | None, count: int, as_json: bool
) -> None:
    """Print the coming times of a schedule, or of a task.

    \b
    Examples:
      scriptrunner next '30 2 * * 1-5' --timezone Europe/Zurich
      scriptrunner next 'weekly on monday at 09:00' --count 3
      scriptrunner next db/backup
    """
    from datetime import datetime

    from runner.catalog.exception_files import names_a_file, read_exceptions, read_exceptions_file
    from runner.schedule.timeline import in_words, next_time
    from runner.schedule.wallclock import parse_moment
    from runner.schedule.zones import named_zone, parse_zone

    try:
        timing = _timing_of(expression, named_zone(timezone).key if timezone else "")
        for text in exceptions:
            more = read_exceptions_file(text) if names_a_file(text, ".") else read_exceptions(text)
            timing = timing._replace(exceptions=(*timing.exceptions, *more))
        zone = parse_zone(timing.timezone)
        at: int | None = parse_moment(after, timing.timezone) if after else time.time_ns() // 1_000_000
    except ValueError as error:
        raise WrongUse(str(error)) from None
    times: list[str] = []
    while len(times) < count and at is not None and (at := next_time(timing, at)) is not None:
        times.append(iso(at, zone) if as_json or at % 1000 else datetime.fromtimestamp(at // 1000, zone).isoformat())
    if sys.stderr.isatty():
        click.echo(f"{in_words(timing)} ({zone.key})", err=True)
    if not times:
        raise UserError(f"there is no coming time: it runs {in_words(timing)}")
    if as_json:
        print_json(times)
    else:
        say(*times)


def _timing_of(text: str, zone: str) -> "Timing":
    """Of a schedule, or else of the task with that name. Raises ValueError, with what is wrong with the schedule."""

    from runner.config.files import UnusableFile
    from runner.config.settings import load_settings
    from runner.model.task import Timing
    from runner.operations.remembered_folder import with_task_folder
    from runner.schedule.expressions import parse
    from runner.schedule.machine_zone import machine_zone

    try:
        schedule = parse(text).text
    except ValueError as error:
        from runner.operations import lookup

        try:
            task = lookup.task(read_project(), text)
        except UnusableFile:
            raise
        except UserError as missing:
            may_be_task = isinstance(missing, NotFound) and " " not in text
            raise ValueError(f"{error}. As a task: {missing}" if may_be_task else error) from None
        if not (task.good and task.spec.timing.schedules):
            raise UserError(str(task.problems[0]) if task.problems else f"{task.spec.name} has no @schedule") from None
        return task.spec.timing._replace(timezone=zone or task.spec.timing.timezone)
    return Timing((schedule,), zone or load_settings(with_task_folder(flags())).timezone or machine_zone())


@click.command("test-alert")
@task_argument(required=False)
def test_alert(task: str | None) -> None:
    """Send a test alert, and say where it went.

    It goes to the `notify` setting's URLs. With a task, it goes where that task's alerts go, and to its @ping and
    MAILTO. The exit code is 1 if any of them failed.

    \b
    Examples:
      scriptrunner test-alert
      scriptrunner test-alert db/backup
    """
    from runner.notify.validation import send_tests
    from runner.operations import lookup

    project, failed = read_project(), False
    for went_well, line in send_tests(None if task is None else lookup.task(project, task).spec, project.settings):
        if went_well:
            say(line)
        else:
            warn(line)
            failed = True
    sys.exit(1 if failed else 0)
