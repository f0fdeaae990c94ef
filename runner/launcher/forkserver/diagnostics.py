"""For `check`: why a Python task starts cold, or without part of its preloading. It executes nothing of the user's."""

from __future__ import annotations

from collections.abc import Sequence

from runner.launcher.forkserver.notes import read_note, under
from runner.launcher.process.command import Recipe
from runner.launcher.process.spawn import CannotStart
from runner.launcher.protocol import Program


def cold_reasons(programs: Sequence[Program], folder: str) -> dict[str, str]:
    """By task name. `folder` is the one that `LauncherClient.start` is given; it need not exist."""
    reasons = {}
    for program in programs:
        try:
            recipe = Recipe(program._replace(user=""))
            if (recipe.is_python or program.script.endswith(".py")) and (reason := _reason(recipe, folder)):
                reasons[program.task] = reason
        except CannotStart:
            continue
    return reasons


def _reason(recipe: Recipe, folder: str) -> str:
    program = recipe.program
    if recipe.why_cold:
        return f"starts cold: {recipe.why_cold}"
    refused = under(recipe.find_python(), program.hooks.preload_py or program.script)
    for subject in filter(None, (refused, program.script, program.hooks.bootstrap_py)):
        if note := read_note(folder, subject):
            return note
    if program.hooks.preload_py:
        return ""
    return recipe.not_preloaded
