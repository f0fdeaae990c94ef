"""Puts the parsed files together into a Listing, and makes the checks that span several files."""

import os
from collections.abc import Collection, Hashable, Mapping

from runner.catalog.dependencies import resolve_steps
from runner.catalog.environment.variables import environment_key, run_environment, runner_environment
from runner.catalog.parsed_file import ParsedFile
from runner.catalog.scan.copies import find_copies
from runner.catalog.sources.cron_duplicates import prevent_double_runs
from runner.catalog.sources.toml_tasks import Table, explain_unmatched
from runner.config.files import UnusableFile, current_signature, problem, shown
from runner.config.values import close_match
from runner.model.errors import UserError
from runner.model.file_signature import Signature
from runner.model.host import belongs_on
from runner.model.listing import Ignored, Listing
from runner.model.settings import Settings
from runner.model.task import Entry, Origin, Problem, TaskSpec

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
    problems: list[Problem] = []
    warnings: list[Problem] = []
    files = _without_copies(files, folders)
    for parsed in files.values():
        problems += parsed.problems
        warnings += parsed.warnings
        for entry in parsed.entries:
            name = entry.spec.name
            if name in entries:
                loser, entry = sorted((entries[name], entry), key=lambda entry: _rank(entry, settings), reverse=True)
                message = f"the name {name} is taken by {shown(entry.spec.source.file)}; rename one of the two"
                problems.append(problem(loser.spec.source.file, loser.spec.source.line, message))
            entries[name] = entry
    if len(entries) > MAX_TASKS:
        message = f"holds {len(entries):,} tasks, and the limit is {MAX_TASKS:,}; split it among several runners"
        return Listing(settings, before.entries if before else {}, (problem(settings.tasks, None, message),))
    for name, table in tables.items():
        if table.is_override and name not in entries and not table.errors:
            problems.append(problem(table.file, table.line, explain_unmatched(name, table)))
    _prevent_accidental_loops(entries, tables)
    steps = [entry.spec for entry in entries.values() if entry.spec.upstream]
    resolve_steps(entries, {spec.name: files[spec.source.file].step_tags[spec.name] for spec in steps})
    others = [name for name, entry in entries.items() if entry.spec.source.origin is not Origin.SCRIPT]
    if others:
        warnings += prevent_double_runs(entries, others, folders)
    in_use = {entries[name].spec.source.script for name in others}
    ignored = [path for path, parsed in files.items() if parsed.ignored and path not in in_use]
    return Listing(
        settings,
        _reuse_unchanged(entries, before.entries if before else {}),
        tuple(sorted(problems, key=_place)),
        tuple(sorted(dict.fromkeys(warnings), key=_place)),
        tuple(Ignored(shown(path), files[path].ignored) for path in sorted(ignored)),
        {entry.spec.name: entry for path in ignored for entry in files[path].ignored_tasks},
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
        broken = [entry._replace(problems=(warning,), fatal=True) for entry in tasks[path]]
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
            entries[name] = entry._replace(problems=(*entry.problems, problem(table.file, table.line, message)))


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


def with_env_problems(listing: Listing) -> tuple[Listing, dict[str, Signature]]:
    """Marks as broken each task whose variables cannot be read. Also gives the signature of each @envFile."""
    settings, inherited = listing.settings, runner_environment()
    host = settings.host_name
    found: dict[Hashable, Problem | None] = {}
    files: dict[str, Signature] = {}
    broken = {}
    for name, entry in listing.entries.items():
        spec = entry.spec
        # Another host's task gets that host's variables and users.
        if entry.problems or not belongs_on(spec, host):
            continue
        if (key := environment_key(spec)) not in found:
            files |= {path: current_signature(path) for path in spec.env_files if path not in files}
            # A file that is missing now may be mounted by the time of the run, which fails if it is not.
            is_complete = all(files[path] for path in spec.env_files)
            found[key] = _env_problem(spec, settings, inherited) if is_complete else None
        if cause := found[key]:
            broken[name] = entry._replace(problems=(cause,), fatal=True)
    return listing._replace(entries={**listing.entries, **broken}) if broken else listing, files


def _env_problem(spec: TaskSpec, settings: Settings, inherited: dict[str, str]) -> Problem | None:
    try:
        run_environment(spec, settings, inherited)
    except UnusableFile as error:
        return error.problem
    except UserError:
        pass  # Its @user cannot be used, which `check` and its runs report.
    return None
