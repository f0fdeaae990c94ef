"""How a Python run ends: as the interpreter would end it, but without taking apart what a warm parent loaded."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import _weakref
import atexit
import gc
import io
import os
import sys
import time

from .channel import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from .forkserver import InheritedState

INTERRUPTED = -2
_HERE = os.path.dirname(__file__) + "/"
_GENERATOR: Any = type(_ for _ in ())


def describe(error: BaseException) -> str:
    kind = type(error)
    name = (
        kind.__qualname__ if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}.{kind.__qualname__}"
    )
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{name}: {text[:20_000]}" if text else name


def show(error: BaseException) -> int:
    """Print what the interpreter would, without our own frames, and return the exit code."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) & 0xFF
        try:  # noqa: SIM105
            print(error.code, file=sys.stderr or sys.__stderr__)
        except Exception:
            pass
        return 1
    trace = error.__traceback__
    while trace and _is_ours(trace.tb_frame.f_code.co_filename):
        trace = trace.tb_next
    error.__traceback__ = trace
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, trace
    try:
        sys.excepthook(type(error), error, trace)
    except SystemExit as request:
        return show(request)
    except BaseException as second:
        second.__context__ = None
        second.__traceback__ = second.__traceback__ and second.__traceback__.tb_next
        os.write(2, b"Error in sys.excepthook:\n")
        sys.__excepthook__(type(second), second, second.__traceback__)
        os.write(2, b"\nOriginal exception was:\n")
        sys.__excepthook__(type(error), error, trace)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def is_from_signal_handler(error: BaseException) -> bool:
    """A handler is known by its code, or else by the frame that it interrupted, which is one of its arguments."""
    handlers = [_signal.getsignal(number) for number in _signal.valid_signals()]
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    trace = error.__traceback__
    while trace:
        frame, trace = trace.tb_frame, trace.tb_next
        values = [item for value in frame.f_locals.values() for item in (value if type(value) is tuple else [value])]
        if frame.f_code in codes or (frame.f_back and any(value is frame.f_back for value in values)):
            return True
    return False


def note_error(report: str, text: str) -> None:
    try:
        with open(os.open(report, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
            file.write(b"\n\0error=" + encode(text).replace(b"\n", b"\0") + b"\n")
    except OSError:  # Then the last line of stderr stands in for it.
        pass


def _is_ours(file: str) -> bool:
    return file.startswith(_HERE) or file.endswith("/runner/sdk/class_loader.py")


def leave(code: int, inherited: InheritedState | None) -> NoReturn:
    if inherited and code != INTERRUPTED:
        try:
            if _end_quickly(inherited):
                os._exit(code)
        except Exception:  # The real shutdown meets it again, and knows what to say.
            pass
    if inherited:
        gc.unfreeze()
    if code == INTERRUPTED:  # So that the interpreter ends by SIGINT.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    raise SystemExit(code)


def _end_quickly(inherited: InheritedState) -> bool:
    """False if only a full shutdown can do the rest."""
    modules = sys.modules
    if _thread._count():
        return False
    if "threading" in modules:
        modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    if _thread._count() or not _flush(inherited):
        return False
    if (wait := inherited.rush_ends - time.monotonic()) > 0:
        time.sleep(min(wait, 0.1))  # Ending costs more than starting, and runs that are due with this one come first.
    gc.collect()  # As the interpreter does here. It also lines objects up so that owners are finalised first.
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    added = []
    for name in reversed(modules):  # A dict keeps its order, so those that the run added are the last.
        if name == inherited.last_module:
            break
        added.append(name)
    else:
        return False
    kept = [(name, _weakref.ref(modules[name])) for name in reversed(added) if type(modules[name]) is type(sys)]
    # In the interpreter's shutdown, a finaliser can import nothing. Hiding the shared modules costs a page for each.
    shared = dict(modules) if _any_needs_finalising(gc.get_objects()) else {}
    for name, _ in kept:
        shared.pop(name, None)
    finders, vars(sys)["meta_path"] = sys.meta_path, None
    for name in (*shared, *(name for name, _ in kept)):
        modules.pop(name, None)
    gc.collect()
    sys.meta_path = finders
    modules.update(shared)
    if not _any_needs_finalising(gc.get_objects()) and _flush(inherited):  # It lists nothing that was frozen.
        inherited.native.fflush(None)
        return True
    modules.update({name: module for name, reference in kept if (module := reference())})
    return False


def _flush(inherited: InheritedState) -> bool:
    try:
        for file in (sys.stdout, sys.stderr, *inherited.files):
            if file is not None and not getattr(file, "closed", False):
                file.flush()
    except Exception:
        return False
    return True


def _any_needs_finalising(objects: list[Any]) -> bool:
    kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__") or kind.__module__ == "sqlite3"}
    for item in objects if kinds else ():
        if type(item) in kinds:
            spent = item.gi_frame is None if type(item) is _GENERATOR else isinstance(item, io.IOBase) and item.closed
            if not spent:
                return True
    return False


def restore_signals() -> None:
    """Before exec: Python ignores these, and the next program would inherit that."""
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
