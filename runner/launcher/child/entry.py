"""Where every Python process starts, warm or cold. It runs the hooks, and then the script."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys

from . import hooks, imports
from .channel import CHANNEL, Channel, Instructions, Record
from .ending import describe, exit_process, print_exception, protect_unclosed_files, report_error
from .native import find_native
from .persistent_worker import PersistentWorker
from .streams import complete_short_writes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from .ahead.learner import Learner
    from .forkserver import InheritedState
    from .native import Native


def main(modules_before: set[str], safe_path: bool) -> NoReturn:
    del sys.path[0]
    channel = Channel()
    instructions = Instructions(**channel.receive() or os._exit(0))
    environment = dict(os.environ)
    native = find_native() if instructions.is_forkserver or instructions.script else None
    if instructions.is_forkserver:
        from .forkserver import serve
    for name in set(sys.modules) - modules_before - set(sys.builtin_module_names) - {"os", "os.path"}:
        del sys.modules[name]
    os.set_inheritable(CHANNEL, False)
    imports.install(instructions.lib, instructions.installed, instructions.root)
    complete_short_writes()
    protect_unclosed_files()
    inherited = None
    if instructions.is_forkserver:
        inherited = serve(channel, instructions, native)  # Returns only in a child.
        # The run's frame stays unread for now. If this process dies first, that shows that the run never began.
        instructions = Instructions(**channel.receive(read_ahead=0) or os._exit(0))
    if safe_path and not sys.flags.isolated and instructions.script:  # PYTHONSAFEPATH, which older Pythons ignore.
        instructions.folders = []
    exit_process(ScriptRunner(channel, instructions, native, inherited, environment).run(), inherited)


class _Unwatched:
    """Stands in for a `Learner`."""

    def __enter__(self) -> None: ...

    def __exit__(self, *_: object) -> None: ...

    def stop(self) -> None: ...


class ScriptRunner:
    def __init__(
        self,
        channel: Channel,
        instructions: Instructions,
        native: Native | None,
        inherited: InheritedState | None,
        environment: dict[str, str],
    ) -> None:
        """Does all that can be done before the run is due. Nothing of the user's is executed yet."""
        self._channel = channel
        self._instructions = instructions
        self._inherited = inherited
        self._native = native
        self._first_environment = environment  # As the interpreter was started.
        self._bootstrap: dict[str, Any] = {}  # Its global variables, once it has run.
        self._learner: Learner | _Unwatched = _Unwatched()
        script = instructions.script
        sys.argv[:] = [script, *instructions.args] if script else list(instructions.argv)
        if hasattr(sys, "orig_argv"):
            sys.orig_argv = list(instructions.argv)
        main = imports.new_module("__main__", script)
        if sys.version_info < (3, 14):
            main.__annotations__ = {}
        if inherited:
            imports.extend_path(instructions.folders, instructions.last_folders)
            inherited.import_ahead(channel, instructions)
        self._compiled = {}
        for path in (instructions.bootstrap_py, script) if inherited else ():
            try:  # noqa: SIM105
                self._compiled[path] = path and imports.compile_file(path)
            except Exception:  # The run compiles it again, and reports the error.
                pass

    def run(self) -> int:
        """Wait until the run is due, and perform it. Returns the exit code."""
        channel, instructions = self._channel, self._instructions
        self._variables, payload, exit_not_before, _ = channel.receive() or os._exit(0)
        if self._inherited and self._inherited.replay.is_of_another_day():
            channel.send(Record.EXITING, "")
            os._exit(1)
        report, pid, script_began = "", os.getpid(), False
        try:
            self._begin(exit_not_before)
            report = os.environ["TASK_REPORT"]
            if instructions.is_persistent:
                return self._run_persistent(payload)
            self._run_hooks()
            if not self._is_active():
                return 0
            if not instructions.script:
                self._exec_other_language()
            os.close(CHANNEL)
            script_began = True
            code = self._code(instructions.script)
            with self._learner:
                exec(code, vars(sys.modules["__main__"]))
            return 0
        except BaseException as caught:
            error = caught  # Printed outside the handler, so that sys.excepthook finds sys.exc_info() empty, as usual.
        finally:
            self._learner.stop()
        try:
            if not script_began:
                early = "a hook, or the building of the task, called sys.exit(), so the script did not start"
                channel.send(Record.ERROR, early if isinstance(error, SystemExit) else describe(error))
                return print_exception(error) or 1
            if not isinstance(error, SystemExit) and os.getpid() == pid:
                report_error(report, describe(error))
            return print_exception(error)
        finally:
            del error

    def _code(self, path: str) -> Any:
        return self._compiled.pop(path, None) or imports.compile_file(path)

    def _begin(self, exit_not_before: float) -> None:
        for name, value in self._variables.items():
            os.environ[name] = value
        if self._native:  # Not earlier, or a script's `pgrep` guard would take a waiting child for a running copy.
            self._native.set_title(self._instructions.argv)
            if self._instructions.process_name:
                self._native.set_name(self._instructions.process_name)
        if self._inherited:
            self._inherited.begin(self._variables["TASK_REPORT"], exit_not_before)

    def _run_persistent(self, payload: str | None) -> int:
        worker = PersistentWorker(self._channel, self._native, self._instructions.script)
        self._run_hooks()
        variables = self._variables or {k: v for k, v in os.environ.items() if k.startswith(("TASK_", "INPUT_"))}
        try:
            return worker.serve(self._is_active, self._bootstrap.get("provide"), variables, payload)
        finally:
            if self._native:
                self._native.copy_variables()

    def _run_hooks(self) -> None:
        instructions = self._instructions
        has_preload = instructions.preload_py or instructions.preload
        try:
            if not self._inherited:
                hooks.preload(instructions)
                imports.extend_path(instructions.folders, instructions.last_folders)
            if hook := instructions.bootstrap_py:
                self._bootstrap = hooks.namespace_for(hook)
            if self._inherited:
                self._learner = self._inherited.watcher(instructions, set(self._variables)) or self._learner
            if hook:
                if has_preload:  # The bootstrap may unset a secret that the preload has printed.
                    self._report_variables()
                code = self._code(hook)
                with self._learner:
                    exec(code, self._bootstrap)
        finally:
            if instructions.bootstrap_py or has_preload:
                self._report_variables()
        if instructions.has_hooks:
            self._channel.send(Record.HOOKS_DONE, "")

    def _report_variables(self) -> None:
        """Tell the launcher what the hooks have set, so that it can mask the secret ones."""
        given = {**self._first_environment, **self._variables}
        for name, value in os.environ.items() - given.items():
            self._channel.send(name, value)

    def _is_active(self) -> bool:
        if not callable(active := self._bootstrap.get("active")):
            return True
        with self._learner:
            is_active = bool(active())
        if not is_active:
            self._channel.send(Record.SKIPPED, "")
        return is_active

    def _exec_other_language(self) -> NoReturn:
        for file in (sys.stdout, sys.stderr):
            file.flush()
        if self._instructions.drop_lc_ctype and os.environ.get("LC_CTYPE") == self._first_environment.get("LC_CTYPE"):
            os.environ.pop("LC_CTYPE", None)
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these, and the script would inherit that.
            _signal.signal(number, _signal.SIG_DFL)
        argv = list(self._instructions.argv)
        try:
            os.execvpe(argv[0], argv, {**os.environ, **self._instructions.exec_variables})
        except OSError as error:
            message = f"cannot start {argv[0]}: {error.strerror}; check the shebang or @interpreter"
            self._channel.send(Record.ERROR, message)
            os._exit(127 if isinstance(error, FileNotFoundError) else 126)
