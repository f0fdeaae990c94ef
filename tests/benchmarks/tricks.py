"""What each speed trick gains, on the load that it is meant for. A trick that gains under 10% should be deleted.

The product has no switches for them. Each is turned off in a copy of the package, by replacing one piece of its
source. The case fails if that piece is not there exactly once.
"""

import compileall
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import runner
from tests.benchmarks import brokers, commands, folders, lateness, loops, queues, schedulers, trials
from tests.benchmarks.report import WITH, WITHOUT, Row


class Load(NamedTuple):
    name: str
    unit: str
    measure: Callable  # Takes the plan.


class Trick(NamedTuple):
    name: str
    load: Load
    file: str
    pattern: str
    replacement: str


def last_start(scripts, **options):
    return lateness.late(schedulers.Ours, scripts, **options)


def requests_burst(plan):
    return last_start(lateness.importing(plan.size(100, 2), ["requests"]))


def bootstrap_loop(plan):
    return loops.ours(plan.size(1.5, 0.3), files={"_bootstrap.py": lateness.BOOTSTRAP})


def shell_burst(plan):
    return last_start({f"s{n}.sh": trials.shell_script(f"s{n}.sh") for n in range(plan.size(200, 2))}, seconds_each=0)


def class_jobs(plan):
    count = plan.size(10_000, 20)
    return queues.drain(queues.PERSISTENT[trials.OURS], count, count)


def bootstrap_burst(plan):
    return last_start(lateness.importing(plan.size(100, 2), ["requests"]), files={"_bootstrap.py": lateness.BOOTSTRAP})


def first_runs(plan):
    return last_start(lateness.importing(plan.size(10, 2), ["requests"]), seconds_each=0)


def job_after_restart(plan):
    with trials.scratch() as project:
        broker = brokers.Ours(project, brokers.SCRIPT)
        broker.work()
        project.cli("post", "job", "--payload", "1")
        trials.await_stamps(project, 1)
        broker.stop()
        project.watch()
        time.sleep(1)
        (posted,) = broker.call("paced", 1)
        trials.await_stamps(project, 2)
        return (trials.stamps(project, range(2))["0"] - posted) * 1000


def worker_memory(plan):
    count = plan.size(20_000, 20)
    with trials.scratch() as project:
        broker = brokers.Ours(project, brokers.CLASS, concurrency=1)
        broker.call("bulk", count)
        broker.work()
        trials.await_stamps(project, count)
        (worker,) = project.processes("job.py")
        return worker.memory_full_info().uss / 1e6


def on_a_long_queue(line, expected, plan):
    with trials.scratch() as project:
        brokers.Ours(project, brokers.CLASS).call("bulk", plan.size(100_000, 200))
        return commands.timed(project, line, expected)


def posting(action, count, plan):
    return queues.post(queues.PERSISTENT[trials.OURS], action, plan.size(count, 30))


BURST = Load("the last of 100 `requests` scripts", "ms", requests_burst)
SHELL_BURST = Load("the last of 200 bash scripts", "ms", shell_burst)
LOOP = Load("a loop importing `requests`", "runs/s", lambda plan: loops.ours(plan.size(1.5, 0.3)))
USUAL_SCRIPT = loops.script(lateness.USUAL)
STDLIB_LOOP = Load(
    "a loop with five standard imports",
    "runs/s",
    lambda plan: loops.ours(plan.size(1.5, 0.3), USUAL_SCRIPT),
)
FUNCTIONS = "".join(f"def f{n}(a, b):\n    return [a * {n} + c for c in b if c]\n" for n in range(100))
LONG_SCRIPT = loops.script().replace("began =", f"{FUNCTIONS}began =", 1)
LONG_LOOP = Load("a loop of 200 lines", "runs/s", lambda plan: loops.ours(plan.size(1.5, 0.3), LONG_SCRIPT))
BOOTSTRAP_LOOP = Load("a loop under a `_bootstrap.py`", "runs/s", bootstrap_loop)
CLASS_JOBS = Load("10,000 jobs for a class task", "jobs/s", class_jobs)
BOOTSTRAP_BURST = Load("the last of 100 scripts under a `_bootstrap.py`", "ms", bootstrap_burst)
FIRST_RUNS = Load("the last of 10 `requests` scripts in their first runs", "ms", first_runs)
FIRST_JOB = Load("from a runner's first post to its job", "ms", job_after_restart)
WORKER_MEMORY = Load("a worker's own memory after 20,000 jobs", "MB", worker_memory)
LISTING = Load("`jobs --json` on 100,000 jobs", "s", partial(on_a_long_queue, "jobs --json", "payload"))
CANCELLING = Load(
    "`jobs cancel --all` on 100,000 jobs", "s", partial(on_a_long_queue, "jobs cancel --all", "cancelled")
)
SINGLE_POSTS = Load("posting 2,000 one by one", "jobs/s", partial(posting, "single", 2000))
BULK_POST = Load("posting 20,000 in bulk", "jobs/s", partial(posting, "bulk", 20_000))
LARGE_FOLDER = Load(
    "10,000 tasks, first start to ready", "s", lambda plan: folders.start_up(schedulers.Ours, plan.size(10_000, 10))
)

