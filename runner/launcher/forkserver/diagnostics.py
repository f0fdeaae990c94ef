"""For `check` and `show`: how a Python task starts, and why. It executes nothing of the user's.

Some reasons show only when a task runs. The launcher leaves those as notes, each valid until its files change.
"""

from __future__ import annotations

import marshal
import os
from binascii import crc32
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from runner.launcher.forkserver.plans import Plans
from runner.launcher.process.command import Command
from runner.launcher.process.files import discard
from runner.launcher.process.sources import Signatures
from runner.launcher.process.spawn import CannotStart
from runner.launcher.protocol import Program


class WarmStart(NamedTuple):
    """What a Python task's next run will get."""

    summary: str
    shortfall: str = ""  # Set if it starts cold, or if each run has to import a third-party package itself.


def warm_starts(programs: Sequence[Program], folder: str) -> dict[str, WarmStart]:
    """By task name. `folder` is the one that `LauncherClient.start` is given; it need not exist."""
    found, plans = {}, Plans(folder)
    for program in programs:
        with suppress(CannotStart):
            command = Command(program)
            if command.is_python or program.script.endswith(".py"):
                found[program.task] = _warm_start(command, plans, folder)
    return found


def cold_reasons(programs: Sequence[Program], folder: str) -> dict[str, str]:
    return {task: start.shortfall for task, start in warm_starts(programs, folder).items() if start.shortfall}


def _warm_start(command: Command, plans: Plans, folder: str) -> WarmStart:
    program = command.program
    if command.why_cold:
        return WarmStart(reason := f"starts cold: {command.why_cold}", reason)
    if note := _read_note(folder, subject_under(command.find_python(), program.hooks.preload_py or program.script)):
        return WarmStart(note, note)
    if program.persistent:
        return WarmStart("its process stays up between runs")
    if not (plan := plans.get(command)):
        return WarmStart("its imports will be learned in its next run")
    shared = 0 if program.hooks.preload_py else len(plan.parts.shareable)
    parts = [
        f"{label}: {', '.join(dict.fromkeys(step.module.partition('.')[0] for step in steps))}"
        for label, steps in (
            ("imported once", plan.steps[:shared]),
            ("imported ahead of each run", plan.steps[shared:]),
        )
        if steps
    ]
    module, _, cause = plan.not_ahead.partition(" ")
    rest = f"each run imports {module} and what follows it, since {cause}" if module else ""
    return WarmStart(
        "; ".join(filter(None, [*parts, rest])) or "it has no imports to make ahead", rest if plan.package_left else ""
    )


def _note_path(folder: str, subject: str) -> str:
    return f"{folder}/.notes/{crc32(os.fsencode(subject)):08x}"


def subject_under(python: tuple[str, ...], path: str) -> str:
    """The subject of a note that is about the file only under that interpreter."""
    return f"{python[0]} {path}"


def write_note(folder: str, subject: str, reason: str, signatures: Signatures) -> None:
    """An empty reason withdraws the note."""
    path = _note_path(folder, subject)
    if not reason:
        discard(path)
        return
    with suppress(OSError):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(path, "wb") as file:
            marshal.dump((subject, reason, dict(signatures)), file, 4)


def _read_note(folder: str, subject: str) -> str:
    try:
        with open(_note_path(folder, subject), "rb") as file:
            about, reason, signatures = marshal.load(file)
    except (OSError, EOFError, ValueError, TypeError):
        return ""
    return str(reason) if about == subject and Signatures(signatures).is_current() else ""
