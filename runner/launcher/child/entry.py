"""One way through for every run that needs Python, warm or cold: the hooks, and then the script."""

from __future__ import annotations

import fcntl
import os
import sys

from . import hooks
from .channel import CHANNEL, Channel, Record
from .ending import describe, is_from_signal_handler, leave, note_error, restore_signals, show
from .held_imports import HeldImports
from .inputs import InputRecorder, report_search_path
from .native import find_native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from .forkserver import InheritedState
    from .native import Native


def main(modules_before: set[str], safe_path: bool) -> NoReturn:
    del sys.path[0]
    channel = Channel()
    brief = channel.receive() or os._exit(0)
    origin = dict(os.environ), os.getcwd()
    is_parent = "imports" in brief
    native = find_native() if is_parent or brief["script"] else None
    if is_parent:
        from .forkserver import serve
    for name in set(sys.modules) - modules_before - set(sys.builtin_module_names) - {"os", "os.path"}:
        del sys.modules[name]
    os.set_inheritable(CHANNEL, False)
    hooks.prepare_imports(brief["lib"], brief["installed"])
    inherited = None
    if is_parent:
        inherited = serve(channel, brief, native)
        brief = channel.receive() or os._exit(0)
    if safe_path and sys.flags.isolated == 0 and brief["script"]:  # PYTHONSAFEPATH, which the launcher cannot judge.
        brief["folders"] = []
    leave(ScriptRunner(channel, brief, native, inherited, origin).perform(), inherited)


