"""The commands that pause, resume and stop."""

import click

from runner.cli.display import say
from runner.cli.options import combined, flags, group_option, read_project, task_argument
from runner.model.errors import WrongUse

_group_or_all = combined(group_option, click.option("--all", "everything", is_flag=True, help="Every task."))


def _set_paused(names: tuple[str, ...], group: str | None, everything: bool, paused: bool) -> None:
    from runner.operations import control, enqueue, lookup
    from runner.operations.project import open_existing, refreshed

    if bool(names) + (group is not None) + everything != 1:
        raise WrongUse("name tasks, or give --group NAME, or give --all")
    project = refreshed(open_existing(flags()))
    chosen = [enqueue.target(project, name) for name in names] or lookup.in_group(project, group)
    say(control.set_paused(project, chosen, paused))


@click.command()
@task_argument("names", metavar="[TASK]...", nargs=-1)
@_group_or_all
def pause(names: tuple[str, ...], group: str | None, everything: bool) -> None:
    """Keep tasks from starting, across restarts too.

    A run that is under way goes on, and posted jobs wait.

    \b
    Examples:
      scriptrunner pause cleanup
      scriptrunner pause --group db
    """
    _set_paused(names, group, everything, True)


@click.command()
@task_argument("names", metavar="[TASK]...", nargs=-1)
@_group_or_all
def resume(names: tuple[str, ...], group: str | None, everything: bool) -> None:
    """Let paused tasks start again.

    \b
    Example:
      scriptrunner resume --all
    """
    _set_paused(names, group, everything, False)


@click.command()
@task_argument("target", metavar="TASK|RUN", required=False)
@_group_or_all
def stop(target: str | None, group: str | None, everything: bool) -> None:
    """End a run, or all of a task's runs, with every process in them.

    They get TERM, and KILL 5 seconds later. The task starts again when it is next due: pause it to prevent that.

    \b
    Examples:
      scriptrunner stop db/backup
      scriptrunner stop 812
    """
    from runner.operations import control, lookup

    if (target is not None) + (group is not None) + everything != 1:
        raise WrongUse("name a task or a run, or give --group NAME, or give --all")
    project = read_project()
    if target is None:
        asked = control.ask_to_stop(project, lookup.task_ids(project, None, group))
    elif isinstance(found := lookup.run_or_task(project, target), int):
        asked = control.ask_to_stop(project, [found])
    else:
        asked = control.ask_run_to_stop(project, found)
    control.await_end(project, asked)
    say(control.stopped_message(project, asked))
