"""Whether runs cost the engine more when many are waiting: bash scripts, all due together, with `max_parallel` 16.

The figures are CPU time of the runner's own process, on SQLite. The launcher and the scripts are not counted. The cost
of a run is taken from the first start until all have started, or for `TIME_LIMIT_S`. What comes before the first start
is shown apart, for each task that is due.
"""

import math
import time
from functools import partial
from statistics import median

import psutil

from tests.benchmarks.report import Row
from tests.benchmarks.schedulers import Ours
from tests.benchmarks.trials import OURS, await_stamps, part, scratch, shell_script, stamps

TABLE = "The engine's CPU time, with `max_parallel` 16"
TIME_LIMIT_S = 4


def progress(scheduler):
    """The runner's CPU time in milliseconds, and how many scripts have started."""
    return sum(psutil.Process(scheduler.runner.pid).cpu_times()[:2]) * 1000, len(scheduler.project.lines("stamps"))


def trial(count, lead=2.5):
    """Milliseconds for each run, and before the first start for each task."""
    with scratch() as project:
        project.env["SCRIPTRUNNER_MAX_PARALLEL"] = "16"
        due = math.ceil(time.time() + lead + count / 3000)
        scheduler = Ours(project, {f"s{n}.sh": shell_script(f"s{n}.sh") for n in range(count)}, due)
        scheduler.start()
        if due - time.time() >= 1.5:
            time.sleep(due - 1 - time.time())
            return measure(scheduler, count)
    return trial(count, lead * 2)  # It was only just ready, and starting up must not be counted.


def measure(scheduler, count):
    project = scheduler.project
    idle_ms, _ = progress(scheduler)
    await_stamps(project, 1, pause=0.005)
    first_ms, first_started = progress(scheduler)
    await_stamps(project, count, pause=0.05, give_up_after=TIME_LIMIT_S)
    last_ms, last_started = progress(scheduler)
    scheduler.runner.stop()
    recorded = sorted(run["task"] for run in project.runs(status="succeeded"))
    assert recorded == sorted(stamps(project)), "the history differs from the scripts that ran"
    return (last_ms - first_ms) / (last_started - first_started), (first_ms - idle_ms) / count


def backlog(plan):
    few, many = plan.size((500, 10_000), (200, 400))
    costs = {}
    for count in (few, many):
        results = plan.alternate({OURS: partial(trial, count)})
        costs[count] = median(part(results, 0)[OURS])
        yield Row(TABLE, f"{count:,} tasks due together: each run", "ms", part(results, 0))
        yield Row(TABLE, "The same: each task, before the first start", "ms", part(results, 1))
    yield Row(TABLE, f"A run with {many:,} due, against one with {few:,}", "times", {OURS: [costs[many] / costs[few]]})
