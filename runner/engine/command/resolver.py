"""Works out how a task's process starts: its interpreter, folder, hooks and environment."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable
from typing import NamedTuple

from runner.catalog import hooks
from runner.catalog.environment.accounts import account_for
from runner.catalog.environment.variables import environment_key, run_environment, runner_environment
from runner.catalog.scan.open_files import is_incomplete
from runner.engine.command.virtualenvs import NotReady, Virtualenvs
from runner.launcher.protocol import Account, Hooks, Program
from runner.model.block_reason import Block, BlockReason
from runner.model.errors import UserError
from runner.model.file_signature import content_part, signature_of
from runner.model.patterns import lazy_pattern
from runner.model.settings import Settings
from runner.model.task import CRON_ORIGINS, Origin, TaskSpec
from runner.model.trigger import Trigger
from runner.schedule.expressions import REBOOT
from runner.store.folder.runner_directory import relay_prefix

_CALL_SCRIPT = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "sdk", "call.py")
_PYTHON_WORD = lazy_pattern(r"(?<![\w.@/-])@python(?![\w./-])")  # Not the one in ops@python.org.
# Words and quotes in which a shell would expand nothing.
_PLAIN_PYTHON_COMMAND = lazy_pattern(r"""@python (?!.*@python)(?:[\w @%+=:,./-]|'[^']*'|"[^"$`\\]*")+""")


class _Folder(NamedTuple):
    hooks: hooks.Hooks
    python: str  # From the `python` setting or a .venv. Empty if there is neither.


class Resolver:
    """Resolves tasks from the files as they are now, and gives the same Program object while the result is equal."""

    def __init__(self, settings: Settings, on_ready: Callable[[], None] | None = None) -> None:
        """With `on_ready`, a script's own environment is built in the background, and NotReady is raised meanwhile."""
        self.settings = settings
        self._inherited = runner_environment()
        self._environments = Virtualenvs(settings.state, self._inherited, on_ready)
        self._latest: dict[str, Program] = {}
        self._folders: dict[tuple[str, str], _Folder] = {}
        self._variables: dict[object, dict[str, str]] = {}

    def refresh(self) -> None:
        """Forget what tasks share (hooks, .venv, variables). It is looked up once between two calls of this."""
        self._folders.clear()
        self._variables.clear()

    def forget(self, name: str) -> None:
        self._latest.pop(name, None)

    def resolve_for_start(self, spec: TaskSpec) -> Program | Block:
        """As `resolve`, but it also checks that the files are complete, and still those that the catalog read."""
        source = spec.source
        if is_incomplete(source.script):
            return Block(BlockReason.BEING_WRITTEN)
        if source.stamp and content_part(signature_of(source.script)) != source.stamp:
            return Block(BlockReason.SCRIPT_CHANGED)
        try:
            program = self.resolve(spec)
        except NotReady:
            return Block(BlockReason.INSTALLING)
        except UserError as error:
            return Block(BlockReason.CANNOT_START, str(error))
        return Block(BlockReason.HOOK_BEING_WRITTEN) if any(map(is_incomplete, program.hooks)) else program

    def resolve(self, spec: TaskSpec, install: bool = True) -> Program:
        """Raises UserError if the task cannot start. Without `install`, nothing is installed for it."""
        source = spec.source
        place = source.root, os.path.dirname(source.script or source.file)
        if place not in self._folders:
            self._folders[place] = _Folder(hooks.nearest(*place), self._chosen_python(source.root))
        found, python = self._folders[place]
        if (key := environment_key(spec)) not in self._variables:
            self._variables[key] = run_environment(spec, self.settings, self._inherited)
        account = _other_user(spec)
        if source.inline_dependencies and not spec.interpreter and _leaves_python_open(source.shebang):
            if account:
                raise UserError(
                    "inline dependencies are not installed for another @user; add `@interpreter uv run --script`"
                )
            python = self._environments.python_for(source, python or sys.executable, install)
        env = self._variables[key].copy()
        if account:
            env["TASK_RELAY"] = relay_prefix(self.settings.state)
        program = _program(spec, found, python, env, account)
        if program != self._latest.get(spec.name):
            self._latest[spec.name] = program
        return self._latest[spec.name]

    def _chosen_python(self, root: str) -> str:
        if self.settings.python:
            found = shutil.which(self.settings.python)
            if not found:
                raise UserError(f"the `python` setting names {self.settings.python}, which is not there; correct it")
            return found
        for folder in (root, self.settings.tasks):
            if os.path.lexists(python := os.path.join(folder, ".venv", "bin", "python")):
                return python
        return ""