POOL, BUDGET, CHILD = "launcher/forkserver/pool.py", "launcher/forkserver/budget.py", "launcher/child"
PROFILE = f"{CHILD}/ahead/watching/import_profile.py"
TRICKS = [
    Trick("Warm starts", LOOP, "launcher/process/command.py", r"if not program\.warm:", "if True:"),
    Trick("Children forked ahead", BURST, BUDGET, r"MAX_SPARES = \d+, \d+", "MAX_SPARES = 0, 0"),
    Trick("Tailored forkservers", STDLIB_LOOP, POOL, r"TAILORED = \d+", "TAILORED = 0"),
    Trick("The quick exit", LOOP, f"{CHILD}/ending.py", r"if _end_quickly\(inherited\):", "if False:"),
    Trick("Held imports", BOOTSTRAP_LOOP, f"{CHILD}/ahead/judge.py", r"self\.has_run = True", 'raise NotAhead("")'),
    Trick("Touching held imports early", BOOTSTRAP_BURST, f"{CHILD}/forkserver.py", r"self\.replay\.touch\(\)", "pass"),
    Trick("Unwatched standard imports", FIRST_RUNS, PROFILE, r"self\._pause\(\)", "pass"),
    Trick("Unwatched regular expressions", FIRST_RUNS, PROFILE, r"_compile_into_cache\(frame\)", "pass"),
    Trick("Delayed exits", BURST, "launcher/supervisor.py", r"MAX_EXIT_DELAY_S = [\d.]+", "MAX_EXIT_DELAY_S = 0"),
    Trick("`posix_spawn`", SHELL_BURST, "launcher/process/spawn.py", r"setting == Setting\(setting\.cwd\)", "False"),
    Trick(
        "`putenv` for a worker's variables",
        WORKER_MEMORY,
        f"{CHILD}/persistent_worker.py",
        r"self\._native\.set_variables if self\._native else ",
        "",
    ),
    Trick("Reading on two cores", LARGE_FOLDER, "catalog/scan/two_cores.py", r"MIN_ITEMS = \d+", "MIN_ITEMS = 10**9"),
    Trick("Listing from rows", LISTING, "operations/job_export.py", r"LONG_QUEUE = \d+", "LONG_QUEUE = 10**9"),
    Trick("Reading ahead in a child", LISTING, "operations/job_export.py", r"_FROM = \w+", "_FROM = 10**9"),
    Trick("Cancelling with a bitmap", CANCELLING, "operations/queue/long_queues.py", r"JOBS = \w+", "JOBS = 10**9"),
    Trick("A post as one statement", SINGLE_POSTS, "operations/posting/poster.py", r"\.posts\) != 1", ".posts)"),
    Trick("Unbound constants", BULK_POST, "store/backends/sqlite.py", r"_MANY_ROWS = \d+", "_MANY_ROWS = 10**9"),
    Trick("Handouts", CLASS_JOBS, "launcher/handouts.py", r"_MIN_RUNS = \d+", "_MIN_RUNS = 10**9"),
    Trick("Compiling ahead", LONG_LOOP, f"{CHILD}/forkserver.py", r"imports\.compile_ahead\(path\)", "pass"),
    Trick("Keeping `@queue` tasks warm", FIRST_JOB, "engine/prewarm.py", r"KEPT_WARM = \d+", "KEPT_WARM = 0"),
    Trick("Prefetching", CLASS_JOBS, "engine/dispatcher/prefetch.py", r"MAX_DEPTH = \d+", "MAX_DEPTH = 1"),
    Trick(
        "Claiming early", BURST, "engine/scheduler/scheduler.py", r"MAX_CLAIM_AHEAD_MS = \d+", "MAX_CLAIM_AHEAD_MS = 0"
    ),
]


def copy_package(folder, without=None):
    package = shutil.copytree(Path(runner.__file__).parent, folder / "runner")
    if without:
        path = package / without.file
        text, count = re.subn(without.pattern, without.replacement, path.read_text())
        assert count == 1, f"{without.file} has {count} matches for {without.pattern}; update {without.name} in TRICKS"
        path.write_text(text)
    compileall.compile_dir(package, quiet=1)
    return folder


def measure(load, plan, folder):
    with mock.patch.dict(trials.EXTRA_VARIABLES, PYTHONPATH=str(folder)):
        return load.measure(plan)


def tricks(plan):
    with tempfile.TemporaryDirectory(prefix="tricks-") as root:
        whole = copy_package(Path(root, "whole"))
        copies = {trick: copy_package(Path(root, str(n)), without=trick) for n, trick in enumerate(TRICKS)}
        for load in dict.fromkeys(trick.load for trick in TRICKS):
            folders = {WITH: whole} | {trick.name: copies[trick] for trick in TRICKS if trick.load is load}
            results = plan.alternate({name: partial(measure, load, plan, folder) for name, folder in folders.items()})
            for name in list(folders)[1:]:
                figures = {WITH: results[WITH], WITHOUT: results[name]}
                yield Row("Speed tricks", f"{name}: {load.name}", load.unit, figures, ratio=1.1)
