"""The table of settings, and how flags, scriptrunner.toml and SCRIPTRUNNER_* variables are merged."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from runner.config import values
from runner.config.files import UnusableFile, inside, shown
from runner.config.paths import absolute, task_folder
from runner.config.toml_file import Keys, SettingsFile, as_text
from runner.model.errors import UserError, WrongUse
from runner.model.hashes import sha256
from runner.model.settings import Settings
from runner.schedule.durations import parse_duration


class Setting(NamedTuple):
    parse: Callable[[str], Any]
    example: str  # As TOML.
    many: bool = False  # It takes a list, and `parse` gives a tuple.
    path: bool = False


def _interval(text: str) -> int:
    if (interval := parse_duration(text)) < 100:
        raise ValueError(f"{values.quote(text)} is shorter than 100ms")
    return interval


def _address(text: str) -> str:
    match = re.fullmatch(r"(?:(?:\[[0-9A-Fa-f:.]+\]|[\w.-]*):)?([0-9]{1,5})", text)
    if not match or int(match[1]) > 65535:
        raise ValueError(f"{values.quote(text)} is not [HOST:]PORT")
    return text


def _queue_limits(text: str) -> tuple[tuple[str, int], ...]:
    pairs = (part.partition("=") for part in values.comma_list(text))
    return tuple((values.label(name.strip()), _count(limit.strip())) for name, _, limit in pairs)


def _log_level(text: str) -> str:
    return values.choice("debug", "info", "warning", "error")("warning" if text.lower() == "warn" else text)


_count = values.whole_number(1, 100_000)

SETTINGS = {
    "project": Setting(values.matching(r"\w[\w. -]{0,62}", "a name of letters, digits, dots and dashes"), '"shop"'),
    "state": Setting(str, '"/var/lib/scriptrunner"', path=True),
    "database": Setting(values.matching(r"postgres(ql)?://.*", "a postgresql:// URL"), '"postgresql://db/jobs"'),
    "host": Setting(values.label, '"web-1"'),
    "lease": Setting(_interval, '"30s"'),
    "lock_lease": Setting(_interval, '"10m"'),
    "recursive": Setting(values.boolean, "false"),
    "include": Setting(lambda text: (text,), '["../more-tasks"]', many=True, path=True),
    "timezone": Setting(values.zone, '"Europe/Zurich"'),
    "cwd": Setting(str, '"/srv/shop"', path=True),
    "python": Setting(str, '"/srv/shop/.venv/bin/python"', path=True),
    "inherit_env": Setting(values.boolean, "true"),
    "start_paused": Setting(values.boolean, "true"),
    "max_parallel": Setting(_count, "16"),
    "queues": Setting(_queue_limits, "{ mail = 2 }", many=True),
    "rescan_tasks": Setting(_interval, '"2s"'),
    "rescan_others": Setting(_interval, '"5m"'),
    "keep_for": Setting(_interval, '"90 days"'),
    "keep_runs": Setting(values.whole_number(1, 10**12), "50000"),
    "keep_output": Setting(values.size, '"200MB"'),
    "log_file": Setting(str, '"/var/log/scriptrunner.log"', path=True),
    "log_level": Setting(_log_level, '"debug"'),
    "log_format": Setting(values.choice("text", "json"), '"json"'),
    "passthrough": Setting(values.boolean, "true"),
    "web": Setting(_address, '"8080"'),
    "web_url": Setting(values.http_url, '"https://example.org/tasks"'),
    "notify": Setting(values.urls, '["ntfys://ntfy.example.org/ops"]', many=True),
    "alert_templates": Setting(str, '"_alerts"', path=True),
    "smtp": Setting(values.matching(r"[a-z]+://\S+", "a URL"), '"smtp://localhost:25"'),
}


def load_settings(flags: Mapping[str, object]) -> Settings:
    """Flags override the file, and the file overrides the variables. No file or folder is created."""
    try:
        return merge(flags, SettingsFile(task_folder(flags)))
    except OSError as error:
        raise UserError(f"{shown(task_folder(flags))}: the settings cannot be read ({error.strerror})") from None


def merge(flags: Mapping[str, object], file: SettingsFile) -> Settings:
    tasks = os.path.dirname(file.path)
    env = _choose_overlay(flags, file)
    given = dict(_from_variables())
    for keys, table in file.layers(env):
        for name, value in _from_table(file, keys, table):
            given[name] = tuple(dict(given.get(name, ()) + value).items()) if name == "queues" else value
    given.update(_from_flags(flags))
    if given.get("database") and not given.get("project"):
        raise WrongUse(
            "a database needs a project name, by which the hosts find each other; "
            f'add project = "NAME" to {shown(file.path)}, or set SCRIPTRUNNER_PROJECT'
        )
    state = given.pop("state", "")
    if state and inside(state, tasks):
        raise WrongUse(
            f"the state folder {shown(state)} is inside the task folder, where a deploy may replace it; "
            "name one outside it"
        )
    return Settings(tasks, state or _derive_state(tasks, given.get("project", "")), bool(state), env=env, **given)


def variables_in_effect(flags: Mapping[str, object]) -> dict[str, str]:
    """The SCRIPTRUNNER_* variables that no flag or file overrides, written so that they hold in any working folder."""
    file = SettingsFile(task_folder(flags))
    layers = file.layers(_choose_overlay(flags, file))
    in_file = {name for keys, table in layers for name, _ in _from_table(file, keys, table)} - {"queues"}
    found = {"SCRIPTRUNNER_ENV": os.environ.get("SCRIPTRUNNER_ENV", "")}
    for name, value in _from_variables():
        if name not in in_file and flags.get(name) is None:
            variable = f"SCRIPTRUNNER_{name.upper()}"
            is_path = SETTINGS[name].path
            found[variable] = ":".join(value) if name == "include" else value if is_path else os.environ[variable]
    return {variable: text for variable, text in found.items() if text}


def _derive_state(tasks: str, project: str) -> str:
    readable = "-".join(re.findall(r"[A-Za-z0-9]+", tasks))[-60:].lstrip("-") or "root"
    name = project or f"{readable}-{sha256(os.fsencode(tasks)).hexdigest()[:10]}"
    home = os.environ.get("XDG_STATE_HOME", "")
    return absolute(os.path.join(home if os.path.isabs(home) else "~/.local/state", "scriptrunner", name))


def _choose_overlay(flags: Mapping[str, object], file: SettingsFile) -> str:
    overlays = file.data.get("env", {})
    if not isinstance(overlays, dict) or not all(isinstance(table, dict) for table in overlays.values()):
        raise file.error_at(("env",), "env holds only [env.NAME] tables, which --env chooses; put variables in .env")
    for name, table in overlays.items():
        dict(_from_table(file, ("env", name), table))  # A mistake must show before the overlay is deployed.
    env = str(flags.get("env") or os.environ.get("SCRIPTRUNNER_ENV", ""))
    if env and env not in overlays and (overlays or flags.get("env")):
        fix = f"choose one of {', '.join(overlays)}" if overlays else "add it, or leave --env out"
        raise UnusableFile(file.path, None, f"there is no [env.{env}]; {fix}")
    return env


def _from_variables() -> Iterator[tuple[str, Any]]:
    for name in SETTINGS:
        variable = f"SCRIPTRUNNER_{name.upper()}"
        if text := os.environ.get(variable):
            try:
                yield name, _parse(name, text.split(":") if name == "include" else text)
            except ValueError as error:
                raise UserError(f"{variable}: {error}; correct or unset the variable") from None


def _from_flags(flags: Mapping[str, object]) -> Iterator[tuple[str, Any]]:
    for name, value in flags.items():
        if value is None or name in ("tasks", "env"):
            continue
        try:
            yield name, _parse(name, value)
        except ValueError as error:
            raise WrongUse(f"--{name.replace('_', '-')}: {error}") from None


def _from_table(file: SettingsFile, keys: Keys, table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for key, value in table.items():
        name, place = key.lower().replace("-", "_"), (*keys, key)
        if key == "tasks":
            if not isinstance(value, dict):
                raise file.error_at(place, "tasks holds only tables; start each task with [tasks.NAME]")
        elif key == "defaults":
            if not isinstance(value, dict):
                raise file.error_at(place, "defaults is one table of tags; start it with [defaults]")
        elif name in seen:
            raise file.error_at(place, f"{name} is set twice; keep one")
        elif name in SETTINGS:
            seen.add(name)
            try:
                yield name, _parse(name, value, os.path.dirname(file.path))
            except ValueError as error:
                raise file.error_at(place, f"{key}: {error}; for example, {name} = {SETTINGS[name].example}") from None
        elif key != "env" or keys:
            guess = values.close_match(name, [*SETTINGS, "tasks", "defaults", *([] if keys else ["env"])])
            fix = f"did you mean {guess}?" if guess else f"the settings are {', '.join(SETTINGS)}"
            raise file.error_at(place, f"unknown setting {key}; {fix}")


def _parse(name: str, value: object, base: str = "") -> Any:
    setting = SETTINGS[name]
    if name == "queues" and isinstance(value, dict):
        value = [f"{queue}={as_text(limit)}" for queue, limit in value.items()]
    if value == "" and getattr(Settings("", ""), name) in ("", ()):
        return () if setting.many else ""  # So that an overlay can unset it.

    def one(item: object) -> Any:
        text = as_text(item).strip()
        if "\0" in text:
            raise ValueError("it holds a NUL character")
        is_program = name == "python" and "/" not in text
        return setting.parse(absolute(text, base) if setting.path and not is_program else text)

    if not setting.many:
        return one(value)
    return tuple(part for item in (value if isinstance(value, list | tuple) else [value]) for part in one(item))
