"""Hands each kind of file to its reader."""

import os

from runner.catalog.environment.dotenv_file import read_env
from runner.catalog.parsed_file import Defaults, ParsedFile, TaskFile
from runner.catalog.scan.walk import FoundPath, PathKind
from runner.catalog.sources.crontab import CrontabReader
from runner.catalog.sources.script import Script, read_run_parts_script, read_script
from runner.config.files import UnusableFile, problem


def read_file(item: FoundPath, defaults: Defaults, distrust: str) -> ParsedFile:
    path, kind = item.path, item.kind
    name = path[len(item.root) :].lstrip("/")
    file = TaskFile(item.root, path, name, distrust)
    try:
        if kind is PathKind.SCRIPT:
            parsed = read_script(file, defaults)
        elif kind is PathKind.RUN_PARTS_SCRIPT:
            parsed = read_run_parts_script(file, defaults)
        elif kind in (PathKind.CRONTAB, PathKind.SYSTEM_CRONTAB):
            parsed = CrontabReader(file, defaults, system=kind is PathKind.SYSTEM_CRONTAB).read()
        elif kind is PathKind.HOOK:
            parsed = _check_hook(path, distrust)
        elif kind is PathKind.BROKEN:
            raise UnusableFile(path, None, item.reason)
        else:
            return ParsedFile(ignored=item.reason or "only the scriptrunner.toml at the top of the task folder is read")
        if parsed.entries and not name.isprintable() and any(c < " " or "\ud800" <= c <= "\udfff" for c in name):
            raise UnusableFile(path, None, "its name holds a control character, or is not UTF-8; rename it")
    except UnusableFile as error:
        return ParsedFile(problems=[error.problem])
    return parsed


def _check_hook(path: str, distrust: str) -> ParsedFile:
    if distrust:
        raise UnusableFile(path, None, distrust)
    if os.path.basename(path) == ".env":
        read_env(path)
        return ParsedFile(ignored="variables for the tasks")
    message = Script(path).encoding_error()
    return ParsedFile(problems=[problem(path, 1, message)] if message else [], ignored="a shared hook")
