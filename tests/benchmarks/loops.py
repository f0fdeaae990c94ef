"""A loop with no rest and one worker, beside programs/bare_loop.py on the same file."""

import time

from tests.benchmarks.report import Row
from tests.benchmarks.trials import (
    OURS,
    await_stamps,
    check_history,
    output_of,
    program,
    python_script,
    rate,
    scratch,
    stamps,
)


def script(imports=("requests",)):
    return python_script(imports, 'os.environ["TASK_ITERATIONS"]')


def ours(seconds, imports=("requests",), bootstrap="", preamble=""):
    with scratch() as project:
        if bootstrap:
            project.write("_bootstrap.py", bootstrap)
        project.python("loop.py", "@sleepAfter 0", script(imports).replace("began =", f"{preamble}began =", 1))
        runner = project.watch()
        await_stamps(project, 2)
        time.sleep(seconds)
        runner.stop()
        count = len(project.lines("stamps"))
        check_history(project, count)
        return rate(stamps(project, range(count)).values())


def bare(seconds):
    with scratch() as project:
        path = project.python("loop.py", "@sleepAfter 0", script())
        count = int(output_of(project, program("bare_loop.py", path, seconds)))
        return rate(stamps(project, range(count)).values())


def loop(plan):
    seconds = plan.size(4, 0.5)
    figures = plan.alternate({OURS: lambda: ours(seconds), "subprocess.run": lambda: bare(seconds)})
    yield Row("A loop", "One worker, no sleep, importing `requests`", "runs/s", figures, ratio=15)
