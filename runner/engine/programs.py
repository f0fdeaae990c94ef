"""Works out how a task's process starts: its interpreter, folder, hooks and environment."""

import os
import pwd
import shlex
import shutil
import sys
from collections.abc import Callable
from typing import Any

from runner.catalog import hooks
from runner.engine.environments import Environments
from runner.launcher.messages import Hooks, Program
from runner.model.errors import Refused
from runner.model.settings import Settings
from runner.model.task import CRON_PATH, Origin, TaskSpec

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/sbin:/bin:/usr/sbin:/usr/bin"
_CALL_SCRIPT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "scripting", "call.py")

# These describe the runner's own process, and would mislead a run.
_NOT_INHERITED = ("NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "JOURNAL_STREAM", "PWD", "OLDPWD", "_")


def stamp(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns


class Programs:
    """Gives the same Program for as long as the files behind it stay the same."""

    def __init__(self, settings: Settings, on_ready: Callable[[], None] | None = None) -> None:
        """With `on_ready`, a script's own environment is built in the background, and NotReady is raised meanwhile."""
        self.settings = settings
        self._inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("SCRIPTRUNNER_") and name not in _NOT_INHERITED
        }
        self._environments = Environments(settings.state, self._inherited, on_ready)
        self._made: dict[str, tuple[TaskSpec, object, Program]] = {}
        self._folders: dict[tuple[str, str], Any] = {}

    def look_again(self) -> None:
        """Each folder's hooks are looked up once between two calls of this."""
        self._folders.clear()

    def forget(self, name: str) -> None:
        self._made.pop(name, None)

    def resolve(self, spec: TaskSpec, install: bool = True) -> Program:
        """Raises Refused if the task cannot start. Without `install`, nothing is installed for it."""
        source = spec.source
        place = source.root, os.path.dirname(source.script or source.file)
        if place not in self._folders:
            found = hooks.nearest(*place)
            python = self._chosen_python(source.root)
            self._folders[place] = found, (stamp(found.env), stamp(python)), python
        found, _, python = self._folders[place]
        if source.inline_dependencies and not spec.interpreter and _leaves_python_open(source.shebang):
            if spec.user and _account(spec).pw_uid != os.geteuid():
                raise Refused(
                    "inline dependencies are not installed for another @user; add `@interpreter uv run --script`"
                )
            python = self._environments.python_for(source, python or sys.executable, install)
        basis = self._folders[place], python, [stamp(path) for path in spec.env_files]
        made = self._made.get(spec.name)
        if made is None or made[0] is not spec or made[1] != basis:
            made = self._made[spec.name] = spec, basis, self._program(spec, found, python)
        return made[2]

    def _chosen_python(self, root: str) -> str:
        if self.settings.python:
            found = shutil.which(self.settings.python)
            if not found:
                raise Refused(f"the `python` setting names {self.settings.python}, which is not there; correct it")
            return found
        for folder in (root, self.settings.tasks):
            if os.path.lexists(python := os.path.join(folder, ".venv", "bin", "python")):
                return python
        return ""

    def _program(self, spec: TaskSpec, found: Any, python: str) -> Program:
        source, account = spec.source, _account(spec)
        env = self._environment(spec, account, found.env, python)
        cwd = spec.cwd or env.get("HOME") or account.pw_dir
        if not os.path.isdir(cwd):
            if spec.cwd:
                raise Refused(f"its working folder {cwd} is not there; create it, or change @cwd")
            cwd = "/"  # A system user with no home.
        env["PWD"] = cwd
        python = python or sys.executable
        script, args = source.script, spec.args
        if source.call:
            script, args = _CALL_SCRIPT, (source.call, source.kwargs or "{}", source.root)
        elif source.command:
            command = source.command
            if source.origin is Origin.SETTINGS:
                command = command.replace("@python", shlex.quote(sys.executable))
            args = (f"{command} {shlex.join(args)}" if args else command,)
        interpreter = _interpreter(spec, env, python)
        if python in interpreter and not os.path.exists(python):
            raise Refused(f"{python} leads to a Python that is gone; make that virtual environment afresh")
        _require(interpreter, cwd)
        return Program(
            task=spec.name,
            interpreter=interpreter,
            script=script,
            args=args,
            cwd=cwd,
            env=env,
            python=python,
            stamp=source.stamp if source.script else (),
            hooks=Hooks(found.bootstrap_sh, found.preload_py, found.bootstrap_py),
            stdin=source.stdin,
            user=spec.user if account.pw_uid != os.geteuid() else "",
            secrets=spec.secrets,
            timeout=spec.timeout,
            memory_limit=spec.memory_limit,
            nice=spec.nice,
            warm=spec.warm,
            preload=spec.preload,
            resident=source.resident,
        )

    def _environment(self, spec: TaskSpec, account: pwd.struct_passwd, env_hook: str, python: str) -> dict[str, str]:
        origin = spec.source.origin
        as_under_cron = origin in (Origin.CRONTAB, Origin.RUN_PARTS)
        as_runner = account.pw_uid == os.geteuid()
        inherits = as_runner and (self.settings.inherit_env or not as_under_cron)
        path = CRON_PATH if origin is Origin.CRONTAB else _SYSTEM_PATH
        env = {"HOME": account.pw_dir, "LOGNAME": account.pw_name, "SHELL": "/bin/sh", "PATH": path}
        if inherits:
            env |= self._inherited
        if as_under_cron:
            env["SHELL"] = "/bin/sh"
        if as_runner:
            env |= {"TASK_STATE_DIR": self.settings.state, "TASK_RUNNER_PYTHON": sys.executable}
        if env_hook:
            env |= hooks.read_env(env_hook)
        env |= spec.source.variables
        for file in spec.env_files:
            env |= hooks.read_env(file)
        env |= spec.env
        if python and not as_under_cron:
            env["PATH"] = os.path.dirname(python) + os.pathsep + env["PATH"]
        return env


def _account(spec: TaskSpec) -> pwd.struct_passwd:
    try:
        if not spec.user:
            return pwd.getpwuid(os.geteuid())
        account = pwd.getpwnam(spec.user)
    except KeyError:
        if spec.user:
            raise Refused(f"there is no user {spec.user} on this host; create it, or name another") from None
        # Containers often run under an id that has no name.
        return pwd.struct_passwd((str(os.geteuid()), "", os.geteuid(), os.getegid(), "", "/", "/bin/sh"))
    if os.geteuid() not in (0, account.pw_uid):
        raise Refused(f"only root can run it as {spec.user}; run scriptrunner as root, or as that user")
    return account


def _leaves_python_open(shebang: tuple[str, ...]) -> bool:
    """A shebang that names one Python by its path has made its choice of environment."""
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
        raise Refused(
            f"its interpreter {interpreter[0]} is not there; install it, or change the shebang or @interpreter"
        )
