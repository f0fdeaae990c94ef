"""What the JSON API tells. The documents are those of the commands' --json."""

import json
from collections import Counter
from typing import NamedTuple

from starlette.responses import Response

from runner.model.errors import WrongUse
from runner.model.host import Host
from runner.model.job import JobState
from runner.model.run import Run, Status
from runner.operations import details, documents, jobs, logs, lookup, status
from runner.operations.project import Site
from runner.store import history, slots
from runner.store import runs as stored_runs
from runner.store import tasks as stored_tasks
from runner.store.queues import Depth
from runner.web.params import Ask

_USUAL, _MOST = 100, 1000


def answer(document: object, status: int = 200) -> Response:
    return _json(json.dumps(document), status)


def _json(text: str, status: int = 200) -> Response:
    return Response(f"{text}\n", status, media_type="application/json")


def tasks(site: Site, ask: Ask) -> Response:
    ask.only("group")
    return answer([documents.task(view) for view in status.views(site, lookup.in_group(site, ask.text("group")))])


def task(site: Site, ask: Ask) -> Response:
    return answer(details.details(site, status.views(site, [lookup.task(site, ask.required("task"))])[0]))


def chosen_runs(site: Site, ask: Ask, limit: int) -> list[Run]:
    name, group, job = ask.text("task"), ask.text("group"), ask.number("job")
    status, before = ask.choice("status", Status), ask.number("before")
    if name and group:
        raise WrongUse("give task or group, not both")
    ids = [lookup.task_id(site, name)] if name else [t.id for t in lookup.in_group(site, group)] if group else None
    if job is None:
        return stored_runs.latest(site.state.db, limit, ids, status, before)
    if not (name and ids) or status or before:
        raise WrongUse("job goes with task, and with no other filter")
    return history.runs_of_job(site.state.db, ids[0], job, limit)


def runs(site: Site, ask: Ask) -> Response:
    ask.only("task", "group", "job", "status", "before", "limit")
    return answer([documents.run(run) for run in chosen_runs(site, ask, ask.number("limit", most=_MOST) or _USUAL)])


def run(site: Site, ask: Ask) -> Response:
    return answer(documents.run(lookup.run(site, ask.number("id") or 0)))


class Output(NamedTuple):
    run: Run
    start: int
    end: int
    data: bytes

    @classmethod
    def read(cls, site: Site, run: Run, offset: int) -> "Output":
        tail = logs.Tail(site, run, offset)
        data = b"".join(chunk.data for chunk in tail.read())
        return cls(tail.run, offset, tail.offset, data)

    def next(self, site: Site) -> "Output":
        return self.read(site, self.run, self.end)

    @property
    def ended(self) -> bool:
        return self.run.status != Status.RUNNING

    @property
    def headers(self) -> dict[str, str]:
        return {"x-offset": str(self.start), "x-next-offset": str(self.end), "x-run-status": self.run.status}


def output(site: Site, ask: Ask) -> Output:
    ask.only("id", "offset", "tail", "follow")
    found, offset = lookup.run(site, ask.number("id") or 0), ask.number("offset", least=0) or 0
    if (tail := ask.number("tail", least=0)) is not None:
        offset = max(offset, history.output_size(site.state.db, found.id) - tail)
    return Output.read(site, found, offset)


def chosen_lanes(site: Site, ask: Ask, state: str | None = None) -> list[Depth]:
    name = ask.text("task")
    task = None if name is None else lookup.task_id(site, name)
    return jobs.lanes(site, task, ask.text("queue"), ask.choice("status", JobState) or state)


def _job(view: jobs.JobView) -> str:
    """The payload goes in as it was posted, so that no number loses a digit."""
    document = documents.job(view._replace(job=view.job._replace(payload=None)))
    del document["payload"]
    return f'{json.dumps(document)[:-1]}, "payload": {view.job.payload or "null"}}}'


def job_list(site: Site, ask: Ask) -> Response:
    ask.only("task", "queue", "status", "limit")
    found = jobs.listed(site, chosen_lanes(site, ask), ask.number("limit", most=_MOST) or _USUAL)
    return _json(f"[{', '.join(map(_job, found))}]")


def job(site: Site, ask: Ask) -> Response:
    return _json(_job(jobs.one(site, ask.number("id") or 0)))


def queues(site: Site, ask: Ask) -> Response:
    ask.only("task", "queue", "status")
    lanes = chosen_lanes(site, ask)
    known = stored_tasks.standings(site.state.db, {lane.task for lane in lanes})
    return answer([lane._asdict() | {"task": known[lane.task].name} for lane in lanes])


def host_loads(site: Site) -> list[tuple[Host, bool, int]]:
    running = Counter(claim.host for claim in slots.every(site.state.db) if claim.started_at is not None)
    return [(host, alive, running[host.id]) for host, alive in status.host_states(site)]


def hosts(site: Site, ask: Ask) -> Response:
    return answer([documents.host(*load) for load in host_loads(site)])
