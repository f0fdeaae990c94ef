"""The queue on one machine, with two workers each. See brokers.py for the set-ups.

A rate runs from the first job's first action to the last one's. Latency runs from just before the call that posts to
the job's first action, for jobs posted one by one to idle workers.
"""

import time
from functools import partial
from statistics import median

from tests.benchmarks.brokers import CLASS, RQ, SCRIPT, Huey, Ours
from tests.benchmarks.report import Row
from tests.benchmarks.trials import OURS, await_stamps, part, rate, scratch, stamps

TABLE = "The queue"
FORKING = {OURS: partial(Ours, body=SCRIPT), "RQ": RQ}
PERSISTENT = {OURS: partial(Ours, body=CLASS), "huey: processes": Huey, "huey: threads": partial(Huey, kind="thread")}
FIRST_JOBS = 4  # They are not timed: each of two workers makes its imports in its first job, or just after it.


def contest(plan, trial, kinds, *args):
    return plan.alternate({name: partial(trial, kind, *args) for name, kind in kinds.items()})


def drain(kind, waiting, timed):
    with scratch() as project:
        broker = kind(project)
        broker.call("bulk", waiting)
        broker.work()
        await_stamps(project, timed)
        broker.stop()
        found = stamps(project, range(waiting) if timed == waiting else None)
        broker.check(len(found), waiting)
        return rate(sorted(found.values())[FIRST_JOBS:timed])


def script_jobs(plan):
    for waiting, timed in plan.size([(1000, 1000), (100_000, 2000)], [(20, 20), (500, 20)]):
        work = f"A process a job, importing `requests`: {timed:,} of {waiting:,} waiting"
        yield Row(TABLE, work, "jobs/s", contest(plan, drain, FORKING, waiting, timed), ratio=2)


def class_jobs(plan):
    for waiting, timed in plan.size([(1000, 1000), (100_000, 30_000)], [(50, 50), (5000, 50)]):
        work = f"A class task: {timed:,} of {waiting:,} waiting"
        yield Row(TABLE, work, "jobs/s", contest(plan, drain, PERSISTENT, waiting, timed), ratio=2)


def respond(kind, count):
    """The first job's latency, and the median of the others'."""
    with scratch() as project:
        broker = kind(project)
        broker.work()
        time.sleep(1)
        posted = broker.call("paced", count)
        await_stamps(project, count)
        broker.stop()
        broker.check(count, count)
        found = stamps(project, range(count))
        first, *others = [(found[str(n)] - moment) * 1000 for n, moment in enumerate(posted)]
        return first, median(others)


def latency(plan):
    for label, kinds in (("a plain script", FORKING), ("a class task", PERSISTENT)):
        results = contest(plan, respond, kinds, plan.size(21, 3))
        yield Row(TABLE, f"From post to first action, {label}", "ms", part(results, 1), limit=10)
        yield Row(TABLE, "The same for the first job, from a client's first post", "ms", part(results, 0))


def post(kind, action, count):
    with scratch() as project:
        broker = kind(project)
        seconds = broker.call(action, count)
        if isinstance(broker, Ours):
            assert [job["payload"] for job in project.json("jobs")] == list(range(count))
        else:
            assert broker.call("waiting") == count
        return count / seconds


def posting(plan):
    kinds = {OURS: FORKING[OURS], "RQ": RQ, "huey": Huey}
    for label, action, count in (
        ("one by one", "single", plan.size(2000, 20)),
        ("in bulk", "bulk", plan.size(20_000, 20)),
    ):
        yield Row(TABLE, f"Posting {count:,} {label}", "jobs/s", contest(plan, post, kinds, action, count), ratio=1)


CASES = {"script-jobs": script_jobs, "class-jobs": class_jobs, "latency": latency, "posting": posting}
