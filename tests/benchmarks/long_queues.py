"""Listing and cancelling a million jobs that were posted with `runner.post_many`, as whole commands.

The task is paused, and the commands' output goes into a pipe. The runner is started after the posts. Once the jobs are
cancelled it clears them away, and meanwhile another task gets a job every tenth of a second.
"""

import json
import sys
import time
from contextlib import nullcontext
from functools import partial

from tests.benchmarks.commands import timed
from tests.benchmarks.report import Row
from tests.benchmarks.stores import settled_runner
from tests.benchmarks.trials import OURS, output_of, scratch
from tests.postgres import Server

# The arguments of `post_many` after the task, for the jobs with the numbers `some`.
SHAPES = {
    "small payloads": "({'user': n} for n in some)",
    "names": "({'user': n} for n in some), name=lambda job: f'mail-{job[\"user\"] * 7919 % 1000003}'",
    "1,000 keys": "({'user': n} for n in some), key=lambda job: job['user'] % 1000",
    "names, keys, priorities and 170 bytes": """
        ({'user': n, 'email': f'u{n}@example.com', 'url': f'https://example.com/u/{n}?a=1', 'note': 'Grüße ' * 10}
        for n in some), name=lambda job: f'mail-{job["user"]}', key=lambda job: job['user'],
        priority=lambda job: job['user'] % 3""",
}
POST = """
import runner
for first in range(0, {count}, 100_000):
    some = range(first, min(first + 100_000, {count}))
    runner.post_many('job', {shape})
"""
# It prints the seconds until a new job of the cancelled queue has run, and the longest that another task's job took.
MEANWHILE = """
import json, time, runner
began, behind, longest = time.monotonic(), runner.post('job'), 0
while behind.state != 'succeeded':
    posted = time.monotonic()
    assert runner.post('other').wait(60).state == 'succeeded'
    longest = max(longest, time.monotonic() - posted)
    time.sleep(0.1)
print(json.dumps([time.monotonic() - began, longest]))
"""


def trial(server, shape, count):
    """Yields what was timed, its seconds and its limit."""
    with scratch() as project:
        if server:
            project.env |= {"SCRIPTRUNNER_DATABASE": server.url, "SCRIPTRUNNER_PROJECT": f"bench{time.time_ns()}"}
        for name in ("job.sh", "other.sh"):
            project.shell(name, "@queue", "true")
        project.cli("run", "other")
        project.cli("pause", "job")
        output_of(project, [sys.executable, "-c", POST.format(count=count, shape=shape)])
        last = f'"user": {count - 1}'
        yield "`jobs --json`, no runner", timed(project, "jobs --json", last), 5
        settled_runner(project)
        yield "`jobs --json`, runner up", timed(project, "jobs --json", last), 5
        yield "`jobs cancel --all`, runner up", timed(project, "jobs cancel --all", f"cancelled {count:,} jobs"), 3
        project.cli("resume", "job")
        cleared, longest = json.loads(output_of(project, [sys.executable, "-c", MEANWHILE]))
        assert len(project.json("runs", "job")) == 1, "a cancelled job has run"
        yield "then until they are cleared away", cleared, None
        yield "another task's slowest job meanwhile, from post to end", longest, None


def long_queues(plan, database):
    count = plan.size(10**6, 200)
    with Server() if database == "PostgreSQL" else nullcontext() as server:
        for name, shape in SHAPES.items():
            for work, took, limit in trial(server, shape, count):
                yield Row(
                    f"{count:,} posted jobs on {database}", f"With {name}: {work}", "s", {OURS: [took]}, limit=limit
                )


CASES = {
    "long-queues": partial(long_queues, database="SQLite"),
    "long-queues-postgres": partial(long_queues, database="PostgreSQL"),
}
