"""The JSON API's GET routes. The documents are those of the commands' --json."""

import json

from starlette.responses import Response

from runner.model.errors import WrongUse
from runner.model.job import JobState
from runner.model.run import Run, Status
from runner.operations import documents, lookup
from runner.operations.history import logs, run_search
from runner.operations.history.run_search import RunFilter
from runner.operations.project import Project
from runner.operations.queue import job_search, jobs
from runner.operations.task_state import status
from runner.operations.task_state.status import host_loads
from runner.operations.team import audit
from runner.store import tasks as stored_tasks
from runner.store.queue.queues import Depth
from runner.store.records import history
from runner.web.params import Params

_DEFAULT_LIMIT, _MAX_LIMIT = 100, 1000
_RUN_FILTERS = ("task", "group", "status", "since", "until", "pipeline", "before")
_encode = json.JSONEncoder(check_circular=False).encode  # No document contains itself, and the check takes time.


def answer(document: object, status: int = 200) -> Response:
    return _json(_encode(document), status)


def _json(text: str, status: int = 200) -> Response:
    return Response(f"{text}\n", status, media_type="application/json")


def _limit(params: Params) -> int:
    return params.number("limit", most=_MAX_LIMIT) or _DEFAULT_LIMIT


def tasks(project: Project, params: Params) -> Response:
    params.only("group")
    views = status.views(project, lookup.listed(project, params.text("group")))
    return answer([documents.task(view) for view in views])


def task(project: Project, params: Params) -> Response:
    (view,) = status.views(project, [lookup.shown_task(project, params.required("task"))])
    return answer(documents.task_details(project, view))


def run_filter(project: Project, params: Params) -> RunFilter:
    name, group = params.text("task"), params.text("group")
    if name and group:
        raise WrongUse("give task or group, not both")
    statuses = [wanted] if (wanted := params.choice("status", Status)) else []
    since, until = run_search.period(project, params.text("since"), params.text("until"))
    ids = lookup.task_ids(project, name, group)
    return RunFilter(ids, statuses, since, until, params.number("before"), params.number("pipeline"))


def chosen_runs(project: Project, params: Params, limit: int) -> list[Run]:
    chosen, sort = run_filter(project, params), params.choice("sort", run_search.SORT_KEYS)
    if (job := params.number("job")) is None:
        return run_search.find(project, chosen, limit, sort)
    if not (params.text("task") and chosen.tasks) or sort or not chosen.is_plain or chosen.before:
        raise WrongUse("job goes with task, and with no other filter")
    return history.runs_of_job(project.state.db, min(chosen.tasks), job, limit)


def runs(project: Project, params: Params) -> Response:
    params.only(*_RUN_FILTERS, "job", "sort", "limit")
    return answer(documents.runs(project, chosen_runs(project, params, _limit(params))))


def matching_lines(project: Project, params: Params) -> Response:
    params.only(*_RUN_FILTERS, "grep", "per_run", "limit")
    text, chosen = params.required("grep"), run_filter(project, params)
    hits = run_search.grep(project, text, chosen, _limit(params), params.number("per_run"))
    return answer([documents.hit(*hit) for hit in hits])


def run(project: Project, params: Params) -> Response:
    return answer(documents.runs(project, [lookup.run(project, params.number("id") or 0)])[0])


def output_tail(project: Project, params: Params) -> logs.Tail:
    params.only("id", "offset", "tail", "follow")
    found, offset = lookup.run(project, params.number("id") or 0), params.number("offset", least=0) or 0
    if (tail := params.number("tail", least=0)) is not None:
        offset = max(offset, history.output_size(project.state.db, found.id) - tail)
    return logs.Tail(project, found, offset)


def chosen_lanes(project: Project, params: Params, state: str | None = None) -> list[Depth]:
    name = params.text("task")
    task = None if name is None else lookup.task_id(project, name)
    return jobs.lanes(project, task, params.text("queue"), params.choice("status", JobState) or state)


def _job(view: jobs.JobView) -> str:
    """The payload goes in as it was posted, so that no number loses a digit."""
    document = documents.job(view._replace(job=view.job._replace(payload=None)))
    del document["payload"]
    return f'{_encode(document)[:-1]}, "payload": {view.job.payload or "null"}}}'


def job_list(project: Project, params: Params) -> Response:
    params.only("task", "queue", "status", "grep", "limit")
    if (state := params.text("status")) in jobs.OFF_THE_QUEUE:
        params.only("task", "queue", "status", "limit")
        task = lookup.task_id(project, name) if (name := params.text("task")) else None
        found = jobs.finished(project, state, task, params.text("queue"), _limit(params))
    else:
        with project.state.db.snapshot():
            lanes = chosen_lanes(project, params)
            found = job_search.find(project, lanes, _limit(params), text=params.text("grep") or "")
    return _json(f"[{', '.join(map(_job, found))}]")


def job(project: Project, params: Params) -> Response:
    return _json(_job(jobs.find(project, params.number("id") or 0)))


def queues(project: Project, params: Params) -> Response:
    params.only("task", "queue", "status")
    lanes = chosen_lanes(project, params)
    known = stored_tasks.stats_by_id(project.state.db, {lane.task for lane in lanes})
    return answer([{"task": known[d.task].name, "queue": d.queue, "state": d.state, "jobs": d.jobs} for d in lanes])


def audit_log(project: Project, params: Params) -> Response:
    params.only("task", "limit", "before")
    task = lookup.task_id(project, name) if (name := params.text("task")) else None
    return answer([entry.document() for entry in audit.entries(project, task, _limit(params), params.number("before"))])


def hosts(project: Project, params: Params) -> Response:
    return answer([documents.host(load) for load in host_loads(project)])
