"""Each command from its start to its exit, with its output in a pipe, on stores that stores.py has filled."""

import shlex
import sys
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.benchmarks.report import Row
from tests.benchmarks.stores import fill, settled_runner
from tests.benchmarks.trials import OURS, output_of, scratch
from tests.postgres import Server

# Each line, and what its output must hold. They come in an order that leaves the project fit for the next round.
COMMANDS = {
    "--help": "Usage",
    "check": "{tasks:,} tasks, 0 problems",
    "check --json": '"s1.py"',
    "next '0 3 * * *'": "T03:00:00",
    "list": "s1.py",
    "list --json": '"s1.py"',
    "show s1": "s1.py",
    "why s1": "succeeded",
    "why job": "aused",
    "runs": "succeeded",
    "runs s1": "s1.py",
    "runs --status failed": "failed",
    "runs --status lost": "No runs",
    "runs --limit 10000 --json": '"succeeded"',
    "logs s1": "done",
    "logs 1": "done",
    "hosts": "HOST",
    "run s2": "done",
    "pause s1": "paused",
    "resume s1": "resumed",
    "stop --all": "nothing was running",
    "post job --payload 7": "posted job",
    "post job --stdin --queue extra": "posted 1,000 jobs",
    "jobs cancel --queue extra": "cancelled 1,000 jobs",
    "jobs": "ready",
    "jobs --status failed": "failed",
    "jobs show {job}": '"user"',
    "test-alert": "127.0.0.1",
    "new fresh": "wrote",
    "service --secrets-file {root}/secrets.env": "ExecStart",
    "completion bash": "complete",
}
WITHOUT_A_RUNNER = {
    "tick": "",
    "pause --all": "paused {tasks:,} tasks",
    "resume --all --force": "resumed {tasks:,} tasks",
}
# These take long, or use the store up: once each, however many rounds there are. The first follows a `watch`, so it
# reads the task folder anew. Those after `copy-state` use PostgreSQL.
ONCE = {
    "jobs --json": '"payload"',
    "copy-state --database {url} --project bench --state {state}": "copied {tasks:,} tasks",
    "jobs retry --all": "again",
    "jobs cancel --all": "cancelled",
}


def timed(project, line, expected):
    lines = b'{"user": 7}\n' * 1000 if "--stdin" in line else b""
    began = time.perf_counter()
    # As bytes, since decoding a listing of 500 MB would add this process's own time.
    output = project.cli(*shlex.split(line), input=lines, text=False, timeout=600).stdout
    took = time.perf_counter() - began
    assert expected.encode() in output, f"`{line}` did not print {expected!r}:\n{output[:2000]}"
    return took


def history(plan):
    tasks, runs = plan.size((1000, 10**6), (10, 100))
    table = f"Looking at {tasks:,} tasks and {runs:,} runs"
    with scratch() as project:
        fill(project, tasks, runs, 0)
        for situation in ("no runner", "runner up"):
            if situation == "runner up":
                settled_runner(project)
            for line in ("list", "runs", "runs s1", "why s1"):
                times = [timed(project, line, COMMANDS[line]) for _ in range(plan.size(3, 1) * plan.rounds)]
                yield Row(table, f"`{line}`, {situation}", "s", {OURS: times}, limit=0.3)


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def webhook():
    """Somewhere on loopback for `test-alert` to send to."""
    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"json://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def sweep_store(plan, tasks, rows):
    """Yields what was run, whether a runner was up, and the seconds that it took."""
    with scratch() as project, webhook() as hook, Server() as server:
        project.env["SCRIPTRUNNER_NOTIFY"] = hook
        fill(project, tasks, rows, rows)
        values = {"tasks": tasks, "job": rows + 50, "url": server.url, "state": project.state, "root": project.root}

        def each(lines, is_up):
            for line, expected in lines.items():
                took = timed(project, line.format(**values), expected.format(**values))
                (project.tasks / "fresh.py").unlink(missing_ok=True)
                yield f"`{line.partition(' --database')[0].format(job='JOB', root='DIR')}`", is_up, took

        def post_from_python(is_up):
            began = time.perf_counter()
            assert (
                output_of(project, [sys.executable, "-c", "import runner; print(runner.post('job').task)"])
                == "job.py\n"
            )
            return "`runner.post` in a new Python", is_up, time.perf_counter() - began

        for _ in range(plan.rounds):
            yield from each(COMMANDS | WITHOUT_A_RUNNER, False)
            project.cli("pause", "job")
            yield post_from_python(False)
        began = time.perf_counter()
        runner = project.watch()
        yield "`watch`, to ready", False, time.perf_counter() - began
        runner.stop()
        runner = settled_runner(project)
        for _ in range(plan.rounds):
            yield from each(COMMANDS, True)
            yield post_from_python(True)
        runner.stop()
        yield from each(ONCE, False)


def sweep(plan):
    figures = defaultdict(partial(defaultdict, list))
    for tasks, rows in plan.size([(10, 100), (10_000, 10**6)], [(10, 100)]):
        for work, is_up, took in sweep_store(plan, tasks, rows):
            figures[work][f"{tasks:,} tasks, {rows:,} runs and jobs{', runner up' * is_up}"].append(took)
    for work, columns in figures.items():
        yield Row("Every command", work, "s", dict(columns))
