"""What each page shows."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.responses import Response

from runner.model.errors import NotFound
from runner.model.job import JobState
from runner.operations import details, jobs, logs, lookup
from runner.operations.project import Site
from runner.operations.status import host_states, views
from runner.schedule.machine_zone import machine_zone
from runner.schedule.timeline import next_time
from runner.schedule.zones import parse_zone
from runner.store import history, runs, tasks
from runner.web import api, charts, health, rendering
from runner.web.params import Ask
from runner.web.task_list import Row, board

_STRIP, _PLOT, _HISTORY, _LANES = 20, 60, 50, 12


class Page(NamedTuple):
    template: str
    values: dict[str, Any]


def respond(site: Site, base: str, build: Callable[[Site, Ask], Page], ask: Ask) -> Response:
    template, values = build(site, ask)
    settings, known = site.settings, host_states(site)
    return rendering.page(
        template,
        base,
        rendering.Clock(site.state.now(), parse_zone(settings.timezone or machine_zone())),
        query=ask.fields,
        project=settings.project or next((host.name for host, _ in known if host.id == site.state.host), ""),
        hosts=known,
        several=len(known) > 1,
        hosts_down={host.name for host, _ in known} - {host.name for host, alive in known if alive},
        turning=health.engine_is_turning(settings),
        place=lambda file: os.path.relpath(file, settings.tasks) if file.startswith(f"{settings.tasks}/") else file,
        **values,
    )


def overview(site: Site, ask: Ask) -> Page:
    found, now = board(site, ask, 100), site.state.now()
    recent = history.recent(site.state.db, [row.view.task.id for row in found.rows], _STRIP)
    strips = {task: charts.strip(marks, now) for task, marks in recent.items()}
    return Page("overview", {"board": found, "strips": strips, "folder": site.settings.tasks})


def timeline(site: Site, ask: Ask) -> Page:
    found = board(site, ask, 50)
    chart = charts.Timeline(site, [row.view for row in found.rows], site.state.now())
    return Page("timeline", {"board": found, "chart": chart})


def task(site: Site, ask: Ask) -> Page:
    db, now, id = site.state.db, site.state.now(), lookup.task_id(site, ask.required("name"))
    found = tasks.anywhere(db, site.state.host, [id]).get(id)
    if found is None:
        name = tasks.standings(db, [id])[id].name
        return Page("runs", run_list(site, Ask({"task": name})).values | {"gone": True})
    (view,) = views(site, [found])
    coming = [view.next_at] if view.next_at else []
    while 0 < len(coming) < 4 and (time := next_time(found.spec.timing, max(coming[-1], now))):
        coming.append(time)
    latest = None
    with suppress(NotFound):
        latest = logs.latest_run(site, id)
    return Page(
        "task",
        {
            "row": Row.of(view, now),
            "details": details.details(site, view),
            "coming": coming,
            "latest": latest,
            "plot": charts.plot(history.recent(db, [id], _PLOT)[id], now),
            "runs": runs.latest(db, 15, [id]),
        },
    )


def run_list(site: Site, ask: Ask) -> Page:
    found = api.chosen_runs(site, ask, _HISTORY + 1)
    older = found[_HISTORY - 1].id if len(found) > _HISTORY and "job" not in ask.fields else None
    return Page("runs", {"runs": found[:_HISTORY], "older": older, "subject": ask.text("task"), "gone": False})


def run(site: Site, ask: Ask) -> Page:
    db, found = site.state.db, lookup.run(site, ask.number("id") or 0)
    job = None
    with suppress(NotFound):
        job = jobs.one(site, found.job or 0).job
    return Page(
        "run",
        {
            "run": found,
            "task": tasks.anywhere(db, site.state.host, [found.task_id]).get(found.task_id),
            "job": job,
            "size": history.output_size(db, found.id),
            "earlier": next(iter(runs.latest(db, 1, [found.task_id], before=found.id)), None),
            "later": history.run_after(db, found.task_id, found.id),
        },
    )


def queue(site: Site, ask: Ask) -> Page:
    status = ask.choice("status", JobState)
    every = api.chosen_lanes(site, Ask({**ask.fields, "status": None}))
    totals: Counter[str] = Counter()
    lanes: dict[tuple[int, str], Counter[str]] = {}
    for depth in every:
        totals[depth.state] += depth.jobs
        lanes.setdefault((depth.task, depth.queue), Counter())[depth.state] = depth.jobs
    fullest = sorted(lanes.items(), key=lambda lane: (-lane[1][JobState.FAILED], -lane[1].total(), lane[0]))[:_LANES]
    known = tasks.standings(site.state.db, {task for (task, _), _ in fullest})
    limit = ask.number("limit", most=1000) or _HISTORY
    return Page(
        "queue",
        {
            "totals": totals,
            "lanes": [(known[task].name, name, counts) for (task, name), counts in fullest],
            "lane_count": len(lanes),
            "jobs": jobs.listed(site, [depth for depth in every if status in (None, depth.state)], limit),
            "matching": totals[status] if status else totals.total(),
        },
    )


def job(site: Site, ask: Ask) -> Page:
    view = jobs.one(site, ask.number("id") or 0)
    attempts = history.runs_of_job(site.state.db, view.job.task, view.job.id, _HISTORY) if view.job.run else []
    return Page("job", {"view": view, "runs": attempts})


def hosts(site: Site, ask: Ask) -> Page:
    return Page("hosts", {"loads": api.host_loads(site), "here": site.state.host})
