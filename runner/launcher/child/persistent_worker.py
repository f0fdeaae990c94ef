"""The process of a class task or a listener: it builds the class once, and serves one run after another."""

from __future__ import annotations

import fcntl
import os
import sys
from time import monotonic

from .channel import CHANNEL, Channel, Record
from .ending import describe, flush_output, is_from_signal_handler, print_exception
from .handout import Handout
from .imports import compile_file, loaded_files, new_module
from .inputs import InputRecorder, report_search_path
from .job_meter import JobMeter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .native import Native

_QUICK_S = 0.001


class PersistentWorker:
    def __init__(self, channel: Channel, native: Native | None, script: str) -> None:
        """Make it before the hooks run, so that it records what they read."""
        self._channel = channel
        self._native = native
        self._script = script
        self._inputs: InputRecorder | None = InputRecorder(channel)
        self._known_modules = set(sys.modules)  # The launcher needs no report of their files.
        self._module_count = 0

    def serve(self, is_active: Callable[[], bool], provide: Any, variables: dict[str, str], payload: str | None) -> int:
        """Perform the first run, whose variables are already set, and each that follows. Returns the exit code."""
        channel, pid = self._channel, os.getpid()
        channel.fd = fcntl.fcntl(CHANNEL, fcntl.F_DUPFD_CLOEXEC, 20)
        os.close(CHANNEL)
        perform, meter = None, JobMeter()
        handout: Handout | None = None
        while True:
            code, began, was_performed, result = 0, monotonic(), False, None
            is_first_active_run = not perform and is_active()
            if is_first_active_run:  # A failure here ends the process, so that the next run builds the class again.
                perform = self._build(provide)
            try:
                if perform and (is_first_active_run or is_active()):
                    was_performed = True
                    result = perform(variables, payload)
            except BaseException as error:
                code = abs(print_exception(error))
                if isinstance(error, SystemExit) and is_from_signal_handler(error):
                    return code  # With no RUN_DONE, the run has failed whatever the code.
                if code and not isinstance(error, SystemExit):
                    channel.send(Record.ERROR, describe(error))
            if os.getpid() != pid:  # The task forked, and this is its child.
                return code
            self._report_inputs()  # The bootstrap's, if it has kept the class from being built.
            flush_output()
            self._report_modules()
            usage = meter.end(now := monotonic())
            has_succeeded = was_performed and not code
            following = handout.advance(variables, result, usage, now) if handout and has_succeeded else None
            if not following:
                if handout:
                    handout.close()
                if result:
                    channel.send(Record.RESULT, result)
                is_quick, total_ms = now < began + _QUICK_S, int(meter.cpu_s * 1000)
                channel.send(Record.RUN_DONE, f"{code} {is_quick:d} {usage[0]} {usage[1] or 0} {total_ms}")
            try:
                if following:
                    changes, payload = following
                    self._set_variables(variables, changes)
                    variables = {**variables, **changes}
                elif run := channel.receive():
                    previous, (variables, payload, _, terms) = variables, run
                    meter.begin()
                    handout = terms and Handout(*terms)
                    self._set_variables(previous, variables)
                    for name in previous.keys() - variables.keys():
                        os.environ.pop(name, None)
                else:
                    return 0
            except BaseException as error:  # From a signal handler.
                channel.send(Record.EXITING, "")
                return print_exception(error)

    def _build(self, provide: Any) -> Any:
        self._inputs = self._inputs or InputRecorder(self._channel)
        # sdk/classes.py gives the module the same name in the processes of a multiprocessing pool.
        name = "_task_" + "".join(c if c.isalnum() else "_" for c in os.path.basename(self._script)[:-3])
        module = new_module(name, self._script)
        for alias in {"__main__", "__mp_main__"} & sys.modules.keys():
            sys.modules[alias] = module  # A pool's processes pickle the script's classes under these names.
        exec(compile_file(self._script), vars(module))
        build = __import__("runner.sdk.class_loader", fromlist=["build"]).build
        perform = build(vars(module), provide() if callable(provide) else {})
        self._report_inputs()
        self._channel.send(Record.SET_UP, "")
        return perform

    def _report_inputs(self) -> None:
        if self._inputs:
            self._inputs.stop(follow_writes=True)
            self._inputs = None
            report_search_path(self._channel)

    def _set_variables(self, previous: dict[str, str], variables: dict[str, str]) -> None:
        changed = {name: value for name, value in variables.items() if previous.get(name) != value}
        (self._native.set_variables if self._native else os.environ.update)(changed)

    def _report_modules(self) -> None:
        if len(sys.modules) != self._module_count:
            names = set(sys.modules)
            new = map(sys.modules.get, names - self._known_modules)
            self._channel.send(Record.PROJECT_FILE, *loaded_files(new)[0])
            self._known_modules, self._module_count = names, len(names)
