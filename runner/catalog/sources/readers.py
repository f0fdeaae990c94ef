"""Hands each kind of file to its reader."""

import os

from runner.catalog.hooks import read_env
from runner.catalog.scan.walk import Item, Kind
from runner.catalog.sources.crontab import read_crontab
from runner.catalog.sources.script import Script, read_part, read_script
from runner.catalog.spec_builder import Defaults, Findings
from runner.config.files import BadFile, problem


def read_item(item: Item, defaults: Defaults, unsafe: str) -> Findings:
    """`unsafe` says why root must not trust the file."""
    root, path, kind = item.root, item.path, item.kind
    name = path[len(root) :].lstrip("/")
    try:
        if kind is Kind.SCRIPT:
            findings = read_script(root, path, name, defaults, unsafe)
        elif kind is Kind.PART:
            findings = read_part(root, path, name, defaults, unsafe)
        elif kind in (Kind.CRONTAB, Kind.SYSTEM_CRONTAB):
            findings = read_crontab(root, path, name, defaults, unsafe, system=kind is Kind.SYSTEM_CRONTAB)
        elif kind is Kind.HOOK:
            findings = _check_hook(path, unsafe)
        elif kind is Kind.BROKEN:
            raise BadFile(path, None, item.reason)
        else:
            return Findings(ignored=item.reason or "only the scriptrunner.toml at the top of the task folder is read")
        if findings.entries and not name.isprintable() and any(c < " " or "\ud800" <= c <= "\udfff" for c in name):
            raise BadFile(path, None, "its name holds a control character, or is not UTF-8; rename it")
    except BadFile as error:
        return Findings(problems=[error.problem])
    return findings


def _check_hook(path: str, unsafe: str) -> Findings:
    if unsafe:
        raise BadFile(path, None, unsafe)
    if os.path.basename(path) == ".env":
        read_env(path)
        return Findings(ignored="variables for the tasks")
    faults = Script(path).faults()
    return Findings(problems=[problem(path, fault.line, fault.message) for fault in faults], ignored="a shared hook")
