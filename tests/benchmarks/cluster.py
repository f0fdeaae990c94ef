"""One, two and three runners with a class task, beside as many procrastinate workers. See brokers.py for the set-ups.

They all share this machine's cores with one PostgreSQL server, which has its default settings, so this shows what
sharing a database costs, and not what more machines would gain. Each trial has a new database. Its jobs are posted and
the tables analysed before any job may start. The server's costs are counted from then until the workers have stopped.
"""

import itertools
from functools import partial

from tests.benchmarks.brokers import CLASS, Ours, Procrastinate
from tests.benchmarks.report import Row
from tests.benchmarks.trials import OURS, await_stamps, part, rate, scratch, stamps
from tests.postgres import Server

CONCURRENCY = 4  # Of each runner, and of each worker.
KINDS = {OURS: partial(Ours, body=CLASS), "procrastinate": Procrastinate}
POSITION = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, pg_current_wal_insert_lsn() - '0/0'"

_numbers = itertools.count()


def query(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone() if cursor.description else None


def drain(server, kind, hosts, count):
    """Jobs a second, and the writing transactions and bytes of WAL for each job."""
    name = f"trial{next(_numbers)}"
    query(server.url, f"CREATE DATABASE {name}")
    url = server.url.replace("/postgres?", f"/{name}?")
    with scratch() as project:
        broker = kind(project, concurrency=CONCURRENCY, hosts=hosts, database=url)
        broker.call("bulk", count)
        query(url, "ANALYZE")
        before = query(url, POSITION)
        broker.work()
        await_stamps(project, count)
        broker.stop()
        costs = [float(end - start) / count for start, end in zip(before, query(url, POSITION), strict=True)]
        broker.check(count, count)
        if isinstance(broker, Ours):
            assert len({run["host"] for run in broker.runs}) == hosts, "a runner took no job"
        speed = rate(stamps(project, range(count)).values())
    query(server.url, f"DROP DATABASE {name} WITH (FORCE)")
    return speed, *costs


def cluster(plan):
    count = plan.size(4000, 200)
    with Server() as server:
        table = f"PostgreSQL {query(server.url, 'SHOW server_version')[0].split()[0]}, {count:,} jobs to a class task"
        for hosts in (1, 2, 3):
            results = plan.alternate({name: partial(drain, server, kind, hosts, count) for name, kind in KINDS.items()})
            label = f"{hosts} runner{'s' * (hosts > 1)}, {hosts * CONCURRENCY} jobs at once"
            yield Row(table, label, "jobs/s", part(results, 0), ratio=2)
            yield Row(table, f"{label}: writing transactions", "a job", part(results, 1))
            yield Row(table, f"{label}: WAL", "bytes a job", part(results, 2))
