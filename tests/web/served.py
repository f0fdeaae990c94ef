"""A runner with its dashboard, and a client that has the token."""

import re
import shlex
from contextlib import closing, contextmanager

import httpx
import psutil

from tests.harness import Project


class Served:
    def __init__(self, project, *args, address="0"):
        self.project, self.runner = project, project.watch("--web", address, *args)
        printed = project.until(lambda: re.search(r"dashboard: .*`scriptrunner (login .*)`", self.runner.log))
        self.link = project.cli(*shlex.split(printed[1])).stdout.strip()
        self.token = self.link.partition("?token=")[2]
        (self.port,) = [c.laddr.port for c in psutil.Process(self.runner.pid).net_connections() if c.status == "LISTEN"]
        self.url = f"http://127.0.0.1:{self.port}"
        options = {"base_url": self.url, "timeout": 60, "trust_env": False, "verify": False}
        # The server closes a connection that is idle for 5 seconds, which would fail a request that is sent just then.
        options["limits"] = httpx.Limits(keepalive_expiry=1)
        self.client = httpx.Client(headers={"authorization": f"Bearer {self.token}"}, **options)
        self.stranger = httpx.Client(**options)

    def close(self):
        self.client.close()
        self.stranger.close()

    def server(self):
        """The dashboard's process."""

        def found():
            try:
                return [
                    child for child in psutil.Process(self.runner.pid).children() if "runner.web" in child.cmdline()
                ]
            except psutil.Error:
                return []

        return self.project.until(found)[0]

    def get(self, path, code=200, **query):
        response = self.client.get(path, params=query or None)
        assert response.status_code == code, response.text
        return response.json() if response.headers["content-type"] == "application/json" else response.text

    def post(self, route, code=200, **fields):
        response = self.client.post(f"/api/{route}", json=fields)
        assert response.status_code == code, response.text
        return response.json()

    def add(self, name, tags="@schedule manual", body=""):
        """Write a shell task, and wait until the runner has it."""
        self.project.shell(name, tags, body)
        self.project.until(lambda: name in [task["name"] for task in self.get("/api/tasks")])

    def add_all(self, scripts):
        """As `add`, for a dict of names, each with its tags and body."""
        for name, (tags, body) in scripts.items():
            self.project.shell(name, tags, body)
        self.project.until(lambda: scripts.keys() <= {t["name"] for t in self.get("/api/tasks") if not t["problems"]})

    def await_runs(self, task, status, count=1):
        """Newest first."""
        return self.project.until(
            lambda: len(runs := self.get("/api/runs", task=task, status=status)) >= count and runs
        )

    def run(self, task, status="succeeded"):
        """Start the task, and return that run once it has the status."""
        job = self.post("run", 202, task=task)["jobs"][0]["id"]
        return self.project.until(
            lambda: [run for run in self.get("/api/runs", task=task, job=job) if run["status"] == status]
        )[0]

    def open_gate(self, name):
        (self.project.out / name).touch()


@contextmanager
def served_project(folder):
    with Project(folder) as project:
        project.write("scriptrunner.toml", 'host = "web-1"')
        with closing(Served(project)) as served:
            yield served


def gate(name):
    """A line of shell that waits for `open_gate`."""
    return f'until [ -e "$OUT/{name}" ]; do sleep 0.02; done'
