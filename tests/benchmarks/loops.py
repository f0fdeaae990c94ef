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

KEY = 'os.environ["TASK_ITERATIONS"]'


def script(imports=("requests",)):
    return python_script(imports, KEY)


def write(project, text, files):
    for name, content in dict(files).items():
        project.write(name, content)
    return project.python("loop.py", "@sleepAfter 0", text or script())


def ours(seconds, text="", files=()):
    with scratch() as project:
        write(project, text, files)
        runner = project.watch()
        await_stamps(project, 2)
        time.sleep(seconds)
        runner.stop()
        count = len(project.lines("stamps"))
        check_history(project, count)
        return rate(sorted(stamps(project, range(count)).values())[1:])  # From the second run on.


def bare(seconds, text="", files=()):
    with scratch() as project:
        path = write(project, text, files)
        count = int(output_of(project, program("bare_loop.py", path, seconds)))
        return rate(stamps(project, range(count)).values())


def loop(plan):
    seconds = plan.size(4, 0.5)
    figures = plan.alternate({OURS: lambda: ours(seconds), "subprocess.run": lambda: bare(seconds)})
    yield Row("A loop", "One worker, no sleep, importing `requests`", "runs/s", figures, ratio=15)
