"""Runs a `call = "pkg.mod:Class.method"` task: `python call.py TARGET KWARGS_JSON FOLDER`."""

from __future__ import annotations

import os
import sys

# As a script, this file has its own folder first on the path, where its neighbours would hide the user's modules.
if __name__ == "__main__":
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.dirname(os.path.realpath(__file__))]

import importlib
import inspect
import json
from typing import Any

from runner.sdk.call_arguments import Misfit, arguments, raise_if_misfit
from runner.sdk.context import Context, append_report, result_json


def main(target: str, kwargs_json: str, folder: str) -> None:
    sys.path[:0] = [folder, os.getcwd()]
    sys.argv[:4] = [target]  # For a function that parses the command line.
    function = _find(target)
    kwargs = json.loads(kwargs_json or "{}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        sys.exit(f"call {target}: it has a `yield`, so calling it would run nothing; name a function that uses it")
    context = Context()
    # A file's job is queued like a posted one, but nobody chose its payload.
    is_posted = os.environ.get("TASK_TRIGGER") == "posted" and not context.file
    try:
        args, kwargs = arguments(function, kwargs, context, is_posted)
        result = _call(function, args, kwargs)
        if inspect.isawaitable(result):
            import asyncio

            result = asyncio.run(_awaited(result))
    except Misfit as error:
        append_report(context, "retry=false")
        sys.exit(f"call {target}: {error}")
    if text := result_json(result):
        append_report(context, f"result={text}")


def _call(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        raise_if_misfit(error)
        raise


async def _awaited(result: Any) -> Any:
    try:
        return await result
    except TypeError as error:
        raise_if_misfit(error)
        raise


def _find(target: str) -> Any:
    module, _, path = target.partition(":")
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        sys.exit(f"call {target}: no module {error.name}; put it in {sys.path[0]} or install it for {sys.executable}")
    for name in path.split("."):
        if not hasattr(found, name):
            sys.exit(f"call {target}: {getattr(found, '__name__', 'it')} has no {name!r}; check the spelling")
        if inspect.isclass(found) and _needs_instance(found, name):
            found = found()
        found = getattr(found, name)
    if not callable(found):
        sys.exit(f"call {target}: it is a {type(found).__name__}; name a function or a method")
    return found


def _needs_instance(cls: type, name: str) -> bool:
    member = inspect.getattr_static(cls, name, None)
    return hasattr(member, "__get__") and not isinstance(member, (staticmethod, classmethod))


if __name__ == "__main__":
    main(*sys.argv[1:4])
