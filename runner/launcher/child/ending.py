"""Ends a Python run as the interpreter would, but skips the slow teardown of what the forkserver loaded."""

from __future__ import annotations

import _io
import _signal  # type: ignore[import-not-found]
import _thread
import _weakref
import atexit
import gc
import os
import sys
import time

from .channel import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, NoReturn

    from .forkserver import InheritedState

INTERRUPTED = -2
_HERE = os.path.dirname(__file__) + "/"
_WRAPPERS = (f"{_HERE}inputs.py", f"{_HERE}streams.py")  # Their functions stand in for built-in ones.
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


def print_exception(error: BaseException) -> int:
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
    error.__traceback__ = last = trace
    while last and last.tb_next:
        if last.tb_next.tb_frame.f_code.co_filename in _WRAPPERS:
            last.tb_next = last.tb_next.tb_next
        else:
            last = last.tb_next
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, trace
    try:
        sys.excepthook(type(error), error, trace)
    except SystemExit as request:
        return print_exception(request)
    except BaseException as second:
        second.__context__ = None
        second.__traceback__ = second.__traceback__ and second.__traceback__.tb_next
        os.write(2, b"Error in sys.excepthook:\n")
        sys.__excepthook__(type(second), second, second.__traceback__)
        os.write(2, b"\nOriginal exception was:\n")
        sys.__excepthook__(type(error), error, trace)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def is_from_signal_handler(error: BaseException) -> bool:
    """We recognise a handler's frame by its code, or by its having the interrupted frame as an argument."""
    handlers = [_signal.getsignal(number) for number in _signal.valid_signals()]
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    trace = error.__traceback__
    while trace:
        frame, trace = trace.tb_frame, trace.tb_next
        values = [item for value in frame.f_locals.values() for item in (value if type(value) is tuple else [value])]
        if frame.f_code in codes or (frame.f_back and any(value is frame.f_back for value in values)):
            return True
    return False


def report_error(report: str, text: str) -> None:
    try:
        with open(os.open(report, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
            file.write(b"\n\0error=" + encode(text).replace(b"\n", b"\0") + b"\n")
    except OSError:  # Then the launcher uses the last line of stderr.
        pass


def _is_ours(file: str) -> bool:
    return file.startswith(_HERE) or file.endswith("/runner/sdk/class_loader.py")


def protect_unclosed_files() -> None:
    """Free-threaded Python finalises objects in the order in which they lie in memory, and so may close a file before
    its buffer is written. A script that is lucky by hand must not lose data because its memory is laid out otherwise.
    """
    if "t" in sys.abiflags:
        atexit.register(_flush_regular_files)  # The first to be registered is called last.


def _flush_regular_files() -> None:
    for item in gc.get_objects():
        if type(item) in (_io.TextIOWrapper, _io.BufferedWriter, _io.BufferedRandom):
            try:
                if item.seekable():  # Writing to a pipe could wait for ever.
                    item.flush()
            except Exception:  # It is closed already, or its finaliser reports the same error.
                pass


def exit_process(code: int, inherited: InheritedState | None) -> NoReturn:
    if inherited and code != INTERRUPTED:
        try:
            if _end_quickly(inherited):
                os._exit(code)
        except Exception:  # The interpreter's own shutdown gets the same error, and reports it.
            pass
    if inherited:
        gc.unfreeze()
    if code == INTERRUPTED:  # So that the interpreter ends by SIGINT.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    raise SystemExit(code)


def _end_quickly(inherited: InheritedState) -> bool:
    """Do the steps of a shutdown that the run can notice. False if only the interpreter's own can do the rest."""
    modules = sys.modules
    if _thread._count():
        return False
    if "threading" in modules:
        modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    if _thread._count() or not flush_output(inherited.files):
        return False
    if (wait := inherited.exit_not_before - time.monotonic()) > 0:
        time.sleep(wait)  # Exiting takes CPU time, so runs that are due with this one start first.
    gc.collect()  # As the interpreter does here. It also orders objects so that owners are finalised first.
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    added = []
    for name in reversed(modules):  # A dict keeps its order, so those that the run added are the last.
        if name == inherited.last_module:
            break
        if name not in inherited.held_modules:
            added.append(name)
    else:
        return False
    kept = [(name, _weakref.ref(modules[name])) for name in reversed(added) if type(modules[name]) is type(sys)]
    # Finalisers can import nothing during a real shutdown, so the forkserver's modules are hidden from them too. That
    # copies a memory page for each module, so it is done only if there are finalisers. Frozen objects are not listed.
    has_finalisers = _any_needs_finalising(gc.get_objects())
    shared = dict(modules) if has_finalisers else {}
    for name, _ in kept:
        shared.pop(name, None)
    finders, vars(sys)["meta_path"] = sys.meta_path, None
    first = ["io"] if has_finalisers else []  # Without it, as in a real shutdown, a traceback shows no source lines.
    for name in (*first, *shared, *(name for name, _ in kept)):
        modules.pop(name, None)
    gc.collect()
    sys.meta_path = finders
    modules.update(shared)
    if not (has_finalisers and _any_needs_finalising(gc.get_objects())) and flush_output(inherited.files):
        inherited.native.fflush(None)
        return True
    modules.update({name: module for name, reference in kept if (module := reference())})
    return False


def flush_output(files: Iterable[Any] = ()) -> bool:
    """Flush stdout, stderr and the files. False if any of them failed."""
    is_flushed = True
    for file in (sys.stdout, sys.stderr, *files):
        try:
            if file is not None and not getattr(file, "closed", False):
                file.flush()
        except Exception:
            is_flushed = False
    return is_flushed


def _any_needs_finalising(objects: list[Any]) -> bool:
    kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__") or kind.__module__ == "sqlite3"}
    for item in objects if kinds else ():
        if type(item) in kinds:
            done = item.gi_frame is None if type(item) is _GENERATOR else isinstance(item, _io._IOBase) and item.closed
            if not done:
                return True
    return False
