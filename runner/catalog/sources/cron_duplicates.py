"""Keeps a job from running twice while it moves here from cron."""

import os
from collections.abc import Collection, Iterator
from functools import cache

from runner.catalog.scan.walk import RUN_PARTS_FOLDERS
from runner.catalog.sources import system_cron
from runner.config.files import problem
from runner.config.values import with_tilde
from runner.model.patterns import lazy_pattern
from runner.model.task import Entry, Origin, Problem, TaskSpec
from runner.schedule.cron import as_debian_reads, matched_by
from runner.schedule.expressions import MANUAL, parse

_WORD = lazy_pattern(r"""[^\s;&|()<>"'`]+""")


def prevent_double_runs(entries: dict[str, Entry], names: list[str], folders: Collection[str]) -> list[Problem]:
    """Checks the named entries against cron and the other tasks, replaces those affected, and returns warnings."""
    warnings: list[Problem] = []
    scripts = _Scripts(entries)
    cron_is_running = cache(system_cron.cron_is_running)
    has_crontab = any(entries[name].spec.source.origin is Origin.CRONTAB for name in names)
    jobs = system_cron.installed_jobs() if has_crontab else {}
    for name in names:
        entry = entries[name]
        source = entry.spec.source
        # A line with a problem goes on at its last good times, which are not known here.
        place = find_in_cron(entry.spec, jobs, at_any_time=bool(entry.problems))
        if place and cron_is_running():
            entry = entry._replace(held=hold_reason(place))
        elif not place and (place := find_in_cron(entry.spec, jobs, at_any_time=True)) and cron_is_running():
            message = f"cron runs the same command at other times, from {place}; remove it there if it moved"
            warnings.append(problem(source.file, source.line, message))
        if folder := _run_parts_folder(source.command, folders):
            message = f"the scripts of {folder} are tasks here already, and would run twice; remove this line"
            entry = entry._replace(problems=(*entry.problems, problem(source.file, source.line, message)), fatal=True)
        for other in scripts.called_by(entry.spec):
            message = f"this runs {other}, which is a task itself and so would run twice; remove this, or its tags"
            warnings.append(problem(source.file, source.line, message))
        entries[name] = entry
    return warnings


def find_in_cron(spec: TaskSpec, jobs: system_cron.Jobs, *, at_any_time: bool) -> str:
    """The place where cron has the same job, or nothing."""
    source = spec.source
    if source.origin is Origin.RUN_PARTS:
        return system_cron.installed_part(source.script)
    if source.origin is not Origin.CRONTAB or not (matches := jobs.get(system_cron.normalize_command(source.command))):
        return ""
    ours = set(map(_canonical_times, spec.timing.schedules))
    return next((place for times, place in matches if at_any_time or _canonical_times(times) in ours), "")


def hold_reason(place: str) -> str:
    return f"cron still runs it, from {place}; remove it there, and it starts here"


def _canonical_times(times: str) -> object:
    """The same for `@daily`, `0 0 * * *` and `00 00 * * *`."""
    try:
        schedule = parse(as_debian_reads(times))
    except ValueError:
        return times
    return tuple(map(matched_by, schedule.crons)) or schedule.text


def _run_parts_folder(command: str, folders: Collection[str]) -> str:
    for word in _WORD.findall(command.partition("run-parts")[2]):
        name: str = os.path.basename(word.rstrip("/"))
        if name in RUN_PARTS_FOLDERS and any(folder.endswith("/" + name) for folder in folders):
            return name
    return ""


class _Scripts:
    """The tasks that are scripts and start by themselves, by their files' names."""

    def __init__(self, entries: dict[str, Entry]) -> None:
        self._by_file: dict[str, list[TaskSpec]] = {}
        for entry in entries.values():
            spec = entry.spec
            by_itself = spec.is_loop or spec.upstream or set(spec.timing.schedules) - {MANUAL}
            if spec.source.script == spec.source.file and spec.enabled and by_itself and not entry.fatal:
                self._by_file.setdefault(spec.source.script.rpartition("/")[2], []).append(spec)

    def called_by(self, caller: TaskSpec) -> Iterator[str]:
        source = caller.source
        words = _WORD.findall(source.command) or ([source.script] if source.origin is Origin.SETTINGS else [])
        folder = caller.cwd or "~"
        for before, word in zip(["", *words], words, strict=False):
            if before == "cd":
                folder = os.path.join(folder, _home(word))
            for spec in self._by_file.get(word.rpartition("/")[2], ()):
                path = os.path.join(_home(folder), _home(word))
                if os.path.realpath(path) == os.path.realpath(spec.source.script):
                    yield spec.name


def _home(path: str) -> str:
    return os.path.expanduser(with_tilde(path))
