"""The table of tasks that several commands print."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from runner.cli.display import moment, progress_bar, table, tinted
from runner.model.errors import WrongUse
from runner.model.run import Run
from runner.model.text import counted, printable
from runner.operations import lookup
from runner.operations.actions import pauses
from runner.operations.project import Project, refreshed
from runner.operations.task_state import status
from runner.operations.task_state.status import TaskView, trigger_in_words
from runner.schedule.durations import span

_REFRESH_INTERVAL_S = 0.5


def of_tasks(views: Sequence[TaskView], now: int) -> str:
    rows = [(v.task.spec.name, _state(v, now), _last(v.last, now), _next(v, now), _when(v)) for v in views]
    return table(("TASK", "STATE", "LAST RUN", "NEXT", "WHEN"), rows, tint=("STATE", "LAST RUN"), fit=True)


def pause_notes(views: Sequence[TaskView]) -> list[str]:
    """A line for each pause, which says who, why and until when. Tasks with like pauses share a line."""
    names = defaultdict(list)
    for view in views:
        for pause in view.pauses:
            names[pauses.in_words(pause, moment)].append(view.task.spec.name)
    listed = {words: ", ".join(its) if len(its) <= 5 else counted(len(its), "task") for words, its in names.items()}
    return [f"{tinted('paused:')} {printable(f'{some}, {words}')}" for words, some in listed.items() if words]


def show_live(project: Project, group: str | None) -> None:
    """`list --watch`: the table of tasks, redrawn on a screen of its own."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    if (console := Console()).is_dumb_terminal:
        raise WrongUse("--watch cannot redraw a dumb terminal; set TERM, or leave the option out")
    with suppress(KeyboardInterrupt), Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            views = status.views(refreshed(project), lookup.listed(project, group))
            # If not all tasks fit, those that are running or failing are the ones shown.
            views.sort(key=lambda view: not (view.running or view.stats.streak))
            shown = sorted(views[: console.height - 3], key=lambda view: view.task.spec.name)
            footer = f"{len(shown)} of {counted(len(views), 'task')}; Ctrl-C leaves"
            text = f"{of_tasks(shown, project.state.now())}\n\n{footer}"
            live.update(Text.from_ansi(text, no_wrap=True, overflow="crop"), refresh=True)
            time.sleep(_REFRESH_INTERVAL_S)


def _state(view: TaskView, now: int) -> str:
    if not view.running:
        return view.state + (" (problem)" if view.task.problems and view.state != "broken" else "")
    first = view.running[0]
    copies = f" ×{len(view.running)}" if len(view.running) > 1 else ""
    detail = span(now - (first.started_at or now)) if first.progress is None else progress_bar(first.progress)
    marks = {"stuck": any(run.is_stuck for run in view.running), "paused": view.stats.paused}
    marks |= {"old version": bool(view.outdated), "file removed": view.task.is_removed}
    return f"running{copies} {detail}" + "".join(f" ({mark})" for mark, applies in marks.items() if applies)


def _last(run: Run | None, now: int) -> str:
    return f"{run.status} {span(now - (run.ended_at or now))} ago" if run else ""


def _next(view: TaskView, now: int) -> str:
    if view.next_at is None:
        return ""
    return f"{moment(view.next_at)} (in {span(view.next_at - now)})" if view.next_at > now else "now"


def _when(view: TaskView) -> str:
    return trigger_in_words(view.task.spec) if view.task.good else "unknown"
