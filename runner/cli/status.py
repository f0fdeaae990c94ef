"""The commands that show tasks and hosts."""

import sys

import click

from runner.cli.display import moment, print_json, say, table, tinted
from runner.cli.options import flags, group_option, json_option, read_project, task_argument
from runner.model.errors import UserError, WrongUse
from runner.model.text import printable


@click.command("list")
@group_option
@click.option("--watch", "live", is_flag=True, help="Keep the table up to date, until Ctrl-C.")
@json_option
def list_(group: str | None, live: bool, as_json: bool) -> None:
    """Show each task's state, last result and next time.

    \b
    Examples:
      scriptrunner list --watch
      scriptrunner list --group db --json
    """
    from runner.cli import tables
    from runner.operations import lookup
    from runner.operations.task_state import status

    if live and (as_json or not sys.stdout.isatty()):
        raise WrongUse("--watch draws on a terminal; leave it out in a pipe, and with --json")
    project = read_project()
    if live:
        tables.show_live(project, group)
        return
    found = status.views(project, lookup.listed(project, group))
    if as_json:
        from runner.operations import documents

        print_json([documents.task(view) for view in found])
    elif found:
        click.echo(tables.of_tasks(found, project.state.now()))
        for note in tables.pause_notes(found):
            click.echo(note)
        for problem in dict.fromkeys(problem for view in found for problem in view.task.problems):
            click.echo(f"{tinted('problem:')} {printable(str(problem))}")
        if not any(alive for _, alive in status.host_states(project)):
            click.echo("No runner is up; `scriptrunner watch` starts one.", err=True)
    else:
        say(f"No tasks in {project.settings.tasks}. `scriptrunner check` says why each file there is not one.")


@click.command()
@task_argument()
@json_option
def show(task: str, as_json: bool) -> None:
    """Show a task's settings, state and counters.

    \b
    Example:
      scriptrunner show cleanup
    """
    from runner.operations import documents, lookup
    from runner.operations.task_state import status

    project = read_project()
    found = lookup.shown_task(project, task)
    document = documents.task_details(project, status.views(project, [found])[0])
    if as_json:
        print_json(document)
        return
    defaults = {(tag, value) for tag, values in document["defaults"].items() for value in values.split("\n")}
    settings = [
        (tag, f"{value}  (from [defaults])" if (tag, value) in defaults else value)
        for tag, values in document["settings"].items()
        for value in values.split("\n")
    ]
    place = document["file"] + (f":{document['line']}" if document["line"] else "")
    rows = [("name", found.spec.name), ("file", place), ("command", document["command"]), ("state", document["state"])]
    rows += [("when", found.good and document["when"]), *((f"@{tag.lstrip('@')}", value) for tag, value in settings)]
    rows += [("warm start", document["warm_start"])]
    rows += [("problem", str(problem)) for problem in found.problems]
    for worker in document["workers"]:
        last_error = f"; last error: {worker['last_error']}" if worker["last_error"] else ""
        rows.append((worker["id"], f"{worker['iterations']:,} succeeded, {worker['errors']:,} failed{last_error}"))
    click.echo(table(("", ""), [(label, value) for label, value in rows if value]))
    say("", *document["why"])


@click.command()
@task_argument()
@json_option
def why(task: str, as_json: bool) -> None:
    """Say why a task did or did not run.

    \b
    Example:
      scriptrunner why db/backup
    """
    from runner.operations import lookup, why

    project = read_project()
    found = lookup.shown_task(project, task)
    sentences = why.why(project, found)
    if as_json:
        print_json({"task": found.spec.name, "why": sentences})
    else:
        say(*sentences)


@click.group(invoke_without_command=True)
@json_option
def hosts(as_json: bool) -> None:
    """Show the hosts that share the database, and which are alive.

    \b
    Examples:
      scriptrunner hosts --database postgresql://db/jobs --project shop
      scriptrunner hosts forget web-3
    """
    if click.get_current_context().invoked_subcommand:
        return
    from runner.operations import documents
    from runner.operations.task_state.status import host_loads

    loads = host_loads(read_project())
    if as_json:
        print_json([documents.host(load) for load in loads])
    else:
        rows = [
            (h.name, "up" if alive else "down", runs, moment(h.seen_at or None), h.folder) for h, alive, runs in loads
        ]
        click.echo(table(("HOST", "STATE", "RUNNING", "LAST SEEN", "FOLDER"), rows, tint=("STATE",)))


@hosts.command()
@click.argument("name")
def forget(name: str) -> None:
    """Say that a host is gone for good.

    This frees the locks and workers that it held. Make sure first that its scripts have ended: other hosts will start
    the same tasks.

    \b
    Example:
      scriptrunner hosts forget web-3
    """
    from runner.operations.actions import hosts
    from runner.operations.project import open_existing

    say(hosts.forget(open_existing(flags()), name))


@click.command()
def login() -> None:
    """Print the dashboard's login link.

    Whoever has the link can start any task, so `watch` prints it only to a terminal, never into a log.

    \b
    Example:
      xdg-open "$(scriptrunner login)"
    """
    from runner.operations.exclusion import watch_lock

    project = read_project()
    if not project.is_watched:
        raise UserError(f"no runner is up on {project.settings.tasks}; start one with `scriptrunner watch --web PORT`")
    if not (link := watch_lock.published(project.state.folder).login_link):
        raise UserError(f"the runner on {project.state.folder} serves no dashboard; start it again with --web PORT")
    click.echo(link)