class ScriptRunner:
    def __init__(
        self,
        channel: Channel,
        brief: dict[str, Any],
        native: Native | None,
        inherited: InheritedState | None,
        origin: tuple[dict[str, str], str],
    ) -> None:
        """Does all that can be done before the run is due. Nothing of the user's is executed yet."""
        self._channel = channel
        self._brief = brief
        self._inherited = inherited
        self._native = native
        self._origin = origin
        self._active: Any = None
        self._told: set[str] = set(sys.modules) if brief["resident"] else set()
        self._module_count = 0
        script = brief["script"]
        self._inputs: InputRecorder | None = None
        sys.argv = [script, *brief["args"]] if script else list(brief["argv"])
        if hasattr(sys, "orig_argv"):
            sys.orig_argv = list(brief["argv"])
        main = hooks.new_module("__main__", script)
        if sys.version_info < (3, 14):
            main.__annotations__ = {}
        if "multiprocessing" in sys.modules:
            sys.modules["__mp_main__"] = main
        self._sought = hooks.import_early(brief["ahead"]) if brief["ahead"] else None
        self._held = inherited.held if inherited else None
        if brief["held"] and not self._held:
            self._held = HeldImports(brief["held"])
            self._sought = self._held.sought | (self._sought or set())
        if self._held:
            self._held.hide()
        self._codes = {}
        for path in (brief["bootstrap_py"], script) if inherited else ():
            try:  # noqa: SIM105
                self._codes[path] = path and hooks.compile_file(path)
            except Exception:  # It is met again in its turn.
                pass
        if inherited:  # A rehearsal: it makes the child its own copies of the pages that the start will write to.
            os.environ["TASK_REPORT"] = os.environ.get("TASK_REPORT", "")
            hooks.extend_path(sys.path, ())

    def perform(self) -> int:
        channel, brief = self._channel, self._brief
        self._variables, payload, rush_ends = channel.receive() or os._exit(0)
        report, pid, stage = "", os.getpid(), "hooks"
        try:
            self._enter(self._variables, rush_ends)
            report = os.environ["TASK_REPORT"]
            if self._sought and any(hooks.modules_in(folder, self._sought) for folder in brief["folders"]):
                self._start_again()
            if brief["resident"]:
                self._inputs = InputRecorder(channel)
            provide = self._run_hooks()
            if brief["resident"]:
                try:
                    return self._reside(provide, payload)
                finally:
                    if self._native:
                        self._native.reclaim_variables()
            if not self._is_active():
                return 0
            if not brief["script"]:
                self._become_script()
            os.close(CHANNEL)
            stage = "script"
            exec(self._code(brief["script"]), vars(sys.modules["__main__"]))
            return 0
        except BaseException as caught:
            error = caught  # Shown outside the handler, where sys.exc_info() is empty as it would be.
        try:
            if stage == "hooks":
                early = "a hook, or the building of the task, called sys.exit(), so the script did not start"
                channel.say(Record.ERROR, early if isinstance(error, SystemExit) else describe(error))
                return show(error) or 1
            if not isinstance(error, SystemExit) and os.getpid() == pid:
                note_error(report, describe(error))
            return show(error)
        finally:
            del error

    def _code(self, path: str) -> Any:
        return self._codes.pop(path, None) or hooks.compile_file(path)

    def _enter(self, variables: dict[str, str], rush_ends: float) -> None:
        environ = os.environ
        for name, value in variables.items():
            environ[name] = value
        if self._native:  # Only now, or a script's own guard would take a child that is waiting for a running copy.
            self._native.set_title(self._brief["argv"])
            if self._brief["name"]:
                self._native.set_name(self._brief["name"])
        if self._inherited:
            self._inherited.begin(variables["TASK_REPORT"], rush_ends)

    def _run_hooks(self) -> Any:
        """Returns the bootstrap's `provide`, if it has one."""
        brief = self._brief
        namespace = {}
        try:
            if not self._inherited:
                hooks.preload(brief)
            hooks.extend_path(brief["folders"], brief["last_folders"])
            if hook := brief["bootstrap_py"]:
                if brief["preload_py"] or brief["preload"]:  # The bootstrap may unset what they have printed.
                    self._report_variables()
                before = hooks.Surroundings(brief["hook_imports"] if self._inherited else ())
                namespace = hooks.run_hook(hook, self._code(hook))
                if self._inherited:
                    disturbance = before.disturbance()
                    self._channel.say(
                        Record.BOOTSTRAP_EFFECT, self._held.settle(disturbance) if self._held else disturbance
                    )
        finally:
            if brief["bootstrap_py"] or brief["preload_py"] or brief["preload"]:
                self._report_variables()
        if brief["has_hooks"]:
            self._channel.say(Record.HOOKS_DONE, "")
        self._active = namespace.get("active")
        return namespace.get("provide")

    def _report_variables(self) -> None:
        """Tell the launcher what the hooks have set, so that it can mask the secret ones."""
        given = {**self._origin[0], **self._variables}
        for name, value in os.environ.items() - given.items():
            self._channel.say(name, value)

    def _is_active(self) -> bool:
        if callable(self._active) and not self._active():
            self._channel.say(Record.SKIPPED, "")
            return False
        return True

    def _start_again(self) -> NoReturn:
        """A module of the project hides one that was imported ahead. Nothing of the user's has run yet."""
        environment, cwd = self._origin
        os.chdir(cwd)
        os.set_inheritable(CHANNEL, True)
        self._channel.say(Record.RESTARTING, "")
        argv = [*self._brief["stub"], *self._brief["argv"]]
        os.execve(argv[0], argv, {**environment, **self._variables})

    def _become_script(self) -> NoReturn:
        brief = self._brief
        for file in (sys.stdout, sys.stderr):
            file.flush()
        if brief["coerced"] and os.environ.get("LC_CTYPE") == self._origin[0].get("LC_CTYPE"):
            os.environ.pop("LC_CTYPE", None)  # Python sets it for itself where there is no locale.
        restore_signals()
        argv = brief["argv"]
        try:
            os.execvpe(argv[0], argv, {**os.environ, **brief["added"]})
        except OSError as error:
            self._channel.say(
                Record.ERROR, f"cannot start {argv[0]}: {error.strerror}; check the shebang or @interpreter"
            )
            os._exit(127 if isinstance(error, FileNotFoundError) else 126)

    def _reside(self, provide: Any, payload: str | None) -> int:
        channel, pid = self._channel, os.getpid()
        channel.fd = fcntl.fcntl(CHANNEL, fcntl.F_DUPFD_CLOEXEC, 20)
        os.close(CHANNEL)
        variables = self._variables or {k: v for k, v in os.environ.items() if k.startswith("TASK_")}
        serve = None
        while True:
            code = 0
            active = self._is_active() if not serve else None
            if active:  # A failure here ends the process, so that the next run builds it anew.
                serve = self._build(provide)
            try:
                if serve and (active or self._is_active()):
                    serve(variables, payload)
            except BaseException as error:
                code = abs(show(error))
                if isinstance(error, SystemExit) and is_from_signal_handler(error):
                    return code  # With no RUN_DONE, the run has failed whatever the code.
                if code and not isinstance(error, SystemExit):
                    channel.say(Record.ERROR, describe(error))
            if os.getpid() != pid:
                return code
            self._report_inputs()  # Those of the bootstrap, while it keeps the task from being built.
            self._report_done(code)
            try:
                if not (order := channel.receive()):
                    return 0
                previous, (variables, payload, _) = variables, order
                self._switch(previous, variables)
            except BaseException as error:  # From a signal handler.
                channel.say(Record.EXITING, "")
                return show(error)

    def _build(self, provide: Any) -> Any:
        script = self._brief["script"]
        self._inputs = self._inputs or InputRecorder(self._channel)
        module = hooks.new_module(hooks.task_module_name(script), script)
        for alias in {"__main__", "__mp_main__"} & sys.modules.keys():
            sys.modules[alias] = module  # What a pool's processes define comes back under these names.
        exec(self._code(script), vars(module))
        build = __import__("runner.sdk.class_loader", fromlist=["build"]).build
        serve = build(vars(module), provide() if callable(provide) else {})
        self._report_inputs()
        return serve

    def _report_inputs(self) -> None:
        if self._inputs:
            self._inputs.stop(follow_writes=True)
            self._inputs = None
            report_search_path(self._channel)

    def _switch(self, previous: dict[str, str], variables: dict[str, str]) -> None:
        environ = os.environ
        set_variable = self._native.set_variable if self._native else environ.__setitem__
        for name, value in variables.items():
            if previous.get(name) != value:
                set_variable(name, value)
        for name in previous.keys() - variables.keys():
            environ.pop(name, None)

    def _report_done(self, code: int) -> None:
        for file in (sys.stdout, sys.stderr):
            try:  # noqa: SIM105
                file.flush()
            except Exception:
                pass
        if len(sys.modules) != self._module_count:
            names = set(sys.modules)
            self._channel.say(Record.PROJECT_FILE, *hooks.loaded_files(names - self._told)[0])
            self._told, self._module_count = names, len(names)
        self._channel.say(Record.RUN_DONE, str(code))
