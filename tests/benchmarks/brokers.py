"""How each job queue is set up. Every job gets a number as its payload, notes the time, and prints a line.

No one logs a line for each job. The peers cannot capture a job's output, so theirs goes to the worker's log file.

- scriptrunner: default settings, so every run is in the history with its output. It is paused while it is filled.
- RQ: its forking worker, with `requests` and the job's module imported beforehand. Redis is on a socket, with its
  default persistence, under which a post is not yet on disk when it returns.
- huey: SQLite in WAL mode, polled every 10 ms. Each commit is synced, as our posts are. It stores no results, and has
  no history: a job leaves the queue before it runs.
- PgQueuer: an async job, on asyncpg and uvloop, in one process for each of our hosts. Its tables are durable, which is
  its default, and it keeps a log of each job's status. cluster.py gives its settings for each row.

The peers' own code is in programs/.
"""

import json
import signal
import textwrap
from typing import NamedTuple

from tests.benchmarks.trials import (
    PROGRAMS,
    Peer,
    await_text,
    check_history,
    installed,
    output_of,
    program,
    python_script,
    stamping,
)

SCRIPT = python_script(["json", "requests"], "number").replace(
    "with open", 'with open(os.environ["TASK_PAYLOAD_FILE"]) as file:\n    number = json.load(file)\nwith open'
)
CLASS = """
import os, time
import runner

class Job(runner.Task):
    def invoke(self, context):
""" + textwrap.indent("\n".join(stamping("context.payload")), " " * 8)


def sleeping_class(seconds):
    return f"{CLASS}\n        time.sleep({seconds})" if seconds else CLASS


class Broker:
    """Made ready for posts by its constructor; `work` lets the jobs start."""

    def call(self, action, *args):
        return json.loads(output_of(self.project, program("client.py", self.app, action, *args)))

    def stop(self):
        for worker in self.workers:
            worker.signal(signal.SIGTERM)
        for worker in self.workers:
            assert worker.wait() == 0, worker.log[-3000:]

    def check(self, done, posted):
        assert (counts := self.call("counts")) == [done, posted - done], f"done and waiting: {counts}"


class Ours(Broker):
    app = "scriptrunner_app"

    def __init__(self, project, body, concurrency=2, hosts=1, database=None):
        self.project = project
        project.python("job.py", f"@queue @workers {concurrency * hosts}", body)
        if database:
            project.env |= {"SCRIPTRUNNER_DATABASE": database, "SCRIPTRUNNER_PROJECT": "bench"}
            self.workers = []
            for n in range(hosts):
                project.env |= {"SCRIPTRUNNER_HOST": f"host{n}", "SCRIPTRUNNER_STATE": f"{project.root}/host{n}"}
                self.workers.append(project.start("watch", "--max-parallel", concurrency))
            for worker in self.workers:
                worker.logged("watching ")
        else:
            self.workers = [project.watch()]
        project.cli("pause", "job")

    def work(self):
        self.project.cli("resume", "job")

    def check(self, done, posted):
        self.runs = check_history(self.project, done)
        totals = self.project.cli("jobs").stdout.splitlines()[-1]
        assert totals == (f"{posted - done:,} ready" if posted > done else "No jobs."), totals


class RQ(Broker):
    app = "rq_app"

    def __init__(self, project):
        self.project = project
        server = Peer(project, ["redis-server", "--port", "0", "--unixsocket", project.out / "redis.sock"])
        await_text(project, server.log_file, "eady to accept connections", pause=0.02)

    def work(self):
        self.workers = [Peer(self.project, program("client.py", self.app, "work")) for _ in range(2)]
        for worker in self.workers:
            worker.logged("ready")

    def stop(self):
        # A worker that has signed off may wait a minute for its subscription's thread, so its exit is not awaited.
        for worker in self.workers:
            worker.signal(signal.SIGTERM)
        self.project.until(lambda: self.call("working") == 0)


class Huey(Broker):
    app = "huey_app"

    def __init__(self, project, kind="process"):
        self.project, self.kind = project, kind

    def work(self):
        options = ["--workers=2", f"--worker-type={self.kind}", "--quiet", "--delay=0.01", "--backoff=1"]
        command = [installed("huey_consumer"), "huey_app.huey", *options]
        self.workers = [Peer(self.project, command, PYTHONPATH=str(PROGRAMS))]

    def stop(self):
        self.workers[0].stop(signal.SIGINT)

    def check(self, done, posted):
        assert (waiting := self.call("waiting")) == posted - done, f"{waiting} jobs wait"


class PgQueuerSettings(NamedTuple):
    batch: int  # How many jobs it claims, and records, in one statement.
    max_picked: int = 0  # Its `max_concurrent_tasks`, which must be at least twice the batch. 0 is no limit.
    pool: int = 0  # Connections in each worker's pool. 0 is a single connection.
    semaphore: int = 0  # A limit on jobs at once that the job's own code keeps. 0 is none.


class PgQueuer(Broker):
    app = "pgqueuer_app"

    def __init__(self, project, hosts, database, job_seconds, settings):
        self.project = project
        project.env |= {"DATABASE": database, "JOB_SECONDS": str(job_seconds)}
        project.env |= {name.upper(): str(value) for name, value in settings._asdict().items()}
        self.call("create")
        self.workers = [Peer(project, program("client.py", self.app, "work")) for _ in range(hosts)]
        for worker in self.workers:
            worker.logged("ready")

    def work(self):
        for worker in self.workers:
            worker.signal(signal.SIGUSR1)
