"""The metrics for Prometheus. They are read from the store, so they outlast restarts and cover every host."""

from collections.abc import Callable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from runner.model.job import BY_HAND, LISTED_STATES
from runner.model.run import Run
from runner.operations import jobs, lookup, status
from runner.operations.project import Project
from runner.operations.status import TaskView, host_loads
from runner.store import ready, tasks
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


class _Collector(Collector):
    def __init__(self, project: Project) -> None:
        self._project, self._now = project, project.state.now()

    def collect(self) -> Iterator[Metric]:
        healthy = health.engine_is_healthy(self._project.settings)
        yield GaugeMetricFamily("scriptrunner_healthy", "1 if this host's engine is doing its work.", healthy)
        yield from self._tasks()
        yield from self._queues()
        yield from self._hosts()

    def _tasks(self) -> Iterator[Metric]:
        views = status.views(self._project, lookup.in_group(self._project, None))
        labelled = [((view.task.spec.name, view.task.spec.group), view) for view in views]
        for name, (meaning, measure) in TASK_GAUGES.items():
            gauge = GaugeMetricFamily(f"scriptrunner_task_{name}", meaning, labels=("task", "group"))
            for labels, view in labelled:
                if (value := measure(view, self._now)) is not None:
                    gauge.add_metric(labels, value)
            yield gauge
        for name, meaning in (
            ("successes", "Runs that succeeded."),
            ("failures", "Runs that failed, timed out or were lost."),
        ):
            counter = CounterMetricFamily(f"scriptrunner_task_{name}", meaning, labels=("task", "group"))
            for labels, view in labelled:
                counter.add_metric(labels, getattr(view.stats, name))
            yield counter

    def _queues(self) -> Iterator[Metric]:
        db = self._project.state.db
        counts = {(lane.task, lane.queue, lane.state): lane.jobs for lane in jobs.lanes(self._project)}
        known = tasks.stats_by_id(db, {task for task, _, _ in counts})
        heads = {(head.job.task, head.job.queue): head.job.run_at for head in ready.Finder(db).lane_heads()}
        depth = GaugeMetricFamily("scriptrunner_queue_jobs", "Posted jobs.", labels=("task", "queue", "state"))
        wait = GaugeMetricFamily(
            "scriptrunner_queue_wait_seconds", "How long the oldest ready job has waited.", labels=("task", "queue")
        )
        for task, queue in sorted({(task, queue) for task, queue, _ in counts}):
            for state in LISTED_STATES:
                depth.add_metric((known[task].name, queue, state.value), counts.get((task, queue, state), 0))
            wait.add_metric((known[task].name, queue), _seconds(self._now, heads.get((task, queue))) or 0)
        yield from (depth, wait)

    def _hosts(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("scriptrunner_host_up", "1 if a runner is up on the host.", labels=("host", "id"))
        running = GaugeMetricFamily("scriptrunner_host_running", "The host's runs under way.", labels=("host", "id"))
        for host, alive, count in host_loads(self._project):
            up.add_metric((host.name, host.id), alive)
            running.add_metric((host.name, host.id), count)
        yield from (up, running)


def exposition(project: Project, params: Params) -> Response:
    return Response(generate_latest(_Collector(project)), media_type="text/plain; version=0.0.4")
