"""The pages about what has run: the list of runs, one run, and one pipeline."""

from contextlib import suppress

from starlette.responses import Response

from runner.model.errors import NotFound
from runner.operations import jobs, lookup, pipeline_view, run_details
from runner.operations.project import Project
from runner.store import history, runs, tasks
from runner.web.api import queries
from runner.web.pages import pipeline_graph
from runner.web.pages.layout import PAGE_ROWS, render
from runner.web.params import Params


def run_list(project: Project, params: Params, gone: bool = False) -> Response:
    found = queries.chosen_runs(project, params, PAGE_ROWS + 1)
    older = found[PAGE_ROWS - 1].id if len(found) > PAGE_ROWS and "job" not in params.fields else None
    return render(project, params, "runs", runs=found[:PAGE_ROWS], older=older, subject=params.text("task"), gone=gone)


def run(project: Project, params: Params) -> Response:
    db, found = project.state.db, lookup.run(project, params.number("id") or 0)
    job = None
    with suppress(NotFound):
        job = jobs.find(project, found.job or 0).job
    return render(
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


def pipeline(project: Project, params: Params) -> Response:
    view = pipeline_view.view(project, params.number("id") or 0)
    found = {run.id: run for run in runs.by_ids(project.state.db, [step.run for step in view.steps if step.run])}
    return render(project, params, "pipeline", pipeline=view, drawing=pipeline_graph.draw(view.steps), runs=found)
