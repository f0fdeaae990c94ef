"""The pages about tasks: the overview, the timeline, one task, and the form that starts it."""

from collections.abc import Iterable
from contextlib import suppress

from starlette.responses import Response

from runner.model.errors import NotFound
from runner.model.job import JobState
from runner.model.run import Run
from runner.notify.monitor import resume_times
from runner.operations import documents, lookup
from runner.operations.actions import pauses
from runner.operations.history import logs
from runner.operations.project import Project
from runner.operations.queue import jobs
from runner.operations.task_state import pipeline_view
from runner.operations.task_state.status import views
from runner.operations.team import audit
from runner.schedule.timeline import next_time
from runner.store import tasks
from runner.store.records import history, runs
from runner.web.pages import charts, input_form
from runner.web.pages.layout import render
from runner.web.pages.run_pages import run_list
from runner.web.pages.task_list import Row, task_list
from runner.web.params import Params

_STRIP_RUNS, _PLOT_RUNS, _PIPELINE_ROWS, _AUDIT_ROWS = 20, 60, 5, 5


def _failures(project: Project, rows: Iterable[Row]) -> dict[int, Run]:
    """The last failure of each task that is failing. Its latest run may be another, such as one that was stopped."""
    ids = [row.view.stats.last_failure or 0 for row in rows if row.view.stats.streak]
    return {run.task_id: run for run in runs.by_ids(project.state.db, ids)} if ids else {}


def overview(project: Project, params: Params) -> Response:
    found, now = task_list(project, params, 100), project.state.now()
    recent = history.recent(project.state.db, [row.view.task.id for row in found.rows], _STRIP_RUNS)
    strips = {task: charts.strip(marks, now) for task, marks in recent.items()}
    return render(
        project,
        params,
        "overview",
        task_list=found,
        strips=strips,
        failures=_failures(project, found.rows),
        wide_pauses=pauses.wide(project),
        folder=project.settings.tasks,
    )


def timeline(project: Project, params: Params) -> Response:
    found = task_list(project, params, 50)
    chart = charts.Timeline(project, [row.view for row in found.rows], project.state.now())
    return render(project, params, "timeline", task_list=found, chart=chart)


def task(project: Project, params: Params) -> Response:
    db, now, id = project.state.db, project.state.now(), lookup.task_id(project, params.required("name"))
    try:
        found = lookup.shown_task(project, params.required("name"))
    except NotFound:
        params.fields = {"task": tasks.stats_by_id(db, [id])[id].name}
        return run_list(project, params, gone=True)
    (view,) = views(project, [found])
    coming = [view.next_at] if view.next_at else []
    while 0 < len(coming) < 4 and (time := next_time(found.spec.timing, max(coming[-1], now))):
        coming.append(time)
    latest = None
    with suppress(NotFound):
        latest = logs.latest_run(project, id)
    row = Row.of(view, now, resume_times(db).get(id, 0))
    began = history.latest_pipelines(db, id, _PIPELINE_ROWS)
    return render(
        project,
        params,
        "task",
        row=row,
        failure=_failures(project, [row]).get(id),
        details=documents.task_details(project, view),
        has_jobs=any(lane.state != JobState.RUNNING for lane in jobs.lanes(project, id)),
        coming=coming,
        latest=latest,
        plots=charts.plots(history.recent(db, [id], _PLOT_RUNS)[id], now),
        runs=runs.latest(db, 15, [id]),
        entries=audit.entries(project, id, _AUDIT_ROWS),
        pipelines=[(number, state, began[number]) for number, state in pipeline_view.states(project, began).items()],
    )


def start(project: Project, params: Params) -> Response:
    found = lookup.task(project, params.required("name"))
    return render(project, params, "start", task=found, fields=input_form.fields(project, found.spec))
