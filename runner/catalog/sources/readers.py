"""Hands each kind of file to its reader."""

import os

from runner.catalog.environment.dotenv_file import read_env
from runner.catalog.scan.walk import FoundPath, PathKind
from runner.catalog.sources.crontab import read_crontab
from runner.catalog.sources.script import Script, read_run_parts_script, read_script
from runner.catalog.spec_builder import Defaults, ParsedFile
from runner.config.files import UnusableFile, problem


def read_file(item: FoundPath, defaults: Defaults, distrust: str) -> ParsedFile:
    """`distrust` says why root must not trust the file."""
    root, path, kind = item.root, item.path, item.kind
    name = path[len(root) :].lstrip("/")
    try:
        if kind is PathKind.SCRIPT:
            parsed = read_script(root, path, name, defaults, distrust)
        elif kind is PathKind.RUN_PARTS_SCRIPT:
            parsed = read_run_parts_script(root, path, name, defaults, distrust)
        elif kind in (PathKind.CRONTAB, PathKind.SYSTEM_CRONTAB):
            parsed = read_crontab(root, path, name, defaults, distrust, system=kind is PathKind.SYSTEM_CRONTAB)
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
    errors = Script(path).errors()
    return ParsedFile(problems=[problem(path, fault.line, fault.message) for fault in errors], ignored="a shared hook")
