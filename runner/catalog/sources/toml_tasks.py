"""Makes tasks of the [tasks.NAME] tables of scriptrunner.toml, and reads its [defaults]."""

import json
import os
import shlex
from typing import Any, NamedTuple

from runner.catalog.header.comments import Header, HeaderError, WrittenTag
from runner.catalog.header.default_tags import why_no_default
from runner.catalog.header.tags import BY_NAME, normalize
from runner.catalog.parsed_file import Defaults, ParsedFile
from runner.catalog.sources.script import Script
from runner.catalog.spec_builder import SpecBuilder
from runner.config.files import UnusableFile, current_signature, problem, shown
from runner.config.paths import absolute
from runner.config.permissions import path_distrust_reason
from runner.config.toml_file import SettingsFile, as_text
from runner.config.values import close_match
from runner.model.patterns import lazy_pattern
from runner.model.task import Origin, Source

_PROGRAM_KEYS = ("command", "script", "call")
_NAME = lazy_pattern(r"\w[\w.:@+-]*(?:[ /]\w[\w.:@+-]*)*")
_CALL = lazy_pattern(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*:[^\W\d]\w*(?:\.[^\W\d]\w*)*")


class _Key(NamedTuple):
    spelling: str
    value: Any
    line: int | None


class Table:
    """One [tasks.NAME], with the chosen overlay on top."""

    def __init__(self, file: str, line: int | None) -> None:
        self.file, self.line = file, line
        self.keys: dict[str, _Key] = {}  # By the tag's own name, whichever alias was written.
        self.errors: list[HeaderError] = []

    @property
    def is_override(self) -> bool:
        """Without a command, script or call, it changes the tags of a task that the folder has."""
        return self.keys.keys().isdisjoint(_PROGRAM_KEYS)

    def overlay(self, keys: list[_Key]) -> None:
        layer: dict[str, _Key] = {}
        for key, value, line in keys:
            name = "task" if normalize(key) == "title" else normalize(key)
            name = BY_NAME[name].name if name in BY_NAME else name
            if name in layer:
                self.errors.append(HeaderError(line, f"{key} and {layer[name].spelling} mean the same; keep one"))
            below = self.keys[name].value if name in self.keys else None
            both_tables = isinstance(value, dict) and isinstance(below, dict)
            if error := _shape_error(name, key, value):
                self.errors.append(HeaderError(line, error, name in BY_NAME and BY_NAME[name].stops_on_error))
            else:
                layer[name] = _Key(key, below | value if both_tables else value, line)
        if not layer.keys().isdisjoint(_PROGRAM_KEYS):
            self.keys = {name: key for name, key in self.keys.items() if name not in _PROGRAM_KEYS}
        self.keys |= layer

    def tags(self) -> list[WrittenTag]:
        return [
            WrittenTag("task" if name == "task" else key, _tag_value(value), line, self.file)
            for name, (key, value, line) in self.keys.items()
            if name not in (*_PROGRAM_KEYS, "kwargs") and (name, value) != ("listener", False)
        ]


def read_tables(file: SettingsFile, env: str) -> dict[str, Table]:
    tables: dict[str, Table] = {}
    for keys, layer in file.layers(env):
        for name, given in layer.get("tasks", {}).items():
            place = (*keys, "tasks", name)
            table = tables.setdefault(name, Table(file.path, file.line(place)))
            if isinstance(given, dict):
                table.overlay([_Key(key, value, file.line((*place, key))) for key, value in given.items()])
            else:
                message = f"tasks.{name} is no table; start one task with [tasks.NAME]"
                table.errors.append(HeaderError(table.line, message))
    return tables


def read_defaults(file: SettingsFile, env: str) -> tuple[WrittenTag, ...]:
    """A mistake there concerns every task, so it raises UnusableFile, as one in a setting does."""
    table = Table(file.path, None)
    for keys, layer in file.layers(env):
        given = layer.get("defaults", {}).items()
        table.overlay([_Key(key, value, file.line((*keys, "defaults", key))) for key, value in given])
    for error in table.errors:
        raise UnusableFile(file.path, error.line, error.message)
    for name, key in table.keys.items():
        tag = BY_NAME.get(normalize(name))
        if cause := why_no_default(tag) if tag else "it says what one task runs" * (name in (*_PROGRAM_KEYS, "kwargs")):
            message = f"{key.spelling} cannot be a default, since {cause}; give it to the tasks that need it"
            raise UnusableFile(file.path, key.line, message)
    tags = [tag for tag in table.tags() if tag.value not in ("", [])]  # So that an overlay can unset one.
    root = os.path.dirname(file.path)
    for found in SpecBuilder("", Source(Origin.SETTINGS, root, file.path), root, ParsedFile()).problems_in(tags):
        raise UnusableFile(file.path, found.line, found.message)
    return tuple(tags)


def build_tasks(tables: dict[str, Table], defaults: Defaults) -> ParsedFile:
    parsed = ParsedFile()
    for name, table in tables.items():
        if table.is_override:
            parsed.problems += (problem(table.file, error.line, error.message) for error in table.errors)
            if kwargs := table.keys.get("kwargs"):
                parsed.problems.append(problem(table.file, kwargs.line, "kwargs goes with call; add that"))
            continue
        if len(name) > 200 or not _NAME.fullmatch(name):
            message = "a task's name may hold letters, digits, dots, dashes and slashes; rename it"
            parsed.problems.append(problem(table.file, table.line, message))
            continue
        root = os.path.dirname(table.file)
        header = Header(table.tags(), errors=list(table.errors))
        source = _source(table, Source(Origin.SETTINGS, root, table.file, table.line), header, parsed)
        SpecBuilder(name, source, root, parsed).finish(header, defaults)
    return parsed


def explain_unmatched(name: str, table: Table) -> str:
    """What is wrong with an override that names no task."""
    guesses = (f"is {key} meant as {word}?" for key in table.keys if (word := close_match(key, _PROGRAM_KEYS)))
    fix = next(guesses, "add one")
    return f"[tasks.{name}] has no command, script or call, and names no task of the folder; {fix}"


def _source(table: Table, source: Source, header: Header, parsed: ParsedFile) -> Source:
    kinds = [kind for kind in _PROGRAM_KEYS if kind in table.keys]
    value, line = table.keys[kinds[-1]].value, table.keys[kinds[-1]].line
    try:
        if len(kinds) > 1:
            raise ValueError(f"a task has one of command, script and call; remove {' or '.join(kinds)}")
        if "kwargs" in table.keys and kinds != ["call"]:
            raise ValueError("kwargs goes with call; use args or env here")
        if kinds == ["command"] and isinstance(value, list):
            value = shlex.join(map(as_text, value))
        if not isinstance(value, str) or not value.strip() or "\0" in value:
            raise ValueError(f'{kinds[0]} needs text; write {kinds[0]} = "..."')
        if kinds == ["command"]:
            return source._replace(command=value)
        if kinds == ["script"]:
            return _script(source, absolute(value, source.root), line, header, parsed)
        if not _CALL.fullmatch(value):
            raise ValueError('call names a module and what to call in it; write call = "pkg.mod:Class.method"')
        given = table.keys.get("kwargs", _Key("kwargs", {}, line))
        kwargs, line = given.value, given.line
        if not isinstance(kwargs, dict):
            raise ValueError("kwargs takes a table; write kwargs = { days = 7 }")
        return source._replace(call=value, kwargs=json.dumps(kwargs, default=as_text) if kwargs else "")
    except (ValueError, RecursionError) as error:
        header.add_error(line, str(error), fatal=True)
        return source


def _script(source: Source, path: str, line: int | None, header: Header, parsed: ParsedFile) -> Source:
    parsed.inputs[path] = current_signature(path)
    try:
        script = Script(path)
    except UnusableFile as error:
        header.add_error(line, f"script {shown(path)} {error.problem.message}", fatal=True)
        return source._replace(script=path)
    for reason in filter(None, (script.encoding_error(), path_distrust_reason(source.root, path))):
        header.add_error(line, f"script {shown(path)}: {reason}", fatal=True)
    return script.source(Origin.SETTINGS, source.root, parsed, source.file, source.line)


def _shape_error(name: str, key: str, value: object) -> str:
    if name in (*_PROGRAM_KEYS, "kwargs") or not isinstance(value, dict | list):
        return ""
    if isinstance(value, dict) and normalize(name) not in BY_NAME:
        return f'unknown key {key}; a name with a dot needs quotes, as in [tasks."backup.sh"]'
    if any(isinstance(item, dict | list) for item in (value.values() if isinstance(value, dict) else value)):
        return f"{key} cannot hold a list or table inside another; flatten it"
    return ""


def _tag_value(value: object) -> str | list[str] | dict[str, str]:
    if isinstance(value, dict):
        return {name: as_text(item) for name, item in value.items()}
    return [as_text(item) for item in value] if isinstance(value, list) else as_text(value)
