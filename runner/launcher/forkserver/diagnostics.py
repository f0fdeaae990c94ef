"""For `check`: why a Python task starts cold, or without part of its preloading. It executes nothing of the user's."""

from __future__ import annotations

from collections.abc import Sequence

from runner.launcher.forkserver.notes import read_note, subject_under
from runner.launcher.forkserver.preload_policy import scan
from runner.launcher.process.command import Command
from runner.launcher.process.spawn import CannotStart
from runner.launcher.protocol import Program


def cold_reasons(programs: Sequence[Program], folder: str) -> dict[str, str]:
    """By task name. `folder` is the one that `LauncherClient.start` is given; it need not exist."""
    reasons = {}
    for program in programs:
        try:
            command = Command(program)
            if (command.is_python or program.script.endswith(".py")) and (reason := _reason(command, folder)):
                reasons[program.task] = reason
        except CannotStart:
            continue
    return reasons


def _reason(command: Command, folder: str) -> str:
    program = command.program
    if command.why_cold:
        return f"starts cold: {command.why_cold}"
    refused = subject_under(command.find_python(), program.hooks.preload_py or program.script)
    for subject in filter(None, (refused, program.script, program.hooks.bootstrap_py)):
        if note := read_note(folder, subject):
            return note
    return "" if program.hooks.preload_py else scan(command).shortfall
