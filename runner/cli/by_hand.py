"""The commands that start a task now and wait for it: `run`, `rerun` and `backfill`."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from runner.cli.display import say, warn
from runner.cli.options import flags, inputs_argument, task_argument
from runner.model.text import counted, iso, outcome

if TYPE_CHECKING:
    from runner.model.run import Chunk, Run
    from runner.model.task import Task
    from runner.operations.actions.manual_jobs import Request
    from runner.operations.project import Project


class _WithScriptArguments(click.Command):
    """What follows `--` after the task's name is the script's, and reaches the command as `args`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # `run -- TASK` only ends the options, so a `--` counts once the task has been named.
        for at in (index for index, arg in enumerate(args) if arg == "--"):
            with suppress(click.UsageError):
                if isinstance(self.make_parser(ctx).parse_args(args[:at])[0].get("task"), str):
                    break
        else:
            at = len(args)
        rest = super().parse_args(ctx, args[:at])
        ctx.params["args"] = args[at + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGS...]"]


class _Output:
    """Passes a run's output on to ours."""

    has_errors = False

    def show(self, chunk: "Chunk") -> None:
        self.has_errors |= chunk.stream == 2
        data = memoryview(chunk.data)
        with suppress(BrokenPipeError):
            while data:
                data = data[os.write(chunk.stream or 2, data) :]


_payload_option = click.option("--payload", metavar="JSON", help="Give it this payload, as a queued job would have.")


@click.command(cls=_WithScriptArguments)
@task_argument()
@inputs_argument
@_payload_option
@click.option("--as-of", metavar="TIME", help="Set TASK_SCHEDULED_FOR: a date or a time, in the task's zone.")
@click.option("--here", is_flag=True, help="Run it with this shell's variables and input, even if a runner is up.")
def run(task: str, inputs: dict[str, str], payload: str | None, as_of: str | None, here: bool, args: list[str]) -> None:
    """Run a task now, show its output, and exit with its code.

    The run is recorded like any other. It needs no runner, and goes through the runner when one is up.

    \b
    Examples:
      scriptrunner run db/backup
      scriptrunner run purge customer=42 mode=real
      scriptrunner run report --as-of 2030-03-01 -- --verbose
    """
    from runner.operations.actions import manual_jobs
    from runner.runtime.run_now import Follower

    project, output = _current_project(), _Output()
    found = _target(project, task)
    request = _request(found, payload, inputs, args)
    if as_of is not None:
        request = request._replace(scheduled_for=manual_jobs.moment(found.spec, "--as-of", as_of, project.state.now()))
    follower = Follower(project, output.show, _note, here)
    job = manual_jobs.run(project, found, request, here)
    if project.is_watched and not here:
        _note_variables(project, found)
    _exit_as(project, follower.follow_one(found, job), output)


@click.command()
@click.argument("number", metavar="RUN", type=int)
def rerun(number: int) -> None:
    """Repeat a run, with its inputs and its scheduled time.

    It shows the output and exits as `run` does. The script is the one that is there now.

    \b
    Example:
      scriptrunner rerun 812
    """
    from runner.model.job import JobState
    from runner.operations import lookup
    from runner.operations.actions import manual_jobs
    from runner.operations.team import caller
    from runner.runtime.run_now import Follower
    from runner.store.queue import jobs

    project, output = _current_project(), _Output()
    original, follower = lookup.run(project, number), Follower(project, output.show, _note)
    task, job = manual_jobs.rerun(project, original, caller.user())
    _note_problems(task)
    last = follower.follow_one(task, job)
    if (posted := jobs.get(project.state.db, original.job or 0)) and posted.queue and posted.state != JobState.RUNNING:
        _note(f"job {posted.id} is still on the queue, {posted.state}; `jobs cancel {posted.id}` takes it off")
    _exit_as(project, last, output)


