"""Makes tasks of the [tasks.NAME] tables of scriptrunner.toml."""

import json
import os
import re
import shlex
from dataclasses import replace
from typing import Any

from runner.catalog.header.comments import Header, HeaderError, WrittenTag
from runner.catalog.header.tags import BY_NAME, normalize
from runner.catalog.sources.script import Script
from runner.catalog.spec_builder import Defaults, ParsedFile, SpecBuilder
from runner.config.files import UnusableFile, absolute, problem, shown, status_of
from runner.config.permissions import path_distrust_reason
from runner.config.toml_file import SettingsFile, as_text
from runner.config.values import close_match
from runner.model.file_signature import signature
from runner.model.task import Origin, Source

_PROGRAM_KEYS = ("command", "script", "call")
_NAME = re.compile(r"\w[\w.:@+-]*(?:[ /]\w[\w.:@+-]*)*")
_CALL = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*:[^\W\d]\w*(?:\.[^\W\d]\w*)*")


class Table:
    """One [tasks.NAME], with the chosen overlay on top."""

    def __init__(self, file: str, line: int | None) -> None:
        self.file, self.line = file, line
        self.keys: dict[str, tuple[str, Any, int | None]] = {}  # Each as it is spelled, with its value and line.
        self.errors: list[HeaderError] = []

    @property
    def is_override(self) -> bool:
        """Without a command, script or call, it changes the tags of a task that the folder has."""
        return self.keys.keys().isdisjoint(_PROGRAM_KEYS)

    def overlay(self, keys: list[tuple[str, Any, int | None]]) -> None:
        layer: dict[str, tuple[str, Any, int | None]] = {}
        for key, value, line in keys:
            name = "task" if normalize(key) == "title" else normalize(key)
            name = BY_NAME[name].name if name in BY_NAME else name
            if name in layer:
                self.errors.append(HeaderError(line, f"{key} and {layer[name][0]} mean the same; keep one"))
            below = self.keys.get(name, ("", None))[1]
            both_tables = isinstance(value, dict) and isinstance(below, dict)
            if fault := _shape_error(name, key, value):
                self.errors.append(HeaderError(line, fault, name in ("enabled", "until", "user")))
            else:
                layer[name] = (key, below | value if both_tables else value, line)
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
                table.overlay([(key, value, file.line((*place, key))) for key, value in given.items()])
            else:
                table.errors.append(
                    HeaderError(table.line, f"tasks.{name} is no table; start one task with [tasks.NAME]")
                )
    return tables


def build_tasks(tables: dict[str, Table], defaults: Defaults) -> ParsedFile:
    parsed = ParsedFile()
    for name, table in tables.items():
        if table.is_override:
            stray = (
                [HeaderError(table.keys["kwargs"][2], "kwargs goes with call; add that")]
                if "kwargs" in table.keys
                else []
            )
            parsed.problems += (problem(table.file, fault.line, fault.message) for fault in table.errors + stray)
            continue
        if len(name) > 200 or not _NAME.fullmatch(name):
            message = "a task's name may hold letters, digits, dots, dashes and slashes; rename it"
            parsed.problems.append(problem(table.file, table.line, message))
            continue
        root = os.path.dirname(table.file)
        header = Header(table.tags(), errors=list(table.errors))
        source = _source(table, Source(Origin.SETTINGS, root, table.file, table.line), header, parsed)
        group, _, title = name.rpartition("/")
        SpecBuilder(name, source, root, parsed, title=title, group=group).finish(header, defaults)
    return parsed


def unmatched(name: str, table: Table) -> str:
    """What is wrong with an override that names no task."""
    guess = next(
        (f"; is {key} meant as {word}?" for key in table.keys if (word := close_match(key, _PROGRAM_KEYS))), ""
    )
    return f"[tasks.{name}] has no command, script or call, and names no task of the folder{guess or '; add one'}"


def _source(table: Table, source: Source, header: Header, parsed: ParsedFile) -> Source:
    kinds = [kind for kind in _PROGRAM_KEYS if kind in table.keys]
    _, value, line = table.keys[kinds[-1]]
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
            return replace(source, command=value)
        if kinds == ["script"]:
            return _script(source, absolute(value, source.root), line, header, parsed)
        if not _CALL.fullmatch(value):
            raise ValueError('call names a module and what to call in it; write call = "pkg.mod:Class.method"')
        _, kwargs, line = table.keys.get("kwargs", ("", {}, line))
        if not isinstance(kwargs, dict):
            raise ValueError("kwargs takes a table; write kwargs = { days = 7 }")
        return replace(source, call=value, kwargs=json.dumps(kwargs, default=as_text) if kwargs else "")
    except (ValueError, RecursionError) as error:
        header.errors.append(HeaderError(line, str(error), True))
        return source


def _script(source: Source, path: str, line: int | None, header: Header, parsed: ParsedFile) -> Source:
    parsed.inputs[path] = signature(status_of(path))
    try:
        script = Script(path)
    except UnusableFile as error:
        header.errors.append(HeaderError(line, f"script {shown(path)} {error.problem.message}", True))
        return replace(source, script=path)
    reasons = [fault.message for fault in script.errors()] + [path_distrust_reason(source.root, path)]
    header.errors += (HeaderError(line, f"script {shown(path)}: {reason}", True) for reason in reasons if reason)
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
