"""Turns an engine's events into log lines: changes to tasks, failed runs and, on a terminal, every run's output."""

import time
from datetime import datetime
from typing import NamedTuple

from runner.engine import events
from runner.model.patterns import lazy_pattern
from runner.model.run import FAILURES, Change, Status
from runner.model.text import counted, outcome, printable
from runner.runtime.log import Log, json_line
from runner.schedule.durations import span

MAX_LINE_BYTES = 65536
MAX_TASKS_NAMED = 20
SAME_FAILURE_INTERVAL_S = 600  # A failure that keeps recurring is logged this seldom.
OTHER_FAILURE_INTERVAL_S = 1
_COLOUR_CODE = lazy_pattern(r"(\x1b\[[0-9;]*m)")


class _LoggedFailure(NamedTuple):
    at: float
    reason: str | None
    unlogged_since: int = 0


class ActivityLog:
    def __init__(self, log: Log, source: events.Events) -> None:
        self._log = log
        self._partial_lines: dict[tuple[int, int], bytes] = {}  # By run and stream.
        self._failures: dict[int, _LoggedFailure] = {}  # By task.
        self._is_first_listing = True
        source.subscribe(events.TasksChanged, self._on_tasks)
        source.subscribe(events.RunsChanged, self._on_runs)
        source.subscribe(events.OutputStored, self._on_output)
        source.subscribe(events.TimeSkipped, self._on_skip)
        source.subscribe(events.RunStuck, self._on_stuck)
        source.subscribe(events.PlaceKept, self._on_place_kept)
        source.subscribe(events.Fault, lambda event: log.fault(event.source, event.error))

    def _on_stuck(self, event: events.RunStuck) -> None:
        self._log.warning(
            f"{event.task}: run {event.run} is stuck after {span(event.duration)}: {event.reason}; "
            f"`scriptrunner stop {event.run}` ends it",
            task=event.task,
            run=event.run,
        )

    def _on_place_kept(self, event: events.PlaceKept) -> None:
        self._log.warning(
            f"the host {event.host} is down, and its run {event.run} keeps its place until it is back; "
            f"if it is gone for good, use `scriptrunner hosts forget {event.host}`",
            run=event.run,
        )

    def _on_tasks(self, event: events.TasksChanged) -> None:
        log, difference = self._log, event.difference
        log.update_settings(event.registry.settings)
        edited = [new for old, new in difference.edited if old.spec.name == new.spec.name]
        for verb, tasks in (("added", difference.added), ("changed", edited), ("removed", difference.removed)):
            if len(tasks) > MAX_TASKS_NAMED and not log.is_debugging:
                log.info(f"{verb} {counted(len(tasks), 'task')}")
            else:
                for task in tasks:
                    log.info(f"{verb} {task.spec.name}", task=task.spec.name)
        for old, new in difference.changed:
            if old.spec.name != new.spec.name:
                log.info(f"renamed {old.spec.name} to {new.spec.name}", task=new.spec.name)
        for task in edited + difference.removed:
            self._failures.pop(task.id, None)
        for problem in difference.problems:
            log.warning(str(problem), file=problem.file, line=problem.line)
        not_held_before = [new for old, new in difference.changed if not old.held]
        for task in event.registry.tasks.values() if self._is_first_listing else not_held_before:
            if task.held:
                log.warning(f"{task.spec.name} is held: {task.held}", task=task.spec.name)
        self._is_first_listing = False

    def _on_runs(self, event: events.RunsChanged) -> None:
        log = self._log
        for change in event.changes:
            if change.status is not Status.RUNNING:
                if change.status in FAILURES or log.is_debugging or log.shows_runs:
                    self._log_end(change)
            elif log.is_debugging:
                name, run = change.task.spec.name, change.claim.run
                log.debug(f"{name}: run {run} started", task=name, run=run)

    def _log_end(self, change: Change) -> None:
        log, name, run, failed = self._log, change.task.spec.name, change.claim.run, change.status in FAILURES
        for stream in (1, 2):
            if rest := self._partial_lines.pop((run, stream), b""):
                self._show(name, run, stream, [rest])
        text = f"{name}: run {run} {outcome(change.status, span(change.duration), change.reason)}"
        fields = {"task": name, "run": run, "status": change.status.value, "exit_code": change.exit_code}
        if failed and (unlogged := self._count_failure(change)) is not None:
            more = f" ({counted(unlogged, 'more failure')} since the last warning)" if unlogged else ""
            log.warning(text + more + ("; it will be retried" if change.will_retry else ""), **fields)
        elif log.is_debugging:
            log.debug(text, **fields)
        elif log.shows_runs and log.is_json:
            log.to_stdout(json_line({"message": text, **fields}) + "\n")
        elif log.shows_runs:
            line = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(time.time()))} {'run':7} {printable(text)}"
            log.to_stdout(f"\x1b[{31 if failed else 32}m{line}\x1b[0m\n" if log.colours_stdout else f"{line}\n")

    def _count_failure(self, change: Change) -> int | None:
        """How many of the task's failures went unlogged before this one, or None if this one should too."""
        now, last = time.monotonic(), self._failures.get(change.task.id)
        if last:
            is_repeat = change.reason == last.reason and change.streak > 1
            if now - last.at < (SAME_FAILURE_INTERVAL_S if is_repeat else OTHER_FAILURE_INTERVAL_S):
                self._failures[change.task.id] = last._replace(unlogged_since=last.unlogged_since + 1)
                return None
        self._failures[change.task.id] = _LoggedFailure(now, change.reason)
        return last.unlogged_since if last else 0

    def _on_output(self, event: events.OutputStored) -> None:
        if not self._log.shows_runs:
            return
        output = event.output
        key = output.run, output.stream
        *lines, rest = (self._partial_lines.pop(key, b"") + output.data).split(b"\n")
        if len(rest) > MAX_LINE_BYTES:
            lines.append(rest)
        elif rest:
            self._partial_lines[key] = rest
        self._show(event.task.spec.name, output.run, output.stream, lines)

    def _show(self, name: str, run: int, stream: int, lines: list[bytes]) -> None:
        log, texts = self._log, [line.decode(errors="replace").removesuffix("\r") for line in lines]
        if log.is_json:
            fields = {"task": name, "run": run, "stream": "stdout" if stream == 1 else "stderr"}
            now = datetime.now().astimezone()
            log.to_stdout("".join(json_line({**fields, "output": text}, now) + "\n" for text in texts))
        else:
            prefix = f"\x1b[2m{printable(name)} |\x1b[0m" if log.colours_stdout else f"{printable(name)} |"
            log.to_stdout("".join(f"{prefix} {_for_terminal(text, log.colours_stdout)}\n" for text in texts))

    def _on_skip(self, event: events.TimeSkipped) -> None:
        if self._log.is_debugging:
            self._log.debug(f"{event.task.spec.name}: skipped: {event.skipped.reason}", task=event.task.spec.name)


def _for_terminal(text: str, keep_colours: bool) -> str:
    """Without the control codes that move the cursor."""
    if text.isprintable():
        return text
    parts = _COLOUR_CODE.split(text.expandtabs())
    if not keep_colours:
        return printable("".join(parts[::2]))
    return "".join(part if index % 2 else printable(part) for index, part in enumerate(parts)) + "\x1b[0m"
