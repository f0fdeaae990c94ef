"""The options and arguments that commands share."""

from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeVar

import click

from runner.model.errors import UserError, WrongUse

if TYPE_CHECKING:
    from runner.operations.project import Project

F = TypeVar("F", bound=Callable[..., Any])


def _remember(ctx: click.Context, param: click.Parameter, value: object) -> None:
    if value is not None:
        ctx.meta.setdefault("flags", {})[param.name] = value


def setting(*names: str, **details: Any) -> Callable[[F], F]:
    """An option that overrides the setting of its name. The command reads it through `flags()`."""
    return click.option(*names, default=None, expose_value=False, callback=_remember, **details)


def combined(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    """One decorator that stands for these, written from top to bottom."""
    return lambda command: reduce(lambda result, decorate: decorate(result), reversed(decorators), command)


_FOLDER = click.Path(file_okay=False, readable=False)
_PROJECT_OPTIONS = [
    click.Option([name], metavar=metavar, type=kind, help=text, default=None, expose_value=False, callback=_remember)
    for name, metavar, kind, text in (
        ("--tasks", "DIR", _FOLDER, "The task folder.  [default: $SCRIPTRUNNER_TASKS, else ./tasks]"),
        ("--state", "DIR", _FOLDER, "The state folder.  [default: under $XDG_STATE_HOME/scriptrunner]"),
        ("--database", "URL", str, "A PostgreSQL database that hosts share."),
        ("--project", "NAME", str, "Names the state folder, and the project in that database."),
        ("--env", "NAME", str, "Apply [env.NAME] from scriptrunner.toml."),
    )
]


def add_project_options(command: click.Command) -> None:
    """Add the options that choose the project, after the command's own. Subcommands get them too."""
    command.params += _PROJECT_OPTIONS
    for subcommand in getattr(command, "commands", {}).values():
        add_project_options(subcommand)


def flags(folder: str | None = None) -> dict[str, object]:
    given: dict[str, object] = dict(click.get_current_context().meta.get("flags", {}))
    if folder and given.setdefault("tasks", folder) != folder:
        raise WrongUse("name the task folder once: as the argument, or with --tasks")
    return given


def read_project() -> "Project":
    from runner.operations.project import open_to_read

    return open_to_read(flags())


def _complete_task(ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    from runner.operations.lookup import present_names

    with suppress(UserError), ctx.scope(cleanup=False):
        return sorted(name for name in present_names(read_project()) if name.startswith(typed))
    return []


def task_argument(name: str = "task", **details: Any) -> Callable[[F], F]:
    return click.argument(name, shell_complete=_complete_task, **details)


def duration(_ctx: click.Context, _param: click.Parameter, text: str | None) -> int | None:
    from runner.schedule.durations import parse_duration

    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _inputs(_ctx: click.Context, _param: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    inputs: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name and equals):
            raise WrongUse(f"{word[:60]!r} is not NAME=VALUE; name the input. A script's arguments go after --")
        if name in inputs:
            raise WrongUse(f"the input {name} is given twice; give it once")
        inputs[name] = value
    return inputs


class Count(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A whole number from 1. Unlike click's IntRange, it does not put its upper bound into the help."""

    name = "integer"

    def __init__(self, most: int = 10**9) -> None:
        self._most = most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        number: int = click.INT.convert(value, param, ctx)
        if not 1 <= number <= self._most:
            self.fail(f"it must be from 1 to {self._most:,}", param, ctx)
        return number


def limit_option(text: str, default: int | None = None) -> Callable[[F], F]:
    return click.option("--limit", "-n", metavar="N", type=Count(), default=default, help=text)


inputs_argument = click.argument("inputs", metavar="[NAME=VALUE]...", nargs=-1, callback=_inputs)
folder_argument = click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False))
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
group_option = click.option("--group", metavar="NAME", help="The tasks of this group.")
