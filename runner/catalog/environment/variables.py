"""Builds the environment variables that a task's runs start with."""

import os
import pwd
import re
import sys
from collections.abc import Hashable, Mapping
from contextlib import suppress

from runner.catalog.environment.accounts import account_for, can_read
from runner.catalog.environment.dotenv_file import read_env
from runner.catalog.hooks import nearest_named
from runner.config.files import UnusableFile, read_text
from runner.model.errors import UserError
from runner.model.patterns import lazy_pattern
from runner.model.settings import Settings
from runner.model.task import CRON_ORIGINS, CRON_PATH, Origin, TaskSpec

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/sbin:/bin:/usr/sbin:/usr/bin"

# These describe the runner's own process, and would mislead a run.
_NOT_INHERITED = ("NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "JOURNAL_STREAM", "PWD", "OLDPWD", "_")

# Debian's cron has PAM read the first and then the last. systemd's distributions keep the locale in the second.
LOCALE_FILES = ("/etc/environment", "/etc/locale.conf", "/etc/default/locale")

_LOCALE_NAME = lazy_pattern(r"LANG|LANGUAGE|LC_[A-Z]+")
_LOCALE_LINE = lazy_pattern(rf"""^[ \t]*(?:export[ \t]+)?({_LOCALE_NAME.pattern})=["']?([^\s"'#]*)""", re.MULTILINE)


def runner_environment() -> dict[str, str]:
    """This process's variables, less those that no run should see."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("SCRIPTRUNNER_") and name not in _NOT_INHERITED
    }


def environment_key(spec: TaskSpec) -> Hashable:
    """Tasks with equal keys have equal environments."""
    source = spec.source
    place = source.root, (source.script or source.file).rpartition("/")[0]
    return place, source.origin, source.variables, spec.user, spec.cwd, spec.env_files, spec.env


def run_environment(spec: TaskSpec, settings: Settings, inherited: Mapping[str, str]) -> dict[str, str]:
    """Raises UnusableFile if a file of variables cannot be used, and UserError if the task's user cannot be."""
    account = account_for(spec.user)
    env = _base(spec, settings, account, inherited)
    dotenv = _nearest_dotenv(spec)
    if dotenv and account.pw_uid != os.geteuid():
        _require_access(spec, account, dotenv)
    from_dotenv = read_env(dotenv, env) if dotenv else {}
    env |= from_dotenv
    env |= spec.source.variables
    for file in spec.env_files:
        # A second reading of the same file would extend PATH=/opt/bin:${PATH} twice.
        env |= from_dotenv if _is_same(file, dotenv) else read_env(file, env)
    env |= spec.env
    return env


def known_variables(spec: TaskSpec, settings: Settings) -> list[tuple[str, str]]:
    """For masking: the task's variables as this process resolves them, or as they are written if it cannot."""
    with suppress(UserError):
        return list(run_environment(spec, settings, runner_environment()).items())
    files = list(spec.env_files)
    with suppress(UserError):
        files.append(_nearest_dotenv(spec))
    pairs = [*runner_environment().items(), *spec.source.variables, *spec.env]
    for file in filter(None, files):
        with suppress(UserError):
            pairs += read_env(file).items()
    return pairs


def _base(
    spec: TaskSpec, settings: Settings, account: pwd.struct_passwd, inherited: Mapping[str, str]
) -> dict[str, str]:
    origin = spec.source.origin
    as_runner = account.pw_uid == os.geteuid()
    path = CRON_PATH if origin is Origin.CRONTAB else _SYSTEM_PATH
    env = {"HOME": account.pw_dir, "LOGNAME": account.pw_name, "SHELL": "/bin/sh", "PATH": path}
    if as_runner and origin not in CRON_ORIGINS:
        env |= inherited
    elif as_runner and settings.inherit_env:
        env |= {**({} if locale_of(inherited) else machine_locale()), **inherited, "SHELL": "/bin/sh"}
    else:
        machine = machine_locale()
        env |= locale_of(machine) or locale_of(inherited) | machine
    env |= {"PWD": spec.cwd or env["HOME"], "TASK_RUNNER_FOLDER": settings.tasks}
    if as_runner:
        env |= {"TASK_STATE_DIR": settings.state, "TASK_RUNNER_PYTHON": sys.executable}
    return env


def _nearest_dotenv(spec: TaskSpec) -> str:
    source = spec.source
    return nearest_named(source.root, os.path.dirname(source.script or source.file), ".env")


def _require_access(spec: TaskSpec, account: pwd.struct_passwd, dotenv: str) -> None:
    """Root reads the file, so it would otherwise hand its secrets to any user's task."""
    if not any(_is_same(file, dotenv) for file in spec.env_files) and not can_read(account, dotenv):
        raise UnusableFile(
            dotenv,
            None,
            f"applies to a task that runs as {spec.user}, who cannot read it; to give the task these variables, add "
            f"`@envFile {dotenv}` to it; to keep them from it, put the task in a folder with a nearer .env, "
            "which may be empty",
        )


def _is_same(file: str, dotenv: str) -> bool:
    return bool(dotenv) and os.path.realpath(file) == os.path.realpath(dotenv)


def machine_locale() -> dict[str, str]:
    """The locale variables that cron's jobs get on this machine."""
    found: dict[str, str] = {}
    for path in LOCALE_FILES:
        with suppress(UnusableFile):  # Most machines have only some of them.
            found.update(_LOCALE_LINE.findall(read_text(path, 1)))
    return {name: value for name, value in found.items() if value}


def locale_of(environment: Mapping[str, str]) -> dict[str, str]:
    """Empty unless it names a whole locale. Python sets LC_CTYPE for itself when it is started with none."""
    if not (environment.get("LANG") or environment.get("LC_ALL")):
        return {}
    return {name: value for name, value in environment.items() if _LOCALE_NAME.fullmatch(name)}
