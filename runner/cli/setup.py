"""The commands that set things up."""

import os

import click

from runner.cli.display import say
from runner.cli.options import flags, folder_argument, setting
from runner.model.errors import UserError, WrongUse


def _render(template: str, **values: object) -> str:
    import jinja2

    loader = jinja2.PackageLoader("runner.cli")
    environment = jinja2.Environment(loader=loader, keep_trailing_newline=True, trim_blocks=True)
    return environment.get_template(template).render(values)


@click.command()
@click.argument("name")
@click.option("--schedule", metavar="EXPR", default="every 1m", show_default=True, help="When it runs.")
def new(name: str, schedule: str) -> None:
    """Write a commented starter script.

    It is in Python, or in shell if NAME ends in .sh.

    \b
    Examples:
      scriptrunner new cleanup --schedule 'daily at 03:00'
      scriptrunner new db/backup.sh
    """
    from runner.config.files import shown
    from runner.config.paths import task_folder
    from runner.operations.remembered_folder import with_task_folder
    from runner.schedule.expressions import parse

    stem, extension = os.path.splitext(name)
    if extension not in ("", ".py", ".sh"):
        raise WrongUse(f"{name}: starters are written in Python (.py) and shell (.sh); use one of those endings")
    if not all(part[:1].isalnum() and all(c.isalnum() or c in " ._-" for c in part) for part in stem.split("/")):
        raise WrongUse(f"{name}: name it by a path inside the task folder, of letters, digits, dashes and underscores")
    try:
        parse(schedule)
    except ValueError as error:
        raise WrongUse(f"--schedule: {error}") from None
    extension = extension or ".py"
    path = os.path.join(task_folder(with_task_folder(flags())), stem + extension)
    title = os.path.basename(stem).replace("_", " ").replace("-", " ").capitalize()
    text = _render(f"starter{extension}.jinja", title=title, schedule=" ".join(schedule.split()))
    os.makedirs(os.path.dirname(path), mode=0o755, exist_ok=True)
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755), "w", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UserError(f"{shown(path)} is already there; choose another name") from None
    say(f"wrote {shown(path)}; try it with `scriptrunner run {stem}`")


@click.command()
@folder_argument
@click.option("--user/--system", "for_user", default=None, help="The kind of unit.  [default: --system for root]")
@click.option(
    "--secrets-file",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="Write the variables that may hold secrets to this private file, for the unit to read.",
)
@setting("--web", metavar="[HOST:]PORT", help="Have it serve the dashboard.")
def service(folder: str | None, for_user: bool | None, secrets_file: str | None) -> None:
    """Print a systemd unit that keeps the runner up.

    It runs with the settings that `watch` would have here, including those from variables.

    \b
    Example:
      scriptrunner service ./tasks --user > ~/.config/systemd/user/scriptrunner.service
      systemctl --user enable --now scriptrunner
    """
    from runner.operations.setup.systemd_unit import describe_unit

    unit = describe_unit(flags(folder), secrets_file)
    for_user = os.geteuid() != 0 if for_user is None else for_user
    click.echo(_render("service.jinja", for_user=for_user, unit=unit), nl=False)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that completes commands and task names.

    \b
    Example, for ~/.bashrc:
      eval "$(scriptrunner completion bash)"
    """
    from click.shell_completion import get_completion_class

    root, kind = click.get_current_context().find_root().command, get_completion_class(shell)
    assert kind is not None
    click.echo(kind(root, {}, "scriptrunner", "_SCRIPTRUNNER_COMPLETE").source())


@click.command("copy-state")
def copy_state() -> None:
    """Copy all of the SQLite state into PostgreSQL.

    Stop the runner first. The SQLite file stays as it is.

    \b
    Example:
      scriptrunner copy-state --database postgresql://db/jobs --project shop
    """
    from runner.operations.setup.copy_state import copy_state

    copied = copy_state(flags())
    say(f"copied {copied['tasks']:,} tasks, {copied['runs']:,} runs and {copied['jobs']:,} jobs")
