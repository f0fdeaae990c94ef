"""A project with a long history and a long queue, written straight into its SQLite file."""

import sqlite3
import time
from contextlib import closing

from tests.benchmarks.schedulers import write_scripts
from tests.benchmarks.trials import cpu_seconds

NUMBERS = "WITH RECURSIVE numbers (n) AS (SELECT 1 WHERE :{0} > 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < :{0})"

# The runs are a second apart, spread over all tasks, and one in 97 failed. One job in 100 is failed and one delayed.
FILL = [
    NUMBERS.format("runs")
    + """INSERT INTO runs (id, task, job, kind, status, attempt, host, scope, worker, queue, scheduled_for,
    started_at, ended_at, exit_code, reason)
    SELECT n, n % :tasks + 1, n, 'schedule', IIF(n % 97, 'succeeded', 'failed'), 1, (SELECT id FROM hosts), '', 1, '',
    :since + n * 1000, :since + n * 1000 + 2, :since + n * 1000 + 90, n % 97 = 0, IIF(n % 97, NULL, 'exit code 1')
    FROM numbers""",
    "INSERT INTO output SELECT id, 0, 1, CAST('done' || char(10) AS BLOB) FROM runs",
    """UPDATE tasks SET (first_seen, last_run, last_success, last_failure, succeeded_at, successes, failures) =
    (SELECT :since, MAX(id), MAX(IIF(exit_code, NULL, id)), MAX(IIF(exit_code, id, NULL)),
    MAX(IIF(exit_code, NULL, ended_at)), SUM(NOT exit_code), SUM(exit_code) FROM runs WHERE task = tasks.id)""",
    NUMBERS.format("jobs")
    + """INSERT INTO jobs (id, lane, task, kind, state, run_at, queued_at, queue, host, attempt, error, payload)
    SELECT :runs + n, id || ':default', id, 'posted', CASE n % 100 WHEN 0 THEN 'failed' WHEN 1 THEN 'delayed'
    ELSE 'ready' END, IIF(n % 100 = 1, :now + 86400000, :since + n), :since + n, 'default', '', 1,
    IIF(n % 100, NULL, 'exit code 1'), json_object('user', n) FROM numbers, tasks WHERE tasks.name = 'job.py'""",
]


def fill(project, tasks, runs, jobs):
    """The tasks are s1.py and on, due in twelve hours, and job.py, which is paused and has the jobs."""
    write_scripts(project, {f"s{n}.py": 'print("done")\n' for n in range(1, tasks)}, time.time() + 12 * 3600)
    project.python("job.py", "@queue", 'print("done")')
    project.watch().stop()
    project.cli("pause", "job")
    now = int(time.time() * 1000)
    values = {"tasks": tasks, "runs": runs, "jobs": jobs, "now": now, "since": now - (runs + 60) * 1000}
    with closing(sqlite3.connect(project.state / "state.db")) as db, db:
        for statement in FILL:
            db.execute(statement, values)
    assert project.json("runs")[0]["id"] == runs


def settled_runner(project):
    """A runner that is past the pruning that follows its start."""
    runner = project.watch()
    time.sleep(2)
    for _ in range(120):
        before = cpu_seconds(runner)
        time.sleep(0.5)
        if cpu_seconds(runner) - before < 0.03:
            return runner
    raise AssertionError("the runner is still busy after a minute with nothing to run")
