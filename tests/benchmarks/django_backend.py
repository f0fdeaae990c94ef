"""Django's tasks framework, on our backend and on django-tasks-db, with two worker processes each.

The peer's SQLite is in WAL mode, and each commit is synced, as ours are. Its connections are kept open, and its workers
poll every 10 ms and log nothing. Both keep each job's result. Neither has its workers up while it is filled.
"""

import json
import uuid
from functools import partial
from importlib.util import find_spec

from tests.benchmarks.report import Row
from tests.benchmarks.trials import OURS, PROGRAMS, Peer, await_stamps, output_of, part, program, rate, scratch, stamps
from tests.postgres import Server

TABLE = "Django's tasks framework"
PEER = "django-tasks-db"
WORKER = "import django_app, runner.django\nclass Worker(runner.django.Worker): pass"


def configure(project, server, backend, apps=()):
    """Returns the URL of a new database on the server, if there is one."""
    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": str(project.root / "site.db"),
        "OPTIONS": {"transaction_mode": "EXCLUSIVE", "timeout": 60, "init_command": "PRAGMA journal_mode=WAL"},
    }
    url = None
    if server:
        from psycopg.conninfo import conninfo_to_dict

        name = f"site_{uuid.uuid4().hex}"
        with server.connect() as db:
            db.execute(f"CREATE DATABASE {name}")
        url = server.url.replace("/postgres?", f"/{name}?")
        database = {key.upper(): value for key, value in conninfo_to_dict(url).items() if key != "dbname"}
        database |= {"ENGINE": "django.db.backends.postgresql", "NAME": name}
    settings = {
        "INSTALLED_APPS": [*apps, *([] if find_spec("django.tasks") else ["django_tasks"])],
        "DATABASES": {"default": database | {"CONN_MAX_AGE": None}},
        "TASKS": {"default": {"BACKEND": backend}},
    }
    project.env |= {"DJANGO_SETTINGS": json.dumps(settings), "PYTHONPATH": str(PROGRAMS)}
    return url


def ours(project, server):
    """Makes the backend ready for posts, and returns what lets the jobs start."""
    if url := configure(project, server, "runner.django.Backend"):
        project.write("scriptrunner.toml", f'project = "site"\ndatabase = "{url}"\n')
    project.python("django_worker.py", "@queue @workers 2", WORKER)
    project.cli("tick")
    return project.watch


def peer(project, server):
    configure(project, server, "django_tasks_db.DatabaseBackend", ["django_tasks_db"])
    output_of(project, program("django_app.py", "migrate"))
    command = program("django_app.py", "db_worker", "--interval=0.01", "--no-startup-delay", "--verbosity=0")
    return lambda: [Peer(project, command) for _ in range(2)]


def trial(prepare, server, count):
    """The rates of enqueueing, of running, and of reading results."""
    with scratch() as project:
        work = prepare(project, server)
        posting_s = float(output_of(project, program("client.py", "django_app", "single", count)))
        work()
        await_stamps(project, count)
        reading_s = float(output_of(project, program("client.py", "django_app", "read_results")))
        return count / posting_s, rate(stamps(project, range(count)).values()), count / reading_s


def rows(plan, name, server):
    count = plan.size(1000, 20)
    results = plan.alternate({OURS: partial(trial, ours, server, count), PEER: partial(trial, peer, server, count)})
    for index, work in enumerate(("`enqueue`, one by one", "Running them", "`get_result`")):
        yield Row(TABLE, f"{work}: {count:,} on {name}", "jobs/s", part(results, index), ratio=1)


def django_backend(plan):
    yield from rows(plan, "SQLite", None)
    with Server() as server:
        yield from rows(plan, "PostgreSQL", server)
