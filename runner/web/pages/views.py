"""What each page shows."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from starlette.responses import Response

from runner.model.errors import NotFound
from runner.model.job import JobState
from runner.model.run import Run
from runner.notify.monitor import resume_times
from runner.operations import documents, jobs, logs, lookup, pipeline_view, run_details
from runner.operations.project import Project
from runner.operations.status import host_loads, host_states, views
from runner.schedule.machine_zone import machine_zone
from runner.schedule.timeline import next_time
from runner.schedule.zones import parse_zone
from runner.store import history, runs, tasks
from runner.web import health, rendering
from runner.web.api import queries
from runner.web.auth import base_path
from runner.web.pages import charts, input_form, pipeline_graph
from runner.web.pages.task_list import Row, task_list
from runner.web.params import Params

_STRIP_RUNS, _PLOT_RUNS, _PAGE_ROWS, _MAX_QUEUE_ROWS, _PIPELINE_ROWS = 20, 60, 50, 12, 5


def _page(project: Project, params: Params, template: str, /, **values: Any) -> Response:
    """Render the template with these values, and with those that every page uses."""
    settings, known = project.settings, host_states(project)
    return rendering.page(
        template,
        base_path(settings),
        rendering.Clock(project.state.now(), parse_zone(settings.timezone or machine_zone())),
        query=params.fields,
        project=settings.project or next((host.name for host, _ in known if host.id == project.state.host), ""),
        hosts=known,
        several=len(known) > 1,
        hosts_down={host.name for host, _ in known} - {host.name for host, alive in known if alive},
        healthy=health.engine_is_healthy(settings),
        place=lambda file: os.path.relpath(file, settings.tasks) if file.startswith(f"{settings.tasks}/") else file,
        **values,
    )


def _failures(project: Project, rows: Iterable[Row]) -> dict[int, Run]:
    """The last failure of each task that is failing. Its latest run may be another, such as one that was stopped."""
    ids = [row.view.stats.last_failure or 0 for row in rows if row.view.stats.streak]
    return {run.task_id: run for run in runs.by_ids(project.state.db, ids)} if ids else {}


def overview(project: Project, params: Params) -> Response:
    found, now = task_list(project, params, 100), project.state.now()
    recent = history.recent(project.state.db, [row.view.task.id for row in found.rows], _STRIP_RUNS)
    strips = {task: charts.strip(marks, now) for task, marks in recent.items()}
    return _page(
        project,
        params,
        "overview",
        task_list=found,
        strips=strips,
        failures=_failures(project, found.rows),
        folder=project.settings.tasks,
    )


def timeline(project: Project, params: Params) -> Response:
    found = task_list(project, params, 50)
    chart = charts.Timeline(project, [row.view for row in found.rows], project.state.now())
    return _page(project, params, "timeline", task_list=found, chart=chart)


def task(project: Project, params: Params) -> Response:
    db, now, id = project.state.db, project.state.now(), lookup.task_id(project, params.required("name"))
    found = tasks.anywhere(db, project.state.host, [id]).get(id)
    if found is None:
        return run_list(project, Params({"task": tasks.stats_by_id(db, [id])[id].name}), gone=True)
    (view,) = views(project, [found])
    coming = [view.next_at] if view.next_at else []
    while 0 < len(coming) < 4 and (time := next_time(found.spec.timing, max(coming[-1], now))):
        coming.append(time)
    latest = None
    with suppress(NotFound):
        latest = logs.latest_run(project, id)
    row = Row.of(view, now, resume_times(db).get(id, 0))
    began = history.latest_pipelines(db, id, _PIPELINE_ROWS)
    return _page(
        project,
        params,
        "task",
        row=row,
        failure=_failures(project, [row]).get(id),
        details=documents.task_details(project, view),
        has_jobs=any(lane.state != JobState.RUNNING for lane in jobs.lanes(project, id)),
        coming=coming,
        latest=latest,
        plot=charts.plot(history.recent(db, [id], _PLOT_RUNS)[id], now),
        runs=runs.latest(db, 15, [id]),
        pipelines=[(number, state, began[number]) for number, state in pipeline_view.states(project, began).items()],
    )


def start(project: Project, params: Params) -> Response:
    found = lookup.task(project, params.required("name"))
    return _page(project, params, "start", task=found, fields=input_form.fields(project, found.spec))


def pipeline(project: Project, params: Params) -> Response:
    view = pipeline_view.view(project, params.number("id") or 0)
    found = {run.id: run for run in runs.by_ids(project.state.db, [step.run for step in view.steps if step.run])}
    return _page(project, params, "pipeline", pipeline=view, drawing=pipeline_graph.draw(view.steps), runs=found)


def run_list(project: Project, params: Params, gone: bool = False) -> Response:
    found = queries.chosen_runs(project, params, _PAGE_ROWS + 1)
    older = found[_PAGE_ROWS - 1].id if len(found) > _PAGE_ROWS and "job" not in params.fields else None
    return _page(project, params, "runs", runs=found[:_PAGE_ROWS], older=older, subject=params.text("task"), gone=gone)


def run(project: Project, params: Params) -> Response:
    db, found = project.state.db, lookup.run(project, params.number("id") or 0)
    job = None
    with suppress(NotFound):
        job = jobs.one(project, found.job or 0).job
    return _page(
        project,
        params,
        "run",
        run=found,
        task=tasks.anywhere(db, project.state.host, [found.task_id]).get(found.task_id),
        job=job,
        details=run_details.shown(project, [found])[0],
        in_pipeline=bool(found.pipeline and pipeline_view.states(project, [found.pipeline])),
        written=history.output_size(db, found.id),
        size=history.kept_output_size(db, found.id),
        earlier=next(iter(runs.latest(db, 1, [found.task_id], before=found.id)), None),
        later=history.run_after(db, found.task_id, found.id),
    )


def queue(project: Project, params: Params) -> Response:
    status = params.choice("status", JobState)
    every = queries.chosen_lanes(project, Params({**params.fields, "status": None}))
    totals: Counter[str] = Counter()
    lanes: dict[tuple[int, str], Counter[str]] = {}
    for depth in every:
        totals[depth.state] += depth.jobs
        lanes.setdefault((depth.task, depth.queue), Counter())[depth.state] = depth.jobs
    fullest = sorted(lanes, key=lambda key: (-lanes[key][JobState.FAILED], -lanes[key].total(), key))[:_MAX_QUEUE_ROWS]
    known = tasks.stats_by_id(project.state.db, {task for task, _ in fullest})
    limit = params.number("limit", most=1000) or _PAGE_ROWS
    return _page(
        project,
        params,
        "queue",
        totals=totals,
        lanes=[(known[task].name, name, lanes[task, name]) for task, name in fullest],
        lane_count=len(lanes),
        jobs=jobs.listed(project, [depth for depth in every if status in (None, depth.state)], limit),
        matching=totals[status] if status else totals.total(),
    )


def job(project: Project, params: Params) -> Response:
    view = jobs.one(project, params.number("id") or 0)
    attempts = history.runs_of_job(project.state.db, view.job.task, view.job.id, _PAGE_ROWS) if view.job.run else []
    return _page(project, params, "job", view=view, runs=attempts)


def hosts(project: Project, params: Params) -> Response:
    return _page(project, params, "hosts", loads=host_loads(project), here=project.state.host)
