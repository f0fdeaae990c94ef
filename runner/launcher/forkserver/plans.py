"""What was learned of each task's imports. A plan is kept in a file, until anything that it depends on changes.

The steps come from a run's own process (child/ahead/learner.py), which may be another user's. They go back only to
processes of the same task.
"""

from __future__ import annotations

import marshal
import os
import sys
import time
from contextlib import suppress
from functools import cached_property

from runner.launcher.child.ahead.step import Sharing, Step, digest
from runner.launcher.child.channel import Fault, Record
from runner.launcher.process.command import Command
from runner.launcher.process.files import PACKAGE, discard
from runner.launcher.process.sources import Sources

FORMAT = 3  # Plans of another format are learned again.
VOLATILE_AFTER_CHANGES = 2  # A file that has outdated this many plans in a row, each before its first use.

MAX_AGE_S = 100 * 86400  # Older files are removed, since their tasks may be gone. One that is not is learned again.
PRUNE_INTERVAL_S = 86400

_STANDARD = {*sys.stdlib_module_names, "runner"}


class Plan:
    def __init__(self, sources: Sources, learned_at_ns: int, changes: dict[str, int]) -> None:
        self.sources = sources
        self.learned_at_ns = learned_at_ns
        self.changes = changes  # By path, how many plans in a row it has outdated.
        self.steps: list[Step] = []
        self.variables: list[str] = []  # Those that the imports, or the code before them, have read or set.
        self.not_ahead = ""  # The first import that each run makes itself, a space, and why.
        self.package_left = ""  # The first package that the task's own code imports from there on, if any.
        self.is_from_success = False  # A run that failed or was skipped may not have reached all imports.
        self.fingerprint = ""
        self.was_used = False

    def add_record(self, kind: str, text: str) -> None:
        if kind == Record.STEP:
            with suppress(ValueError):
                self.steps.append(Step.parse(text))
        elif kind == Record.VARIABLE and text not in self.variables:
            self.variables.append(text)
        elif kind == Record.NOT_AHEAD:
            self.not_ahead = text
        elif kind == Record.PACKAGE_LEFT:
            self.package_left = text

    def fingerprint_for(self, command: Command) -> str:
        program = command.program
        names = {*self.variables, *(name for name in program.env if name.startswith("PYTHON"))}
        values = [(name, program.env.get(name)) for name in sorted(names)]
        script: object = program.script, command.signatures
        if program.script.startswith(f"{PACKAGE}/"):  # As for `call`. The runner has a copy, and `show` the original.
            with suppress(OSError), open(program.script, "rb") as file:
                script = file.read(), command.bootstrap_signature
        files = command.interpreter, script, program.hooks, command.preload, program.root
        return digest((command.find_python(), program.args, command.setting, program.stdin, files, values))

    @cached_property
    def parts(self) -> Parts:
        return Parts(self.steps)

    def correct(self, fault: str, index: int) -> None:
        """Making that step ahead did not go as the plan said."""
        if fault == Fault.NOT_SHAREABLE:
            self.steps[index].sharing = Sharing.PRIVATE
        else:
            cause = "gives a warning about its import" if fault == Fault.WARNS else "goes differently when made ahead"
            self.not_ahead = f"{self.steps[index].module} it {cause}"
            rest = (step.module for step in self.steps[index:] if step.module.partition(".")[0] not in _STANDARD)
            self.package_left = next(rest, self.package_left)
            del self.steps[index:]
        vars(self).pop("parts", None)


class Parts:
    """A plan's steps, as each run needs them. Only a leading part can be shared, to keep the order."""

    def __init__(self, steps: list[Step]) -> None:
        count = next((index for index, step in enumerate(steps) if step.sharing != Sharing.SHARED), len(steps))
        self.texts = tuple(map(str, steps))
        self.shareable = tuple((step.module, step.mode, step.effects, step.inputs) for step in steps[:count])
        self._steps = list(steps)

    def cpu_s(self, start: int = 0, end: int | None = None) -> float:
        return sum(step.cpu_ms for step in self._steps[start:end]) / 1000

    def memory(self, start: int = 0, end: int | None = None) -> int:
        return sum(step.memory_kb for step in self._steps[start:end]) * 1024


class Plans:
    def __init__(self, folder: str) -> None:
        self._folder = f"{folder}/.plans"
        self._by_task: dict[str, Plan | None] = {}
        self._fitted: dict[str, Command] = {}  # By task, the command that its plan's fingerprint was last compared for.
        self._changes: dict[str, dict[str, int]] = {}
        self._prune_at = 0.0

    def get(self, command: Command) -> Plan | None:
        """None if the next run has to be watched."""
        task = command.program.task
        if task not in self._by_task:
            self._by_task[task] = self._read(task)
        if not (plan := self._by_task[task]):
            return None
        if self._fitted.get(task) is not command and plan.fingerprint != plan.fingerprint_for(command):
            return None
        self._fitted[task] = command
        if path := plan.sources.first_change():
            earlier = {} if plan.was_used else plan.changes
            self._changes[task] = {**plan.changes, path: earlier.get(path, 0) + 1}
            self._by_task[task] = None
            return None
        return plan

    def changes(self, task: str) -> dict[str, int]:
        return self._changes.get(task, {})

    def volatile_paths(self, task: str) -> list[str]:
        return [path for path, count in self.changes(task).items() if count >= VOLATILE_AFTER_CHANGES]

    def store(self, command: Command, plan: Plan) -> None:
        task = command.program.task
        plan.fingerprint = plan.fingerprint_for(command)
        self._by_task[task], self._fitted[task] = plan, command
        fields = {name: getattr(plan, name) for name in _STORED}
        with suppress(OSError):  # It then holds until the launcher ends.
            os.makedirs(self._folder, 0o700, exist_ok=True)
            with open(partial := f"{self._path(task)}.{os.getpid()}", "wb") as file:
                marshal.dump((FORMAT, plan.parts.texts, plan.sources.as_values(), fields), file, 4)
            os.replace(partial, self._path(task))
            self._prune()

    def _prune(self) -> None:
        if (now := time.time()) >= self._prune_at:
            self._prune_at = now + PRUNE_INTERVAL_S
            for entry in list(os.scandir(self._folder)):
                if entry.stat().st_mtime < now - MAX_AGE_S:
                    discard(entry.path)

    def forget(self, task: str) -> None:
        self._by_task[task] = None
        self._changes.pop(task, None)
        discard(self._path(task))

    def unload(self, task: str) -> None:
        for known in (self._by_task, self._fitted, self._changes):
            known.pop(task, None)

    def _path(self, task: str) -> str:
        return f"{self._folder}/{digest(task)}"

    def _read(self, task: str) -> Plan | None:
        try:
            with open(self._path(task), "rb") as file:
                stored_format, steps, sources, fields = marshal.loads(file.read())
            if stored_format != FORMAT:
                return None
            plan = Plan(Sources.from_values(sources), 0, {})
            plan.steps = list(map(Step.parse, steps))
            vars(plan).update(fields)
        except (OSError, EOFError, ValueError, TypeError):
            return None
        return plan


_STORED = ("learned_at_ns", "changes", "variables", "not_ahead", "package_left", "is_from_success", "fingerprint")
