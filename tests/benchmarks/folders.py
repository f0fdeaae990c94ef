"""Large folders of daily tasks, none of them due: the cost of idling, of starting, and of an edit.

Memory is the PSS of a scheduler and all its descendants, each scheduler running alone. For CPU they idle side by side
through one whole minute, which takes in everyone's periodic work. The set-ups are those of schedulers.py.

An edit is timed from saving a header that makes a daily task a loop, to that bash script's first action. The peers do
not watch for edits: APScheduler has no file, and cronstable looks once a minute.
"""

import time
from contextlib import ExitStack
from functools import partial

from tests.benchmarks.report import Row
from tests.benchmarks.schedulers import APScheduler, Cronstable, Ours
from tests.benchmarks.trials import (
    OURS,
    await_stamps,
    check_history,
    cpu_seconds,
    processes,
    python_script,
    scratch,
    shell_script,
    stamps,
)

TABLE = "Large folders"
KINDS = {OURS: Ours, "APScheduler": APScheduler, "cronstable": Cronstable}


def daily(kind, project, count, edited=0):
    scripts = {f"s{n}.sh": shell_script(n) for n in range(edited)}
    scripts |= {f"s{n}.py": python_script(["requests"], n) for n in range(edited, count)}
    return kind(project, scripts, time.time() + 12 * 3600)


def check_waiting(scheduler):
    assert scheduler.runner.process.poll() is None, scheduler.runner.log[-3000:]
    stamps(scheduler.project, [])
    if isinstance(scheduler, Ours):
        assert sum(bool(task["next_at"]) for task in scheduler.project.json("list")) == len(scheduler.names)
    else:
        assert f"{len(scheduler.names)} jobs" in scheduler.runner.log, scheduler.runner.log[-3000:]


def memory(kind, count, settling):
    with scratch() as project:
        scheduler = daily(kind, project, count)
        scheduler.start()
        time.sleep(settling)
        size = sum(process.memory_full_info().pss for process in processes(scheduler.runner))
        check_waiting(scheduler)
        return size / 1e6


def cpu_shares(count, settling, seconds):
    with ExitStack() as stack:
        schedulers = {name: daily(kind, stack.enter_context(scratch()), count) for name, kind in KINDS.items()}
        for scheduler in schedulers.values():
            scheduler.start()
        time.sleep(settling)
        before = {name: cpu_seconds(scheduler.runner) for name, scheduler in schedulers.items()}
        time.sleep(seconds)
        used = {name: cpu_seconds(scheduler.runner) - before[name] for name, scheduler in schedulers.items()}
        for scheduler in schedulers.values():
            check_waiting(scheduler)
        return {name: 100 * used[name] / seconds for name in used}


def idle(plan):
    count, settling, seconds = plan.size((1000, 3, 60), (10, 0.3, 1))
    figures = plan.alternate({name: partial(memory, kind, count, settling) for name, kind in KINDS.items()})
    yield Row(TABLE, f"Idle with {count:,} tasks: PSS", "MB", figures, limit=39)
    rounds = [cpu_shares(count, settling, seconds) for _ in range(plan.rounds)]
    figures = {name: [shares[name] for shares in rounds] for name in KINDS}
    yield Row(TABLE, f"Idle with {count:,} tasks: share of a core", "%", figures, limit=0.5)


def start_up(kind, count):
    with scratch() as project:
        scheduler = daily(kind, project, count)
        began = time.monotonic()
        scheduler.start()
        took = time.monotonic() - began
        check_waiting(scheduler)
        return took


def ready(plan):
    count = plan.size(10_000, 10)
    figures = plan.alternate({name: partial(start_up, kind, count) for name, kind in KINDS.items()})
    yield Row(TABLE, f"{count:,} tasks: first start to ready", "s", figures, limit=1.2)


def edit(plan):
    count, edits = plan.size(10_000, 10), plan.size(5, 2) * plan.rounds
    with scratch() as project:
        scheduler, saved = daily(Ours, project, max(count, edits), edits), {}
        scheduler.start()
        for n in range(edits):
            time.sleep(0.7)
            saved[str(n)] = time.time()
            project.write(f"s{n}.sh", f"#!/bin/bash\n# @task\n# @sleepAfter 1h\n{shell_script(n)}")
            await_stamps(project, n + 1)
        scheduler.runner.stop()
        check_history(project, edits)
        waits = [moment - saved[key] for key, moment in stamps(project, saved).items()]
    yield Row(TABLE, f"{count:,} tasks: one edit taking effect", "s", {OURS: waits}, limit=0.3)


CASES = {"idle": idle, "ready": ready, "edit": edit}
