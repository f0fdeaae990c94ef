"""The pages about posted jobs: the queue, and one job."""

import re
from collections import Counter

from starlette.responses import Response

from runner.model.errors import WrongUse
from runner.model.job import LISTED_STATES, JobState
from runner.operations import lookup
from runner.operations.project import Project
from runner.operations.queue import job_search, jobs
from runner.operations.queue.jobs import PageEnd
from runner.store import tasks
from runner.store.queue.queues import Position
from runner.store.records import runs
from runner.web.api import queries
from runner.web.pages.layout import PAGE_ROWS, render
from runner.web.params import Params

_MAX_QUEUE_ROWS = 12


def _cursor(end: PageEnd) -> str:
    return ".".join(map(str, [end.state, *end.position]))


def _page_end(params: Params) -> PageEnd | None:
    if (cursor := params.text("after")) is None:
        return None
    state, *numbers = cursor.split(".")
    if state not in LISTED_STATES or len(numbers) != 3 or not all(re.fullmatch("-?[0-9]{1,18}", n) for n in numbers):
        raise WrongUse("after is not the end of a page of jobs; open the first page, and follow its link")
    return PageEnd(JobState(state), Position(*map(int, numbers)))


def queue(project: Project, params: Params) -> Response:
    with project.state.db.snapshot():
        return _queue(project, params)


def _queue(project: Project, params: Params) -> Response:
    status = params.choice("status", (*LISTED_STATES, *jobs.OFF_THE_QUEUE))
    every = queries.chosen_lanes(project, Params({**params.fields, "status": None}))
    totals: Counter[str] = Counter()
    lanes: dict[tuple[int, str], Counter[str]] = {}
    for depth in every:
        totals[depth.state] += depth.jobs
        lanes.setdefault((depth.task, depth.queue), Counter())[depth.state] = depth.jobs
    fullest = sorted(lanes, key=lambda key: (-lanes[key][JobState.FAILED], -lanes[key].total(), key))[:_MAX_QUEUE_ROWS]
    known = tasks.stats_by_id(project.state.db, {task for task, _ in fullest})
    if status in jobs.OFF_THE_QUEUE:
        task = lookup.task_id(project, name) if (name := params.text("task")) else None
        found = jobs.finished(project, status, task, params.text("queue"), PAGE_ROWS)
    else:
        chosen = [depth for depth in every if status in (None, depth.state)]
        found = job_search.find(project, chosen, PAGE_ROWS + 1, _page_end(params), params.text("grep") or "")
    return render(
        project,
        params,
        "queue",
        totals=totals,
        lanes=[(known[task].name, name, lanes[task, name]) for task, name in fullest],
        lane_count=len(lanes),
        jobs=found[:PAGE_ROWS],
        after=_cursor(PageEnd.at(found[PAGE_ROWS - 1].job)) if len(found) > PAGE_ROWS else None,
        matching=totals[status] if status else totals.total(),
    )


def job(project: Project, params: Params) -> Response:
    view = jobs.find(project, params.number("id") or 0)
    attempts = runs.attempts(project.state.db, view.job.id, view.job.run)[::-1][:PAGE_ROWS]
    return render(project, params, "job", view=view, runs=attempts)
