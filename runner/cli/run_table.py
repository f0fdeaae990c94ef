"""The table that `runs` prints."""

import json
import shlex
from collections.abc import Sequence

from runner.cli.display import cut, moment, progress_bar, table
from runner.model.run import Run, RunDetails, Status
from runner.model.text import size
from runner.operations.history import run_details, run_notes
from runner.operations.project import Project
from runner.schedule.durations import span


def of_runs(project: Project, runs: Sequence[Run]) -> str:
    rows, now, with_host = [], project.state.now(), project.state.db.shared
    with_pipeline = any(run.pipeline not in (None, run.job) for run in runs)
    for run, details in zip(runs, run_details.shown(project, runs), strict=True):
        started = moment(run.started_at or run.scheduled_for)
        took = "" if run.started_at is None else span((run.ended_at or now) - run.started_at)
        attempt, host = run.attempt if run.attempt > 1 else "", run.host if with_host else ""
        given, result = cut(_given(details), 32), cut(run_details.in_short(details.result), 32)
        pipeline = run.pipeline if with_pipeline else ""
        cost = "" if run.cpu_ms is None else span(run.cpu_ms), "" if run.max_rss is None else size(run.max_rss)
        ending = attempt, host, given, result, _note(run)
        rows.append((run.id, run.task, pipeline, run.status, started, took, *cost, *ending))
    headings = ("RUN", "TASK", "PIPELINE", "STATUS", "STARTED", "TOOK", "CPU", "MEMORY", "ATTEMPT", "HOST")
    return table((*headings, "INPUTS", "RESULT", "NOTE"), rows, ("STATUS",), fit=True)


def _given(details: RunDetails) -> str:
    args = shlex.join(["--", *json.loads(details.args)]) if details.args else ""
    return f"{run_details.in_short(details.payload)} {args}".strip()


def _note(run: Run) -> str:
    if run.status == Status.RUNNING and run.progress is not None:
        return progress_bar(run.progress)
    return run_notes.note(run, moment)
