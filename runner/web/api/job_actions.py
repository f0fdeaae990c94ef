"""The routes that retry and cancel jobs: by number, or all that match a filter."""

from collections.abc import Collection
from typing import NamedTuple

from starlette.responses import Response

from runner.model.errors import WrongUse
from runner.model.job import LISTED_STATES, JobState
from runner.model.text import counted
from runner.operations.actions import control
from runner.operations.project import Project
from runner.operations.queue import job_search, jobs
from runner.store.queue.queues import Depth, in_every_state
from runner.web import selection
from runner.web.api.actions import MAX_JOBS_PER_REQUEST
from runner.web.api.queries import answer, chosen_lanes
from runner.web.params import Params

_FILTERS = ("task", "queue", "status", "grep")


class _Chosen(NamedTuple):
    ids: list[int]
    lanes: list[Depth]
    among: Collection[int] | None  # If set, the lanes' other jobs are left alone.


def _chosen(project: Project, params: Params, states: Collection[str], default_state: str | None) -> _Chosen:
    ids = params.fields.get("ids")
    params.only("ids", "all", *_FILTERS, *(["dry_run", "selection"] if ids is None else []))
    if (ids is not None) == (params.flag("all") or any(map(params.text, _FILTERS))):
        raise WrongUse(f"give ids, or else choose with {', '.join(_FILTERS)} or all")
    if ids is not None:
        if not (isinstance(ids, list) and len(ids) <= MAX_JOBS_PER_REQUEST and all(type(id) is int for id in ids)):
            raise WrongUse(f"ids must be an array of at most {MAX_JOBS_PER_REQUEST:,} job numbers")
        return _Chosen(ids, [], None)
    lanes = [lane for lane in chosen_lanes(project, params, default_state) if lane.state in states]
    if not (default_state or params.text("status")):
        lanes = in_every_state(lanes)
    among = selection.given(params)
    if among is None and (text := params.text("grep")):
        among = job_search.matching_ids(project, lanes, text)
    return _Chosen([], lanes, among)


def _dry_run(project: Project, chosen: _Chosen, verb: str) -> Response:
    ids = jobs.ids_in(project, chosen.lanes, chosen.among)
    message = f"would {verb} {counted(len(ids), 'job')}"
    return answer({"count": len(ids), "selection": selection.encode(ids), "message": message})


def retry(project: Project, params: Params) -> Response:
    chosen = _chosen(project, params, jobs.RETRYABLE, JobState.FAILED)
    if params.flag("dry_run"):
        return _dry_run(project, chosen, "retry")
    count = jobs.retry(project, *chosen)
    return answer({"count": count, "message": control.retry_message(project, count, chosen.ids, chosen.lanes)})


def cancel(project: Project, params: Params) -> Response:
    chosen = _chosen(project, params, LISTED_STATES, None)
    if params.flag("dry_run"):
        return _dry_run(project, chosen, "cancel")
    count = jobs.cancel(project, *chosen)
    return answer({"count": count, "message": f"cancelled {counted(count, 'job')}"})