def _program(spec: TaskSpec, found: hooks.Hooks, python: str, env: dict[str, str], account: Account | None) -> Program:
    source = spec.source
    if python and source.origin not in CRON_ORIGINS:
        env["PATH"] = os.path.dirname(python) + os.pathsep + env["PATH"]
    cwd = spec.cwd or env["HOME"] or account_for(spec.user).pw_dir
    if not os.path.isdir(cwd):
        if spec.cwd:
            raise UserError(f"its working folder {cwd} is not there; create it, or change @cwd")
        cwd = "/"  # A system user with no home.
    env["PWD"] = cwd
    python = python or sys.executable
    script, args = source.script, spec.args
    names_python = source.origin is Origin.SETTINGS and _PYTHON_WORD.search(source.command)
    interpreter = _interpreter(spec, env, python)
    if source.call:
        script, args = _CALL_SCRIPT, (source.call, source.kwargs or "{}", source.root)
    elif names_python and (words := _script_and_arguments(spec, found, cwd)):
        interpreter, script, args = (python,), words[0], (*words[1:], *args)
        found = found._replace(preload_py="")  # As for any other command.
    elif source.command:
        command = _PYTHON_WORD.sub(lambda _: shlex.quote(python), source.command) if names_python else source.command
        args = (f"{command} {shlex.join(args)}" if args else command,)
    if (names_python or python in interpreter) and not os.path.exists(python):
        raise UserError(f"{python} leads to a Python that is gone; make that virtual environment afresh")
    _require(interpreter, cwd)
    return Program(
        task=spec.name,
        interpreter=interpreter,
        script=script,
        args=args,
        cwd=cwd,
        env=env,
        python=python,
        signature=source.stamp if source.script else (),
        hooks=Hooks(found.bootstrap_sh, found.preload_py, found.bootstrap_py),
        stdin=source.stdin,
        account=account,
        secrets=spec.secrets,
        timeout=spec.timeout,
        memory_limit=spec.memory_limit,
        nice=spec.nice,
        warm=spec.warm,
        preload=spec.preload,
        persistent=source.resident,
        root=source.root if source.origin not in CRON_ORIGINS else "",
        runs_once=spec.triggers == (Trigger.SCHEDULE,) and spec.timing.schedules == (REBOOT,),
    )


def _script_and_arguments(spec: TaskSpec, found: hooks.Hooks, cwd: str) -> list[str]:
    """For a command such as `@python report.py --all`, which needs no shell and so can start warm. Else empty."""
    needs_shell = spec.interpreter or found.bootstrap_sh or found.bootstrap_py
    if needs_shell or not spec.warm or not _PLAIN_PYTHON_COMMAND.fullmatch(spec.source.command):
        return []
    words = shlex.split(spec.source.command)[1:]
    is_script = words and words[0].endswith(".py") and os.path.isfile(script := os.path.join(cwd, words[0]))
    return [script, *words[1:]] if is_script else []


def _other_user(spec: TaskSpec) -> Account | None:
    """The task's user, unless that is the runner's own."""
    if not spec.user or (user := account_for(spec.user)).pw_uid == os.geteuid():
        return None
    return Account(user.pw_uid, user.pw_gid, tuple(os.getgrouplist(user.pw_name, user.pw_gid)))


def _leaves_python_open(shebang: tuple[str, ...]) -> bool:
    """False for a #! line that names one Python by its path: the script has chosen its environment."""
    return not shebang or os.path.basename(shebang[0]) in ("env", "uv")


def _interpreter(spec: TaskSpec, env: dict[str, str], python: str) -> tuple[str, ...]:
    source = spec.source
    if source.command:
        return (*(spec.interpreter or (env["SHELL"] if source.origin is Origin.CRONTAB else "/bin/sh",)), "-c")
    if spec.interpreter:
        return spec.interpreter
    if source.call or (source.inline_dependencies and _leaves_python_open(source.shebang)):
        return (python,)
    if source.shebang:
        return source.shebang
    return {".py": (python,), ".sh": ("bash",)}.get(os.path.splitext(source.script)[1].lower(), ())


def _require(interpreter: tuple[str, ...], cwd: str) -> None:
    """Only a path can be checked here: a hook may yet put a bare name on PATH."""
    if interpreter and "/" in interpreter[0] and not os.access(os.path.join(cwd, interpreter[0]), os.X_OK):
        raise UserError(
            f"its interpreter {interpreter[0]} is not there; install it, or change the shebang or @interpreter"
        )
