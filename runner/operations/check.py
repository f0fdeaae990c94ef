"""Validates a task folder, and runs nothing in it."""

import os
import queue
import shutil
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from runner.catalog.catalog import Catalog
from runner.catalog.scan.file_patterns import Matches
from runner.catalog.scan.two_cores import map_on_two_cores
from runner.config.files import UnusableFile, problem, shown
from runner.engine.command.resolver import Resolver
from runner.launcher.forkserver.diagnostics import cold_reasons
from runner.launcher.protocol import Program
from runner.model.errors import UserError
from runner.model.host import belongs_on
from runner.model.listing import Ignored, Listing
from runner.model.run import FAILURES
from runner.model.settings import Settings
from runner.model.task import Entry, Problem
from runner.notify import validation
from runner.operations import webhooks
from runner.operations.project import Flags, require_folder
from runner.operations.remembered_folder import with_task_folder
from runner.store import tasks
from runner.store.migrations import schema
from runner.store.records import output, runs
from runner.store.state import LAUNCHERS_FOLDER, State

INBOX_TIMEOUT_S = 5


class Report(NamedTuple):
    entries: list[Entry]  # Those that can start.
    problems: list[Problem]
    warnings: list[Problem]
    ignored: list[Ignored]
    cold: dict[str, str]  # By task name, why it starts cold or only partly warm.


def check(flags: Flags) -> Report:
    try:
        listing = Catalog(with_task_folder(flags), may_fork=True).scan()
    except UnusableFile as error:
        return Report([], [error.problem], [], [], {})
    require_folder(listing.settings)
    problems, programs, good = list(listing.problems), [], []
    resolver = Resolver(listing.settings)
    for _, entry in sorted(listing.entries.items()):
        problems += entry.problems
        if entry.problems:
            continue
        try:
            program = resolver.resolve(entry.spec, install=False)
            _require_on_path(program)
        except UnusableFile as error:
            problems.append(error.problem)
        except UserError as error:
            problems.append(Problem(shown(entry.spec.source.file), entry.spec.source.line or 1, str(error)))
        else:
            programs.append(program)
            good.append(entry)
    hooks = {path for program in programs for path in program.hooks if path}
    own = [program for program in programs if program.python == sys.executable]
    problems += _syntax_errors({path for program in own for path in program.hooks if path.endswith(".py")})
    problems += _failing_hooks(listing, hooks)
    problems += validation.problems(listing)
    scripts = {program.script for program in own if program.interpreter == (sys.executable,)}
    cold = cold_reasons(programs, os.path.join(listing.settings.state, LAUNCHERS_FOLDER))
    all_warnings = [*listing.warnings, *_syntax_errors(scripts), *_idle_triggers(good, listing.settings)]
    return Report(good, list(dict.fromkeys(problems)), all_warnings, list(listing.ignored), cold)


def _idle_triggers(entries: list[Entry], settings: Settings) -> Iterator[Problem]:
    """These are only warnings, since the runner may have other variables and mounts than this command."""
    for spec in (entry.spec for entry in entries if belongs_on(entry.spec, settings.host_name)):
        messages = _inbox_problems(spec.on_file) if spec.on_file else []
        if spec.webhook and not webhooks.secret_of(spec, settings):
            messages.append(f"{spec.webhook} is empty or not set, so the hook refuses every request; set it in .env")
        yield from (problem(spec.source.file, spec.source.line, message) for message in messages)


def _inbox_problems(patterns: tuple[str, ...]) -> list[str]:
    """It looks from another thread, since a mount may hang."""
    answer: queue.SimpleQueue[list[str]] = queue.SimpleQueue()
    threading.Thread(target=lambda: answer.put(Matches(patterns).problems[:1]), daemon=True).start()
    try:
        return answer.get(timeout=INBOX_TIMEOUT_S)
    except queue.Empty:
        return [f"{', '.join(patterns)} was not searched within {INBOX_TIMEOUT_S}s; check its mount"]


def _require_on_path(program: Program) -> None:
    words = list(program.interpreter)
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in " ".join(words[1:]).split() if not word.startswith("-") and "=" not in word]
    if not words or "/" in words[0] or shutil.which(words[0], path=program.env["PATH"]):
        return
    for hook in filter(None, program.hooks):
        with suppress(OSError), open(hook, "rb") as file:
            text = file.read()
            if b"PATH" in text or b"activate" in text:  # The hook may put it on PATH.
                return
    raise UserError(f"its interpreter {words[0]} is not on PATH; install it, or change the shebang or @interpreter")


def _syntax_errors(paths: set[str]) -> Iterator[Problem]:
    return filter(None, map_on_two_cores(_syntax_error, sorted(paths)))


def _syntax_error(path: str) -> Problem | None:
    try:
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            if os.fstat(file.fileno()).st_size < 1_000_000:
                compile(file.read(), path, "exec", dont_inherit=True)
    except SyntaxError as error:
        return Problem(shown(path), error.lineno, f"Python cannot read it: {error.msg}; correct that line")
    except (OSError, ValueError, RecursionError, MemoryError):
        pass  # The run itself will give a better error.
    return None


def _failing_hooks(listing: Listing, hooks: set[str]) -> Iterator[Problem]:
    """Hooks that failed in a task's latest run, and were not edited since. `check` itself runs no hook."""
    settings = listing.settings
    if not (hooks and State.exists(settings.state)):
        return
    with suppress(UserError, OSError):
        state = State(settings.state, settings.database, settings.project, migrate=False)
        if schema.stored_format(state.db) != schema.LATEST_FORMAT:
            return  # A folder may be checked with a new release while the old one still runs it.
        failing = [stats for stats in tasks.stats_by_id(state.db).values() if stats.streak]
        latest = runs.by_ids(state.db, [stats.last_run for stats in failing if stats.last_run])
        failed = [run for run in latest if run.status in FAILURES and run.task in listing.entries]
        reported: set[str] = set()
        for run in failed:
            wrote = b"".join(chunk.data for chunk in output.read(state.db, run.id)).decode(errors="replace")
            script = listing.entries[run.task].spec.source.script
            for hook in sorted(hooks - reported):
                is_blamed = hook in f"{run.reason} {wrote}" and f'File "{script}"' not in wrote
                if is_blamed and (run.started_at or 0) > os.stat(hook).st_mtime_ns // 1_000_000:
                    reported.add(hook)
                    yield Problem(
                        shown(hook), None, f"failed in run {run.id} ({run.reason}); see `scriptrunner logs {run.id}`"
                    )
