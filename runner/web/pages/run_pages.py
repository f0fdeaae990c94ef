"""The pages about what has run: the list of runs, one run, and one pipeline."""

from contextlib import suppress

from starlette.responses import Response

from runner.model.errors import NotFound, WrongUse
from runner.model.run import FAILURES, Run, Status
from runner.operations import lookup
from runner.operations.history import run_details, run_search
from runner.operations.history.run_search import RunFilter
from runner.operations.project import Project
from runner.operations.queue import jobs
from runner.operations.task_state import pipeline_view
from runner.store import tasks
from runner.store.records import history, runs
from runner.web.api import queries
from runner.web.pages import pipeline_graph
from runner.web.pages.layout import PAGE_ROWS, render, zone_key
from runner.web.params import Params


def _filter(project: Project, params: Params) -> RunFilter:
    """As the API's, but times are in the pages' zone, and `failed` takes in the runs that timed out or were lost."""
    chosen = queries.run_filter(project, Params({**params.fields, "since": None, "until": None}))
    since, until = run_search.parse_period(
        params.text("since"), params.text("until"), project.state.now(), zone_key(project)
    )
    return chosen._replace(
        since=since, until=until, statuses=FAILURES if Status.FAILED in chosen.statuses else chosen.statuses
    )


def _found(project: Project, params: Params) -> tuple[list[Run], dict[int, str]]:
    """One more run than a page holds, and by run the first line that has the text, if one was asked for."""
    chosen = _filter(project, params)
    if text := params.text("grep"):
        hits = run_search.grep(project, text, chosen, PAGE_ROWS + 1)
        return [hit.run for hit in hits], {hit.run.id: hit.line for hit in hits}
    return run_search.find(project, chosen, PAGE_ROWS + 1, params.choice("sort", run_search.SORT_KEYS)), {}


def run_list(project: Project, params: Params, gone: bool = False) -> Response:
    try:
        (found, lines), fault, status = _found(project, params), "", 200
    except (WrongUse, NotFound) as error:  # The form stays, so that the user can correct it.
        found, lines, fault, status = [], {}, str(error), 404 if isinstance(error, NotFound) else 400
    return render(
        project,
        params,
        "runs",
        status=status,
        fault=fault,
        runs=found[:PAGE_ROWS],
        lines=lines,
        older=found[PAGE_ROWS - 1].id if len(found) > PAGE_ROWS else None,
        gone=gone,
    )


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
        kept=history.kept_output_size(db, found.id),
        earlier=next(iter(runs.latest(db, 1, [found.task_id], before=found.id)), None),
        later=history.run_after(db, found.task_id, found.id),
    )


def pipeline(project: Project, params: Params) -> Response:
    view = pipeline_view.view(project, params.number("id") or 0)
    found = {run.id: run for run in runs.by_ids(project.state.db, [step.run for step in view.steps if step.run])}
    return render(project, params, "pipeline", pipeline=view, drawing=pipeline_graph.draw(view.steps), runs=found)
