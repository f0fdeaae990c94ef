"""Turns a script that was executed into the function that performs its runs."""

from __future__ import annotations

import sys

from runner.sdk import retry_requests
from runner.sdk.awaiting import awaited, event_loop
from runner.sdk.classes import CursorTask, Listener, PersistentBase, Task, drop_unused_check
from runner.sdk.context import Context, Event, result_json
from runner.sdk.payload_file import VARIABLE, PayloadFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Serve = Callable[[Mapping[str, str], "str | None"], "str | None"]

_HANDLERS = {"start": "on_execution_start", "end": "on_execution_end", "error": "on_error"}
_METHODS = ("invoke", "run_batch", *_HANDLERS.values())


class ClassError(Exception):
    """The script's class cannot be used as it is written."""


def build(namespace: dict[str, Any], provided: Mapping[str, object]) -> Serve:
    """Build the script's one class. `serve(variables, payload)` then performs a run, and gives its result or raises."""
    drop_unused_check()
    instance = _construct(_choose(namespace), provided)

    def invoke(variables: Mapping[str, str], payload: str | None) -> str | None:
        returned = instance.invoke(Context(variables, payload))
        return None if returned is None else result_json(awaited(returned))

    def notify(variables: Mapping[str, str], payload: str | None) -> None:
        kind = variables.get("TASK_EVENT", "")
        if kind not in _HANDLERS:
            raise ClassError(f"{type(instance).__name__} is a listener, which only events start; it needs @listener")
        context = Context(variables, payload)
        error = context.last_error if kind == "error" else None
        event = Event(context.name, context, error, variables.get("TASK_TITLE", ""))
        awaited(getattr(instance, _HANDLERS[kind])(event))

    perform: Serve = invoke if isinstance(instance, Task) else notify
    file: PayloadFile | None = None

    def serve(variables: Mapping[str, str], payload: str | None) -> str | None:
        nonlocal file
        if payload is not None and (path := variables.get(VARIABLE)):
            file = file or PayloadFile()
            file.offer(path, payload)
        try:
            return perform(variables, payload)
        except Exception as error:
            retry_requests.report(error, Context(variables))
            raise
        finally:
            if file:
                file.withdraw()

    return serve


def _choose(namespace: dict[str, Any]) -> type:
    """The script's own class. Imported ones, and those that only serve as a base, do not count."""
    # type() and not isinstance(), which would evaluate a lazy object such as Django's settings.
    classes = {
        value for value in namespace.values() if issubclass(type(value), type) and issubclass(value, PersistentBase)
    }
    own = {cls for cls in classes if cls.__module__ == namespace.get("__name__")}
    leaves = sorted((cls for cls in own if not own.intersection(cls.__subclasses__())), key=lambda cls: cls.__name__)
    if not leaves:
        raise ClassError("the script defines no subclass of runner.Task or runner.Listener; put one at its top level")
    if len(leaves) > 1:
        names = " and ".join(cls.__name__ for cls in leaves)
        raise ClassError(f"the script defines {names}, but can run only one; give each a script of its own")
    cls: type = leaves[0]
    base = next((base for base in (CursorTask, Task, Listener) if issubclass(cls, base)), PersistentBase)
    if all(getattr(cls, name) == getattr(base, name) for name in _METHODS if hasattr(base, name)):
        wanted = "run_batch(self, cursor)" if issubclass(cls, CursorTask) else "invoke(self, context)"
        wanted = " or ".join(_HANDLERS.values()) if issubclass(cls, Listener) else wanted
        raise ClassError(f"{cls.__name__} has nothing to call; define {wanted}")
    return cls


def _construct(cls: Any, provided: Mapping[str, object]) -> Any:
    if sys.version_info < (3, 10) and "asyncio" in sys.modules:
        event_loop()  # Before 3.10, an asyncio lock or queue binds to the current loop when it is created.
    wanted = _annotated(cls)
    given = {name: provided[name] for name in wanted if name in provided}
    fields = getattr(cls, "__dataclass_fields__", {})
    arguments = {name: value for name, value in given.items() if name in fields and fields[name].init}
    instance = cls.__new__(cls)
    vars(instance).update(given)  # Before the constructor, so that it can use them.

    def check(names: list[str]) -> None:
        for name in names:
            if name not in vars(instance) and not hasattr(cls, name):
                has = ", ".join(sorted(map(str, provided))) or "nothing"
                raise ClassError(
                    f"{cls.__name__}.{name} has no value, since provide() in _bootstrap.py gave {has}; "
                    f"add {name!r} there, or give the attribute a default"
                )

    try:
        instance.__init__(**arguments)
    except (AttributeError, TypeError) as error:
        check([name for name in wanted if repr(name) in str(error)])
        raise
    check(wanted)
    return instance


def _annotated(cls: type) -> list[str]:
    annotations: dict[str, object] = {}
    for base in reversed(cls.__mro__):
        if sys.version_info >= (3, 14):
            import annotationlib

            annotations.update(annotationlib.get_annotations(base, format=annotationlib.Format.STRING))
        else:
            annotations.update(vars(base).get("__annotations__", {}))
    if issubclass(cls, CursorTask):
        del annotations["context"]
    return [name for name, annotation in annotations.items() if "ClassVar" not in str(annotation)]
