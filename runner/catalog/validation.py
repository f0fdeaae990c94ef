"""Puts the parsed files together into a Listing, and makes the checks that span several files."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace

from runner.catalog.dependencies import resolve_after
from runner.catalog.header.comments import WrittenTag
from runner.catalog.parsed_file import ParsedFile
from runner.catalog.scan.copies import find_copies
from runner.catalog.sources.cron_duplicates import prevent_double_runs
from runner.catalog.sources.toml_tasks import Table, explain_unmatched
from runner.config.files import problem, shown
from runner.config.values import close_match
from runner.model.listing import Ignored, Listing
from runner.model.settings import Settings
from runner.model.task import Entry, Origin, Problem

MAX_TASKS = 50_000

_OFF = (".off", ".disabled")


def assemble(
    settings: Settings,
    files: Mapping[str, ParsedFile],
    tables: Mapping[str, Table],
    folders: Collection[str],
    before: Listing | None,
) -> Listing:
    entries: dict[str, Entry] = {}
    after_tags: dict[str, WrittenTag] = {}
    problems: list[Problem] = []
    warnings: list[Problem] = []
    ignored: list[str] = []
    files = _without_copies(files, folders)
    for path, parsed in files.items():
        problems += parsed.problems
        warnings += parsed.warnings
        if parsed.ignored:
            ignored.append(path)
        for entry in parsed.entries:
            name = entry.spec.name
            if name in entries:
                loser, entry = sorted((entries[name], entry), key=lambda entry: _rank(entry, settings), reverse=True)
                message = f"the name {name} is taken by {shown(entry.spec.source.file)}; rename one of the two"
                problems.append(problem(loser.spec.source.file, loser.spec.source.line, message))
            entries[name] = entry
            if entry.spec.after:
                after_tags[name] = files[entry.spec.source.file].after_tags[name]
            elif after_tags:
                after_tags.pop(name, None)
    if len(entries) > MAX_TASKS:
        message = f"holds {len(entries):,} tasks, and the limit is {MAX_TASKS:,}; split it among several runners"
        return Listing(settings, before.entries if before else {}, (problem(settings.tasks, None, message),))
    for name, table in tables.items():
        if table.is_override and name not in entries and not table.errors:
            problems.append(problem(table.file, table.line, explain_unmatched(name, table)))
    _prevent_accidental_loops(entries, tables)
    if after_tags:
        resolve_after(entries, after_tags)
    others = [name for name, entry in entries.items() if entry.spec.source.origin is not Origin.SCRIPT]
    if others:
        warnings += prevent_double_runs(entries, others, folders)
    in_use = {entries[name].spec.source.script for name in others}
    return Listing(
        settings,
        _reuse_unchanged(entries, before.entries if before else {}),
        tuple(sorted(problems, key=_place)),
        tuple(sorted(warnings, key=_place)),
        tuple(Ignored(shown(path), files[path].ignored) for path in sorted(ignored) if path not in in_use),
        {entry.spec.name: entry for path in ignored if path not in in_use for entry in files[path].ignored_tasks},
        frozenset(path for path, parsed in files.items() if parsed.unread),
    )


def _without_copies(files: Mapping[str, ParsedFile], folders: Collection[str]) -> Mapping[str, ParsedFile]:
    """Turns each file that is a copy of another into an ignored one, with a warning."""
    tasks = {path: parsed.entries for path, parsed in files.items() if parsed.entries}
    # A copy must not start to run while its original is being saved, or is turned off by a name such as bill.sh.off.
    inactive = {path for path, parsed in files.items() if not parsed.entries and (parsed.unread or not parsed.ignored)}
    inactive |= {path.rpartition(".")[0] for path, parsed in files.items() if parsed.ignored and path.endswith(_OFF)}
    result = dict(files)
    for path, (original, fix) in find_copies(tasks, inactive, folders).items():
        reason = f"taken for a copy of {shown(original)}; {fix} if it is a task, and delete it if not"
        warning = problem(path, None, reason)
        broken = [replace(entry, problems=(warning,), fatal=True) for entry in tasks[path]]
        result[path] = ParsedFile(warnings=[warning], ignored=reason, ignored_tasks=broken)
    return result


def _prevent_accidental_loops(entries: dict[str, Entry], tables: Mapping[str, Table]) -> None:
    """A script whose schedule stands in a table that is broken or misnamed must not run as a loop."""
    unusable = [name for name, table in tables.items() if table.is_override and (table.errors or name not in entries)]
    loops = {name: _stem(name) for name, entry in entries.items() if entry.spec.is_loop} if unusable else {}
    stems = set(loops.values())
    table_by_stem: dict[str, str] = {}
    for name in unusable[:100]:
        if name in loops or name not in entries:
            stem = _stem(name)
            table_by_stem[stem if stem in stems or len(stems) > 1000 else close_match(stem, stems)] = name
    for name, stem in loops.items():
        if (wanted := table_by_stem.get(stem)) and (wanted == name or wanted not in entries):
            entry, table = entries[name], tables[wanted]
            message = f'{name} would run as a loop without this table; correct it, and name it [tasks."{name}"]'
            entries[name] = replace(entry, problems=(*entry.problems, problem(table.file, table.line, message)))


def _stem(name: str) -> str:
    return os.path.splitext(os.path.basename(name))[0].casefold()


def _rank(entry: Entry, settings: Settings) -> tuple[int, bool, str]:
    """Of two tasks with one name, the lower rank wins: the earlier task folder, then a file over a table."""
    source = entry.spec.source
    return (settings.tasks, *settings.include).index(source.root), source.origin is Origin.SETTINGS, source.file


def _reuse_unchanged(entries: dict[str, Entry], before: Mapping[str, Entry]) -> dict[str, Entry]:
    """Sorts by name, and keeps the old object of each unchanged entry, so that callers can compare by identity."""
    result = {}
    for name in sorted(entries):
        entry, old = entries[name], before.get(name)
        result[name] = old if old is not None and (old is entry or old == entry) else entry
    return result


def _place(problem: Problem) -> tuple[str, int]:
    return problem.file, problem.line or 0
