"""Fills the parameters of a `call` task's function, from its `kwargs`, its inputs and the job's payload."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_BAD_CALL = re.compile(r"\(\) (got an unexpected keyword|got multiple values|got some positional-only|missing \d+ req)")
_JSON_TYPES = {list: "a list", str: "a string", bool: "a boolean"}


class Misfit(Exception):
    """The job does not fit the function. Another attempt would fare no better."""


def arguments(
    function: Callable[..., Any], kwargs: Mapping[str, Any], context: Any, is_posted: bool
) -> tuple[list[Any], dict[str, Any]]:
    """What to call it with. All of a posted job's payload must reach it, in parameters or through `context`."""
    parameters, payload = _parameters(function), context.payload
    named = [p.name for p in parameters if p.kind not in _VARIADIC]
    keys = payload if isinstance(payload, dict) else {}
    kinds = tuple(p.kind for p in parameters)
    takes_any = Parameter.VAR_KEYWORD in kinds
    # A bare (*args, **kwargs) is usually a decorator's, and hides what the function behind it takes. So it is not given
    # the keys that a step inherits.
    offered = {**(keys if is_posted or kinds != _VARIADIC else {}), **context.inputs}
    given = {name: value for name, value in offered.items() if takes_any or name in named}
    if "context" in named:
        given["context"] = context
    given.update(kwargs)

    if is_posted and "context" not in named:
        if payload is not None and payload is not keys:
            what = _JSON_TYPES.get(type(payload), "a number")
            raise Misfit(f"the payload is {what}; post an object, or take a `context` parameter and read its payload")
        if others := [name for name in keys if name not in given]:
            raise Misfit(
                f"it has no parameter for the payload's {_listed(others)}; it takes {_listed(named) or 'none'}"
            )
    if not hasattr(function, "__wrapped__"):  # A decorator may supply arguments, or take some for itself.
        if unknown := [name for name in kwargs if name not in named and not takes_any]:
            raise Misfit(
                f"it has no parameter for {_listed(unknown)} in its kwargs; it takes {_listed(named) or 'none'}"
            )
        if missing := [p.name for p in parameters if p.name in named and p.default is p.empty and p.name not in given]:
            raise Misfit(f"it needs {_listed(missing)}; give each in the payload, or in the task's kwargs")
    return _take_positional(parameters, given), given


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    """The function's, and then those that only its decorator names."""
    try:
        inner = inspect.signature(function).parameters
    except ValueError:  # Some built-in functions have none.
        return [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
    try:
        outer = list(inspect.signature(function, follow_wrapped=False).parameters.values())
    except ValueError:
        outer = []
    by_keyword = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    return [*inner.values(), *(p for p in outer if p.kind in by_keyword and p.name not in inner)]


def _take_positional(parameters: list[Parameter], given: dict[str, Any]) -> list[Any]:
    """Removes the values of the positional-only parameters from `given`, and returns them in order."""
    positional = [p for p in parameters if p.kind is Parameter.POSITIONAL_ONLY]
    while positional and positional[-1].name not in given:
        positional.pop()
    return [given.pop(p.name, p.default) for p in positional if p.name in given or p.default is not p.empty]


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")


def raise_if_misfit(error: TypeError) -> None:
    """For an error of the call, caught where it was made. Python may have refused what a decorator passed on."""
    trace = error.__traceback__ and error.__traceback__.tb_next
    while trace:
        flags, trace = trace.tb_frame.f_code.co_flags, trace.tb_next
        if not (flags & inspect.CO_VARARGS and flags & inspect.CO_VARKEYWORDS):
            return  # This is no decorator, so the function has begun.
    if _BAD_CALL.search(str(error)):
        raise Misfit(f"{error}; check the payload, and the task's kwargs") from None
