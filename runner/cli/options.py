"""The options and arguments that commands share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click

from runner.model.errors import UserError, WrongUse

F = TypeVar("F", bound=Callable[..., Any])

_PLACES = (
    ("--tasks", "DIR", "The task folder.  [default: $SCRIPTRUNNER_TASKS, else ./tasks]"),
    ("--state", "DIR", "The state folder.  [default: under $XDG_STATE_HOME/scriptrunner]"),
    ("--database", "URL", "A PostgreSQL database that hosts share."),
    ("--project", "NAME", "The name under which they share it."),
    ("--env", "NAME", "Apply [env.NAME] from scriptrunner.toml."),
)


def _remember(ctx: click.Context, param: click.Parameter, value: object) -> None:
    if value is not None:
        ctx.meta.setdefault("flags", {})[param.name] = value


def setting(*names: str, **details: Any) -> Callable[[F], F]:
    """An option that overrides the setting of its name. The command reads it through `flags()`."""
    return click.option(*names, default=None, expose_value=False, callback=_remember, **details)


def place_options(command: F) -> F:
    for name, metavar, text in reversed(_PLACES):
        kind = click.Path(file_okay=False, readable=False) if metavar == "DIR" else None
        command = setting(name, metavar=metavar, type=kind, help=text)(command)
    return command


def flags(folder: str | None = None) -> dict[str, object]:
    given: dict[str, object] = dict(click.get_current_context().meta.get("flags", {}))
    if folder and given.setdefault("tasks", folder) != folder:
        raise WrongUse("name the task folder once: as the argument, or with --tasks")
    return given


def _complete_task(ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    from runner.operations.opening import open_to_read
    from runner.store import tasks

    with suppress(UserError):
        known = tasks.names(open_to_read(ctx.meta.get("flags", {})).state.db)
        return sorted(name for _, name, title in known if title is not None and name.startswith(typed))
    return []


def task_argument(name: str = "task", **details: Any) -> Callable[[F], F]:
    return click.argument(name, shell_complete=_complete_task, **details)


def duration(_ctx: click.Context, _param: click.Parameter, text: str | None) -> int | None:
    from runner.schedule.durations import parse_duration

    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


folder_argument = click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False))
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
group_option = click.option("--group", metavar="NAME", help="The tasks of this group.")
