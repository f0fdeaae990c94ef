"""Each page and API route, from the request to the last byte of the answer, on stores that stores.py has filled."""

import json
import re
import time
from collections import defaultdict
from urllib.request import ProxyHandler, Request, build_opener

from tests.benchmarks.report import Row
from tests.benchmarks.stores import fill, settled_runner
from tests.benchmarks.trials import scratch

# Each route, and what its answer must hold.
READS = {
    "/": "s1.py",
    "/task?name=s1.py": "s1.py",
    "/timeline": "Timeline",
    "/runs": ".py",
    "/runs?status=failed": "exit code 1",
    "/runs?sort=duration&since=24h": ".py",
    "/runs/1": "s1",
    "/queue": "job.py",
    "/queue?grep=nowhere": "No job matches",
    "/api/tasks": '"s1.py"',
    "/api/runs": '"succeeded"',
    "/api/runs/1/output": "done",
    "/api/jobs": '"user"',
    "/metrics": "scriptrunner_",
    "/healthz": "ok",
}
CHANGES = [("/api/jobs", {"task": "job.py", "payload": 7}, "duplicate"), ("/api/pause", {"task": "s1.py"}, "s1.py")]


def pages(plan):
    figures = defaultdict(dict)
    for tasks, rows in plan.size([(10, 100), (1000, 10**6), (10_000, 10**6)], [(10, 100)]):
        with scratch() as project:
            fill(project, tasks, rows, rows)
            project.env["SCRIPTRUNNER_WEB"] = "0"
            settled_runner(project)
            address, token = re.search(r"(\S+)/login\?token=(\S+)", project.cli("login").stdout).groups()
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            for route, body, expected in [*((route, None, text) for route, text in READS.items()), *CHANGES]:
                request, times = Request(address + route, body and json.dumps(body).encode(), headers), []
                for _ in range(3 * plan.rounds):
                    began = time.perf_counter()
                    answer = build_opener(ProxyHandler({})).open(request).read().decode()
                    times.append((time.perf_counter() - began) * 1000)
                    assert expected in answer, f"{route}: {answer[:500]}"
                figures[f"`{'POST ' * bool(body)}{route}`"][f"{tasks:,} tasks, {rows:,} runs and jobs"] = times
    for work, columns in figures.items():
        yield Row("Pages and routes", work, "ms", columns)
