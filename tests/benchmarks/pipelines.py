"""Pipelines on one machine: the time from one step to the next, and what a join adds to a fan-out. There is no peer.

A step's gap runs from the last action of one bash script to the first action of the next, so it includes starting bash.
A fan-out is a script that posts jobs to a class task with two workers. It is timed from that script's end to the join's
start, or without a join, to the last job's.
"""

import time
from functools import partial
from itertools import pairwise
from statistics import median

from tests.benchmarks.brokers import CLASS
from tests.benchmarks.report import WITH, WITHOUT, Row
from tests.benchmarks.trials import OURS, await_stamps, scratch, stamps

TABLE = "Pipelines"


def stamping_script(key, tags, work=""):
    return f'#!/bin/bash\n# @task\n# {tags}\n{work}\necho "{key} $EPOCHREALTIME" >> "$OUT/stamps"\n'


def median_gap(tag, count):
    with scratch() as project:
        for n in range(count):
            project.write(f"s{n}.sh", stamping_script(n, f"{tag} s{n - 1}" if n else "@schedule manual"))
        project.watch()
        time.sleep(1)
        project.cli("run", "s0")
        await_stamps(project, count)
        found = stamps(project, range(count))
        return median((later - earlier) * 1000 for earlier, later in pairwise(found[str(n)] for n in range(count)))


def steps(plan):
    for tag in ("@after", "@needs"):
        results = plan.alternate({OURS: partial(median_gap, tag, plan.size(30, 3))})
        yield Row(TABLE, f"From one step's end to the next one's start, with `{tag}`", "ms", results, limit=10)


def fan_out_rate(count, has_join):
    with scratch() as project:
        project.python("job.py", "@queue @workers 2", CLASS)
        post = f"seq 0 {count - 1} | scriptrunner post job --stdin"
        project.write("split.sh", stamping_script("split", "@schedule manual", post))
        if has_join:
            project.write("join.sh", stamping_script("join", "@needs split, job"))
        project.watch()
        project.cli("run", "split")
        await_stamps(project, count + 1 + has_join)
        found = stamps(project, [*range(count), "split", *["join"] * has_join])
        assert not has_join or found["join"] == max(found.values()), "the join came too early"
        return count / (max(found.values()) - found["split"])


def fan_out(plan):
    count = plan.size(100_000, 100)
    results = plan.alternate({WITH: partial(fan_out_rate, count, True), WITHOUT: partial(fan_out_rate, count, False)})
    yield Row(f"{TABLE}: a join", f"A fan-out of {count:,} jobs", "jobs/s", results, ratio=1 / 1.2)


CASES = {"steps": steps, "fan-out": fan_out}
