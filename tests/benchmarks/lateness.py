"""Lateness: from the due time to a script's first own action, after its imports. The figure is the last script's.

Every trial has a new scheduler, started some seconds before the due time. Under ours, a Python script has run once by
then, except in the `first-run` case; the peers keep nothing from one run to the next. APScheduler gets the best of
several pool sizes. See schedulers.py for the set-ups.

The peers have no bootstrap hook, so there each script imports that file on its first line.
"""

import math
import random
import sys
import time
from functools import partial

from tests.benchmarks.report import Row
from tests.benchmarks.schedulers import APScheduler, Cronstable, Ours, OursAfterARun
from tests.benchmarks.trials import CORES, OURS, await_stamps, output_of, python_script, scratch, shell_script, stamps

TUNED, UNTUNED = "Lateness of the last script", "Lateness in other mixes"
USUAL = ["json", "logging", "datetime", "pathlib", "subprocess"]
VARIED = [
    *USUAL,
    *("argparse", "asyncio", "csv", "decimal", "email.message", "gzip", "hashlib", "shutil", "smtplib", "sqlite3"),
    *("tarfile", "tempfile", "urllib.request", "uuid", "xml.etree.ElementTree", "zipfile"),
    *("click", "dotenv", "jinja2", "psutil", "requests", "yaml"),
]
BOOTSTRAP = """
    import logging
    import os

    logging.basicConfig(level=logging.INFO)
    os.environ["PREFIX"] = "s"
"""


def late(kind, scripts, files=(), seconds_each=0.12, lead=3):
    """`seconds_each` allows for a script's first run, and for preparing its second. With 0, the first is timed."""
    is_second_run = kind is Ours and seconds_each > 0
    with scratch() as project:
        for name, text in dict(files).items():
            project.write(name, text)
        first_line = "import _bootstrap\n" * ("_bootstrap.py" in files and kind is not Ours)
        due = math.ceil(time.time() + lead + len(scripts) * (1 / 300 + seconds_each * is_second_run))
        bodies = {name: first_line + body for name, body in scripts.items()}
        scheduler = (OursAfterARun if is_second_run else kind)(project, bodies, due)
        scheduler.start()
        if due - time.time() >= 1.5:
            time.sleep(due - time.time())
            moments = finish(scheduler)
            assert min(moments) >= due, "a script began before it was due"
            return (max(moments) - due) * 1000
    # It was only just ready. Nobody is timed while still starting up.
    return late(kind, scripts, files, seconds_each, lead * 2)


def finish(scheduler):
    await_stamps(scheduler.project, len(scheduler.names))
    scheduler.runner.stop()
    scheduler.check_history()
    return stamps(scheduler.project, scheduler.names).values()


def contest(plan, scripts, pools, trial=late):
    kinds = {OURS: Ours}
    for pool in sorted({min(pool, len(scripts)) for pool in pools}):
        kinds[f"APScheduler: pool of {pool}"] = partial(APScheduler, pool=pool)
    kinds["cronstable"] = Cronstable
    with scratch() as project:
        output_of(project, [sys.executable, "-c", f"import {', '.join(VARIED)}"])  # Compiles and caches them.
    return plan.alternate({name: partial(trial, kind, scripts) for name, kind in kinds.items()})


def importing(count, imports):
    return {f"s{n}.py": python_script(imports, f'"s{n}.py"') for n in range(count)}


def requests(plan):
    count = plan.size(100, 4)
    figures = contest(plan, importing(count, ["requests"]), [CORES, 4 * CORES, count])
    yield Row(TUNED, f"{count} scripts importing `requests`", "ms", figures, ratio=20)


def stdlib(plan):
    count = plan.size(100, 2)
    figures = contest(plan, importing(count, USUAL), [CORES, 4 * CORES, count])
    yield Row(TUNED, f"{count} scripts importing {', '.join(USUAL)}", "ms", figures, ratio=8)


def alone(plan):
    figures = contest(plan, importing(1, ["requests"]), [1])
    yield Row(TUNED, "One script importing `requests`", "ms", figures, ratio=15)


def shell(plan):
    count = plan.size(200, 2)
    scripts = {f"s{n}.sh": shell_script(f"s{n}.sh") for n in range(count)}
    figures = contest(plan, scripts, [CORES, 4 * CORES, count], partial(late, seconds_each=0))
    yield Row(TUNED, f"{count} bash scripts", "ms", figures, ratio=1)


def differing(plan):
    count, chance = plan.size(100, 2), random.Random(1)
    scripts = {
        f"s{n}.py": python_script(chance.sample(VARIED, chance.randint(2, 6)), f'"s{n}.py"') for n in range(count)
    }
    figures = contest(plan, scripts, [CORES, 4 * CORES])
    yield Row(UNTUNED, f"{count} scripts, each importing 2 to 6 of {len(VARIED)} modules", "ms", figures, ratio=1)


def bootstrap(plan):
    count = plan.size(100, 2)
    # A script's key comes out right only if the bootstrap ran before it.
    scripts = {f"s{n}.py": python_script(["requests"], f'os.environ["PREFIX"] + "{n}.py"') for n in range(count)}
    figures = contest(plan, scripts, [CORES, 4 * CORES], partial(late, files={"_bootstrap.py": BOOTSTRAP}))
    yield Row(UNTUNED, f"{count} scripts importing `requests`, after a bootstrap", "ms", figures, ratio=1)


def first_run(plan):
    count = plan.size(100, 2)
    figures = contest(plan, importing(count, ["requests"]), [CORES, 4 * CORES], partial(late, seconds_each=0))
    yield Row(UNTUNED, f"{count} scripts importing `requests`, each in its first run", "ms", figures, ratio=1)


def thousand(plan):
    count = plan.size(1000, 2)
    figures = contest(plan, importing(count, ["json"]), [CORES, 4 * CORES], partial(late, seconds_each=0.025))
    yield Row(UNTUNED, f"{count:,} scripts importing json", "ms", figures, ratio=1)


def from_launch(kind, scripts):
    with scratch() as project:
        scheduler = kind(project, scripts, None)
        launched = time.time()
        scheduler.runner = scheduler.launch()
        return (max(finish(scheduler)) - launched) * 1000


def startup(plan):
    figures = contest(plan, importing(1, ["requests"]), [1], from_launch)
    yield Row(
        UNTUNED, "One `@reboot` script importing `requests`, from launching the scheduler", "ms", figures, ratio=1
    )


CASES = {case.__name__: case for case in (requests, stdlib, alone, shell, differing, bootstrap, thousand, startup)}
CASES["first-run"] = first_run
