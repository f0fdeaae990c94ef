"""For `check`: why a Python task starts cold, or without part of its preloading. It executes nothing of the user's.

Some reasons show only when a task runs. The launcher leaves those as notes, each valid until its files change.
"""

from __future__ import annotations

import marshal
import os
from binascii import crc32
from collections.abc import Sequence
from contextlib import suppress

from runner.launcher.forkserver.preload_policy import scan
from runner.launcher.process.command import Command
from runner.launcher.process.files import discard
from runner.launcher.process.sources import Signatures
from runner.launcher.process.spawn import CannotStart
from runner.launcher.protocol import Program


def cold_reasons(programs: Sequence[Program], folder: str) -> dict[str, str]:
    """By task name. `folder` is the one that `LauncherClient.start` is given; it need not exist."""
    reasons = {}
    for program in programs:
        with suppress(CannotStart):
            command = Command(program)
            if (command.is_python or program.script.endswith(".py")) and (reason := _reason(command, folder)):
                reasons[program.task] = reason
    return reasons


def _reason(command: Command, folder: str) -> str:
    program = command.program
    if command.why_cold:
        return f"starts cold: {command.why_cold}"
    refused = subject_under(command.find_python(), program.hooks.preload_py or program.script)
    for subject in filter(None, (refused, program.script, program.hooks.bootstrap_py)):
        if note := _read_note(folder, subject):
            return note
    return "" if program.hooks.preload_py else scan(command).shortfall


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
