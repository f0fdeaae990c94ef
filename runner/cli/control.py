"""The commands that pause, resume and stop."""

from typing import TYPE_CHECKING

import click

from runner.cli.display import say
from runner.cli.options import combined, duration, flags, group_option, read_project, task_argument
from runner.model.errors import WrongUse

if TYPE_CHECKING:
    from runner.operations.actions.pauses import Target
    from runner.operations.project import Project

_group_or_all = combined(group_option, click.option("--all", "everything", is_flag=True, help="Every task."))


def _named(names: tuple[str, ...], group: str | None, everything: bool) -> "tuple[Project, Target]":
    from runner.operations.actions import pauses
    from runner.operations.project import open_existing, refreshed

    if bool(names) + (group is not None) + everything != 1:
        raise WrongUse("name tasks, or give --group NAME, or give --all")
    project = refreshed(open_existing(flags()))
    return project, pauses.target(project, names, group)


@click.command()
@task_argument("names", metavar="[TASK]...", nargs=-1)
@_group_or_all
@click.option("--reason", metavar="TEXT", default="", help="Why, for `list`, `why` and `audit` to show.")
@click.option("--for", "length", metavar="DURATION", callback=duration, help="End the pause after this long.")
def pause(names: tuple[str, ...], group: str | None, everything: bool, reason: str, length: int | None) -> None:
    """Keep tasks from starting, across restarts too.

    A run that is under way goes on, and posted jobs wait. --group and --all also hold tasks that arrive later.

    \b
    Examples:
      scriptrunner pause cleanup
      scriptrunner pause --group db --for 2h --reason "new disks"
    """
    from runner.operations.actions import pauses

    say(pauses.pause(*_named(names, group, everything), reason, length).message)


@click.command()
@task_argument("names", metavar="[TASK]...", nargs=-1)
@_group_or_all
@click.option("--force", is_flag=True, help="With --group or --all, also lift those tasks' own pauses.")
def resume(names: tuple[str, ...], group: str | None, everything: bool, force: bool) -> None:
    """Let paused tasks start again.

    --group and --all lift the matching pause. A task that is named starts again even during a wider pause.

    \b
    Example:
      scriptrunner resume --all
    """
    from runner.operations.actions import pauses

    done = pauses.resume(*_named(names, group, everything), force)
    hint = f"; --force resumes {'it' if len(done.still_paused) == 1 else 'them'} too" if done.still_paused else ""
    say(done.message + hint)


@click.command()
@task_argument("target", metavar="TASK|RUN", required=False)
@_group_or_all
@click.option("--waiting", is_flag=True, help="Drop the triggers and retries that wait to start, and end no run.")
def stop(target: str | None, group: str | None, everything: bool, waiting: bool) -> None:
    """End a run, or all of a task's runs, with every process in them.

    They get TERM, and KILL 5 seconds later. The task starts again when it is next due: pause it to prevent that.

    \b
    Examples:
      scriptrunner stop db/backup
      scriptrunner stop 812
      scriptrunner stop upload --waiting
    """
    from runner.operations import lookup
    from runner.operations.actions import control

    if (target is not None) + (group is not None) + everything != 1:
        raise WrongUse("name a task or a run, or give --group NAME, or give --all")
    project = read_project()
    if waiting:
        say(control.dropped_message(control.drop_waiting(project, lookup.task_ids(project, target, group))))
        return
    if target is None:
        asked = control.ask_to_stop(project, lookup.task_ids(project, None, group))
    elif isinstance(found := lookup.run_or_task(project, target), int):
        asked = control.ask_to_stop(project, [found])
    else:
        asked = control.ask_run_to_stop(project, found)
    control.await_end(project, asked)
    say(control.stopped_message(project, asked))


@click.command()
@task_argument()
def restart(task: str) -> None:
    """End a task's runs and the processes kept for it, on all hosts.

    Its next run gets a new process, and a loop starts again at once. A posted job that was running goes back to its
    queue.

    \b
    Example:
      scriptrunner restart consumer
    """
    from runner.operations import lookup
    from runner.operations.actions import control, restart

    project = read_project()
    found = lookup.task(project, task)
    asked = restart.restart(project, found)
    control.await_end(project, asked)
    say(restart.message(project, found, asked, has_waited=True))
