"""The metrics for Prometheus. They are read from the store, so they outlast restarts and cover every host."""

from collections.abc import Callable, Iterable, Iterator

from starlette.responses import Response

from runner.model.job import BY_HAND, LISTED_STATES
from runner.model.run import Run
from runner.operations import lookup
from runner.operations.project import Project
from runner.operations.queue import jobs
from runner.operations.task_state import status
from runner.operations.task_state.status import TaskView, host_loads
from runner.store import tasks
from runner.store.queue import ready
from runner.web import health
from runner.web.params import Params


def _start_delay(run: Run) -> float | None:
    """A retry, a rerun or a backfill is not late for its scheduled time."""
    return _seconds(run.started_at, run.scheduled_for) if run.attempt == 1 and run.kind not in BY_HAND else None


def _seconds(end: int | None, start: int | None = 0) -> float | None:
    return None if end is None or start is None else max(end - start, 0) / 1000


# Each gauge's help text, and a function of a task and the time. A task for which that returns None has no sample.
TASK_GAUGES: dict[str, tuple[str, Callable[[TaskView, int], float | None]]] = {
    "last_success_timestamp_seconds": (
        "When its last success ended; 0 if there was none.",
        lambda view, now: _seconds(view.stats.succeeded_at or 0),
    ),
    "last_duration_seconds": (
        "How long its last run took.",
        lambda view, now: _seconds(view.last.ended_at, view.last.started_at) if view.last else None,
    ),
    "last_cpu_seconds": (
        "The CPU time of its last run, over all of that run's processes.",
        lambda view, now: _seconds(view.last.cpu_ms) if view.last else None,
    ),
    "last_max_rss_bytes": (
        "The peak memory of its last run, over all of that run's processes.",
        lambda view, now: view.last.max_rss if view.last else None,
    ),
    "last_start_delay_seconds": (
        "How long after its scheduled time its last run started.",
        lambda view, now: _start_delay(view.last) if view.last else None,
    ),
    "late_seconds": (
        "How long it has been due without starting.",
        lambda view, now: _seconds(now, view.due_since or now),
    ),
    "next_timestamp_seconds": ("When it is next due.", lambda view, now: _seconds(view.next_at)),
    "consecutive_failures": ("Failures since its last success.", lambda view, now: view.stats.streak),
    "running": ("Its runs that are under way.", lambda view, now: len(view.running)),
    "running_seconds": (
        "The age of its oldest run that is under way.",
        lambda view, now: _seconds(now, view.running[0].started_at) if view.running else None,
    ),
    "paused": ("1 if it is paused.", lambda view, now: view.stats.paused),
    "problems": ("Problems in its header.", lambda view, now: len(view.task.problems)),
}
TASK_COUNTERS = {"successes": "Runs that succeeded.", "failures": "Runs that failed, timed out or were lost."}


def _labels(**values: str) -> str:
    pairs = [f'{name}="{_escaped(value)}"' for name, value in values.items()]
    return f"{{{','.join(pairs)}}}"


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _metric(name: str, meaning: str, samples: Iterable[tuple[str, float | None]], kind: str = "gauge") -> str:
    """One metric in Prometheus's text format. A sample is its `_labels` and its value, and is left out if that is None.

    prometheus_client would escape a task's labels again for each metric, which takes a second for 10,000 tasks.
    """
    name = f"scriptrunner_{name}"
    lines = [f"{name}{labels} {float(value)}\n" for labels, value in samples if value is not None]
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n{''.join(lines)}"


def _of_tasks(project: Project, now: int) -> Iterator[str]:
    views = status.views(project, lookup.in_group(project, None))
    labels = [_labels(group=view.task.spec.group, task=view.task.spec.name) for view in views]
    for name, (meaning, measure) in TASK_GAUGES.items():
        yield _metric(f"task_{name}", meaning, zip(labels, [measure(view, now) for view in views], strict=True))
    for name, meaning in TASK_COUNTERS.items():
        counts = [getattr(view.stats, name) for view in views]
        yield _metric(f"task_{name}_total", meaning, zip(labels, counts, strict=True), "counter")


def _of_queues(project: Project, now: int) -> Iterator[str]:
    db = project.state.db
    counts = {(lane.task, lane.queue, lane.state): lane.jobs for lane in jobs.lanes(project)}
    known = tasks.stats_by_id(db, {task for task, _, _ in counts})
    heads = {(head.job.task, head.job.queue): head.job.run_at for head in ready.Finder(db).lane_heads()}
    depths, waits = [], []
    for task, queue in sorted({(task, queue) for task, queue, _ in counts}):
        name = known[task].name
        for state in LISTED_STATES:
            depths.append((_labels(queue=queue, state=state, task=name), counts.get((task, queue, state), 0)))
        waits.append((_labels(queue=queue, task=name), _seconds(now, heads.get((task, queue))) or 0))
    yield _metric("queue_jobs", "Posted jobs.", depths)
    yield _metric("queue_wait_seconds", "How long the oldest ready job has waited.", waits)


def _of_hosts(project: Project) -> Iterator[str]:
    loads = {_labels(host=load.host.name, id=load.host.id): load for load in host_loads(project)}
    yield _metric("host_up", "1 if a runner is up on the host.", [(each, loads[each].alive) for each in loads])
    yield _metric("host_running", "The host's runs under way.", [(each, loads[each].running) for each in loads])


def exposition(project: Project, params: Params) -> Response:
    now, is_healthy = project.state.now(), health.engine_is_healthy(project.settings)
    healthy = _metric("healthy", "1 if this host's engine is doing its work.", [("", is_healthy)])
    metrics = [healthy, *_of_tasks(project, now), *_of_queues(project, now), *_of_hosts(project)]
    return Response("".join(metrics), media_type="text/plain; version=0.0.4")