@click.command(cls=_WithScriptArguments)
@task_argument()
@inputs_argument
@click.option("--from", "first", metavar="DATE", required=True, help="The first date or time, in the task's zone.")
@click.option("--until", "last", metavar="DATE", help="The last. A date includes that whole day.  [default: now]")
@_payload_option
@click.option("--dry-run", is_flag=True, help="List the times, and run nothing.")
def backfill(
    task: str, inputs: dict[str, str], first: str, last: str | None, payload: str | None, dry_run: bool, args: list[str]
) -> None:
    """Run a task for each time that its schedule had in the past.

    The jobs run in order, each with its time as TASK_SCHEDULED_FOR. It exits with 1 unless all succeed.

    \b
    Example:
      scriptrunner backfill report --from 2030-03-01 --until 2030-03-07
    """
    from runner.model.run import Status
    from runner.operations.actions import manual_jobs
    from runner.runtime.run_now import Follower
    from runner.schedule.zones import parse_zone

    project = _current_project()
    found = _target(project, task)
    times, zone = manual_jobs.backfill_times(project, found.spec, first, last), parse_zone(found.spec.timing.timezone)
    follower = Follower(project, _Output().show, _note)
    jobs = manual_jobs.backfill(project, found, _request(found, payload, inputs, args), times, dry_run)
    if not times:
        _note(f"the schedule of {found.spec.name} has no time there, so there is nothing to run")
    elif dry_run:
        say(*(iso(time, zone) for time in times))
    else:
        succeeded = 0
        for ended in follower.follow(found, jobs):
            _note(f"{iso(ended.scheduled_for or 0, zone)}: run {ended.id} {outcome(ended.status, '', ended.reason)}")
            succeeded += ended.status == Status.SUCCEEDED
        _note(f"{succeeded:,} of {counted(len(jobs), 'job')} succeeded")
        sys.exit(0 if succeeded == len(jobs) else 1)


def _current_project() -> "Project":
    from runner.operations.project import open_or_create, refreshed, sync_folder

    opened = open_or_create(flags())
    if opened.is_watched:
        return opened
    sync_folder(opened, replace_folder=True)
    return refreshed(opened, is_synced=True)


def _target(project: "Project", name: str) -> "Task":
    from runner.operations.posting import enqueue

    _note_problems(found := enqueue.target(project, name))
    return found


def _request(task: "Task", payload: str | None, inputs: dict[str, str], args: list[str]) -> "Request":
    from runner.operations.actions import manual_jobs
    from runner.operations.posting import enqueue
    from runner.operations.team import caller

    for declared in task.spec.inputs if caller.poster() else ():  # Inside a run, the variables are that run's own.
        if declared.variable in os.environ and declared.name not in inputs:
            _note(f"{declared.variable} is not taken from this shell; write {declared.name}=VALUE after the task")
    return manual_jobs.Request(caller.user(), enqueue.with_inputs(task, payload, inputs), args)


def _note(text: str) -> None:
    warn(f"scriptrunner: {text}")


def _note_problems(task: "Task") -> None:
    for problem in () if task.broken else task.problems:
        _note(f"using its last good settings: {problem}")


def _note_variables(project: "Project", task: "Task") -> None:
    """Away from a terminal it says this only if it seems to matter, since cron mails all that is written."""
    from runner.operations.actions.caller_variables import not_passed_on

    if (names := not_passed_on(project, task.spec)) or sys.stderr.isatty():
        which = f", such as {', '.join(names[:3])}" if names else ""
        _note(f"this goes through the runner, so it does not see this shell's variables{which}; with --here it does")


def _exit_as(project: "Project", ended: "Run", output: _Output) -> None:
    from runner.model.run import Status
    from runner.operations.history import run_details

    if sys.stderr.isatty() and (result := run_details.shown(project, [ended])[0].result):
        _note(f"result: {result[:2000]}")
    if ended.status == Status.SUCCEEDED:
        return
    # A script that wrote to stderr and exited with an error code has explained its failure already.
    if ended.status != Status.FAILED or not ended.exit_code or not output.has_errors:
        _note(f"run {ended.id} {outcome(ended.status, '', ended.reason)}")
    sys.exit(ended.exit_code or (128 + ended.signal if ended.signal else 1))
