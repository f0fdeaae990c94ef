"""Files that are dropped into an inbox at once, for a bash script with two workers that removes its file."""

import time
from functools import partial
from statistics import median

import psutil

from tests.benchmarks.report import Row
from tests.benchmarks.trials import OURS, await_stamps, check_history, part, scratch, shell_script, stamps

TABLE = "Files dropped at once"


def trial(count):
    """Seconds from the first file to the last start, the same for the first start, and the runner's CPU for a file."""
    with scratch() as project:
        (inbox := project.root / "inbox").mkdir()
        body = shell_script("${TASK_FILE##*/}") + 'rm "$TASK_FILE"'
        project.shell("load.sh", f"@onFile {inbox}/*.csv @workers 2 @interpreter bash", body)
        project.write("scriptrunner.toml", f"keep_runs = {count * 2}")
        runner, names = project.watch(), [f"{number}.csv" for number in range(count)]
        process = psutil.Process(runner.pid)
        idle_s, began = sum(process.cpu_times()[:2]), time.time()
        for name in names:
            (inbox / name).write_text("a,b\n")
        await_stamps(project, count)
        cpu_s = sum(process.cpu_times()[:2]) - idle_s
        runner.stop()
        project.cli("tick")  # It must find nothing left to take.
        check_history(project, count)
        starts = stamps(project, names).values()
        return max(starts) - began, min(starts) - began, cpu_s * 1000 / count


def files(plan):
    few, many = plan.size((1000, 10_000), (20, 200))
    each = {}
    for count in (few, many):
        results = plan.alternate({OURS: partial(trial, count)})
        each[count] = median(last - first for last, first, _ in results[OURS]) / count
        yield Row(TABLE, f"{count:,} files: until the last has started", "s", part(results, 0))
        yield Row(TABLE, "The same: until the first has started", "s", part(results, 1))
        yield Row(TABLE, "The same: the runner's CPU time for each", "ms", part(results, 2))
    ratio = {OURS: [each[many] / each[few]]}
    yield Row(TABLE, f"A file's time among {many:,}, against among {few:,}", "times", ratio, limit=1.2)
