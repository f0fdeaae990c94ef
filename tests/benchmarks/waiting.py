"""A program that posts a job and waits for its result, as a view does.

The job returns the time of its last action, and the waiter reads the clock when its wait returns. huey's waiter polls,
so it is timed as it comes and polling each millisecond. Its worker polls every 10 ms.
"""

import json
from contextlib import ExitStack
from functools import partial

from tests.benchmarks.brokers import Huey
from tests.benchmarks.report import Row
from tests.benchmarks.trials import OURS, output_of, program, scratch
from tests.pgbouncer import PgBouncer
from tests.postgres import Server

TABLE = "Waiting for a result"
JOB = """
import time, runner

class Job(runner.Task):
    def invoke(self, context):
        time.sleep(context.payload)
        return time.time()
"""


def ours(count, threads=1, database=""):
    with scratch() as project, ExitStack() as stack:
        if database:
            server = stack.enter_context(Server())
            url = (stack.enter_context(PgBouncer(server, 5)) if database == "PgBouncer" else server).url
            project.env |= {"SCRIPTRUNNER_DATABASE": url, "SCRIPTRUNNER_PROJECT": "bench"}
        project.python("job.py", "@queue @workers 2", JOB)
        runner = project.watch()
        figures = json.loads(output_of(project, program("waiter.py", "scriptrunner", count, threads)))
        runner.stop()
        return figures


def huey(count, how):
    with scratch() as project:
        Huey(project).work()
        return json.loads(output_of(project, program("waiter.py", how, count, 1)))


def waiting(plan):
    count = plan.size(40, 3)
    peers = {"huey: default": partial(huey, count, "huey"), "huey: 1 ms polls": partial(huey, count, "huey-eager")}
    crowd = plan.size(500, 5)
    contests = {
        "SQLite": {OURS: partial(ours, count), **peers},
        "PostgreSQL": {OURS: partial(ours, count, database="PostgreSQL")},
        "PgBouncer": {OURS: partial(ours, count, database="PgBouncer")},
        f"SQLite, {crowd} threads waiting": {OURS: partial(ours, crowd, crowd)},
    }
    works = {
        "delay": "From a job's end to `wait` returning",
        "round_trip": "From posting an empty job to having its result",
    }
    for place, entrants in contests.items():
        results = plan.alternate(entrants)
        for key, work in works.items():
            if key in results[OURS][0]:
                figures = {name: [found[key] for found in rounds] for name, rounds in results.items()}
                yield Row(TABLE, f"{work}: {place}", "ms", figures, ratio=1)
