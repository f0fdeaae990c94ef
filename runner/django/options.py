"""Reads and checks the OPTIONS of a backend in Django's TASKS setting."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from string import Formatter
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.utils.module_loading import import_string

from runner.django.declarations import declared_task
from runner.django.framework import InvalidTask, Task

DEFAULT_WORKER = "django_worker"

# Each option's types, and how an error names them.
_Types = dict[str, tuple[Any, str]]
_PROJECT_OPTIONS: _Types = {
    "tasks": ((str, PathLike), "a path"),
    "state": ((str, PathLike), "a path"),
    "database": (str, "a URL"),
}
_BACKEND_OPTIONS: _Types = _PROJECT_OPTIONS | {
    "connection": (str, "an alias in DATABASES"),
    "worker": (str, "a task's name"),
    "functions": (Mapping, "a dict of options by dotted path"),
}
_FUNCTION_OPTIONS: _Types = {
    "worker": _BACKEND_OPTIONS["worker"],
    "key": ((str, Callable), 'text such as "customer-{customer_id}", or a function'),
    "replace": (bool, "True or False"),
    "retry": (bool, "True or False"),
    "fail_on": ((list, tuple), "a list of exceptions' dotted paths"),
}


@dataclass(frozen=True)
class FunctionOptions:
    worker: str  # The scriptrunner task that its jobs are posted to.
    key: str | Callable[..., Any] | None = None
    replace: bool = False
    retry: bool = True
    fail_on: tuple[type[BaseException], ...] = ()

    def key_for(self, task: Task[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.key is None:
            return None
        if callable(self.key):
            key = self.key(*args, **kwargs)
        else:
            arguments = signature_of(task).bind(*args, **kwargs)
            arguments.apply_defaults()
            key = self.key.format_map({**kwargs, **arguments.arguments})
        # Functions may share a worker and a key, but one of them must never cancel another's jobs.
        return f"{task.module_path}:{key}" if self.replace and key is not None else key


@dataclass(frozen=True)
class Options:
    project: Mapping[str, Any]  # The keywords of `runner.post` and `runner.job` that name the project.
    connection: str | None
    functions: Mapping[str, FunctionOptions]
    default: FunctionOptions

    def of(self, task: Task[..., Any]) -> FunctionOptions:
        return self.functions.get(task.module_path, self.default)


def signature_of(task: Task[..., Any]) -> inspect.Signature:
    """The parameters that `enqueue` fills."""
    signature = inspect.signature(task.func)
    return signature.replace(parameters=list(signature.parameters.values())[task.takes_context :])


def read_options(alias: str, given: object) -> Options:
    """Raises ImproperlyConfigured. It imports the functions that are named, so the apps must be loaded."""
    place = f"TASKS[{alias!r}]['OPTIONS']"
    options = _checked(place, given, _BACKEND_OPTIONS)
    connection, worker = options.get("connection"), options.get("worker", DEFAULT_WORKER)
    if connection is not None and (connection not in connections or connections[connection].vendor != "postgresql"):
        raise ImproperlyConfigured(
            f"{place}['connection']: {connection!r} is not a PostgreSQL database in DATABASES; name the one that holds "
            "the queue, or remove the option and enqueue with transaction.on_commit()"
        )
    functions = {
        path: _function_options(f"{place}['functions'][{path!r}]", path, each, worker)
        for path, each in options.get("functions", {}).items()
    }
    project = {name: options.get(name) for name in _PROJECT_OPTIONS}
    return Options(project, connection, functions, FunctionOptions(worker))


def _checked(place: str, given: object, types: _Types) -> dict[str, Any]:
    """The options that are set. None counts as unset."""
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"{place} is of type {type(given).__name__}; write a dict")
    for name, value in given.items():
        if name in ("rate", "retries", "timeout", "workers"):
            raise ImproperlyConfigured(f"{place}: {name} is a tag; write @{name} in the header of the worker's script")
        if name not in types:
            raise ImproperlyConfigured(f"{place}: unknown option {name!r}; the options are {', '.join(types)}")
        if value is not None and not isinstance(value, types[name][0]):
            raise ImproperlyConfigured(f"{place}[{name!r}] is of type {type(value).__name__}; give {types[name][1]}")
    return {name: value for name, value in given.items() if value is not None}


def _function_options(place: str, path: object, given: object, worker: str) -> FunctionOptions:
    options: dict[str, Any] = {"worker": worker} | _checked(place, given, _FUNCTION_OPTIONS)
    try:
        task = declared_task(str(path))
        if not isinstance(path, str):
            raise ValueError("name the function by its dotted path")
        if isinstance(options.get("key"), str):
            _check_key(options["key"], task)
        if options.get("replace") and "key" not in options:
            raise ValueError("replace cancels the waiting jobs of a key; add a key")
        options["fail_on"] = tuple(map(_exception, options.get("fail_on", ())))
    except (InvalidTask, ValueError) as error:
        raise ImproperlyConfigured(f"{place}: {error}") from None
    return FunctionOptions(**options)


def _check_key(key: str, task: Task[..., Any]) -> None:
    parameters = signature_of(task).parameters
    if key in parameters:
        raise ValueError(f'the key {key!r} is the same for every job; write "{{{key}}}" for the argument\'s value')
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for _, field, _, _ in Formatter().parse(key):
        if field is not None and re.split(r"[.\[]", field)[0] not in parameters:
            raise ValueError(f"the key's {{{field}}} is no parameter of {task.name}({', '.join(parameters)}); name one")


def _exception(named: Any) -> type[BaseException]:
    try:
        found = import_string(named if "." in named else f"builtins.{named}") if isinstance(named, str) else named
    except ImportError as error:
        raise ValueError(f"fail_on: {error}; give the exception's dotted path") from None
    if not (isinstance(found, type) and issubclass(found, BaseException)):
        raise ValueError(f"fail_on: {named!r} is not an exception class; give the dotted path of one")
    return found
