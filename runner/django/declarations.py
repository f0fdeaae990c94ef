"""Finds the `@task` that a dotted path names.

The path comes from a job's payload, so it is not trusted. Importing a module runs its code, so a module is imported
only after its source has shown such a declaration, or if it is the `tasks` module of an installed app.
"""

from __future__ import annotations

import ast
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.utils.module_loading import module_has_submodule

from runner.django.framework import InvalidTask, Task


@cache
def declared_task(path: str) -> Task[..., Any]:
    """The task whose function has this dotted path. Raises InvalidTask."""
    module, _, name = path.rpartition(".")
    if _source_declares(module, name) and (found := _task_in(module, path)):
        return found
    # These modules may also declare another module's function, as with `charge = task(payments.charge)`.
    apps.check_apps_ready()
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, "tasks") and (found := _task_in(f"{app.name}.tasks", path)):
            return found
    raise InvalidTask(
        f"{path[:200]} is not declared as a task where a worker can find it; put @task on a function at the top level "
        "of a module, or declare or import the task in the tasks.py of an installed app"
    )


def _task_in(module: str, path: str) -> Task[..., Any] | None:
    # type() and not isinstance(), which would evaluate a lazy object such as Django's settings.
    values = list(vars(import_module(module)).values())
    return next((value for value in values if issubclass(type(value), Task) and value.module_path == path), None)


def _source_declares(module: str, name: str) -> bool:
    """Whether the module defines that function with a decorator such as `@task` or `@tasks.task(...)`."""
    return any(
        "task" in ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator).lower()
        for node in ast.walk(ast.parse(_source_of(module)))
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and node.name == name
        for decorator in node.decorator_list
    )


def _source_of(module: str) -> str:
    """Empty if there is no such module. Nothing is imported, not even the packages that the module is in."""
    top, *rest = parts = module.split(".")
    if "__main__" in parts or not all(parts):  # A worker's `__main__` is not the one that enqueued.
        return ""
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    for part in rest:
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(folders)) if folders else None
    get_source = spec and getattr(spec.loader, "get_source", None)
    return (spec and get_source and get_source(spec.name)) or ""
