"""Several hosts and one PostgreSQL server some distance away, beside PgQueuer. See brokers.py for the set-ups.

The distance is a round trip's delay, added by tests/proxy.py. The hosts, the proxy and the server all share this
machine's cores, so a row that is bound by CPU shows less than separate machines would do. The server has its default
settings, but for more connections.

Each trial has a new database. All hosts are up, the jobs are posted and the tables are analysed before any job may
start. A trial ends when all jobs have started, or at `TIME_LIMIT_S`. Then each job must either have run exactly once
and be in the history, or still be waiting. Each of our hosts must have taken part, and no more sleeping jobs than there
are workers may have run at once. Our jobs go to a class task.

The rate leaves out the first and the last eighth of the jobs, when workers are starting or running out of work. The
limit is the rate of workers that are never idle. Costs are counted over the whole trial.

For sleeping jobs, PgQueuer has the best settings that were found for each row, among batches of 1, 2 and 4, on one
connection or a pool. Empty jobs never wait, so there it needs no limit on jobs at once.
"""

import itertools
import time
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import psutil

from tests.benchmarks import lateness, schedulers
from tests.benchmarks.brokers import Ours, PgQueuer, PgQueuerSettings, sleeping_class
from tests.benchmarks.report import SHARE, Row
from tests.benchmarks.trials import OURS, await_stamps, scratch, stamps
from tests.postgres import Server
from tests.proxy import Proxy

TABLE, COSTS = "Several hosts", "Several hosts: costs"
TIME_LIMIT_S = 6
TIMER_ERROR_S = 0.002  # uvloop's timers count whole milliseconds, so a sleep can end a little early.
WORKERS = 8  # On each host, for jobs that sleep.

# Under its own limit, PgQueuer claims a job only after it has recorded another. A user can have it claim ahead, as we
# do, by raising that limit and putting a semaphore in the job.
WITH_SEMAPHORE = "PgQueuer with a semaphore"
ONE_HOST_PEERS = {
    "PgQueuer": PgQueuerSettings(batch=1, max_picked=WORKERS),
    WITH_SEMAPHORE: PgQueuerSettings(batch=4, max_picked=2 * WORKERS, semaphore=WORKERS),
}
USUAL_PEERS = {"PgQueuer": PgQueuerSettings(batch=4, max_picked=WORKERS)}
FAR_PEERS = {"PgQueuer": PgQueuerSettings(batch=4, max_picked=WORKERS, pool=4)}

_numbers = itertools.count()


class Load(NamedTuple):
    hosts: int
    concurrency: int  # Workers on each host.
    job_seconds: float
    round_trip_ms: int
    jobs: int

    @property
    def workers(self):
        return self.hosts * self.concurrency

    def __str__(self):
        jobs = f"{self.job_seconds * 1000:,.0f} ms" if self.job_seconds else "Empty"
        hosts = f"{self.hosts} host{'s' * (self.hosts > 1)} of {self.concurrency}"
        return f"{jobs} jobs, {hosts}, {self.round_trip_ms} ms away"


class Result(NamedTuple):
    rate: float
    overall_rate: float  # From the first job's start to the last one's end.
    costs: dict[tuple[str, str], float]  # For one job, by name and unit.


def query(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone() if cursor.description else None


@contextmanager
def roomy_server():
    with Server() as server:
        query(server.url, "ALTER SYSTEM SET max_connections = 300")
        server.crash()
        server.start()
        yield server


@contextmanager
def new_database(server, round_trip_ms):
    """Its direct URL, and a proxy to it."""
    name = f"trial{next(_numbers)}"
    query(server.url, f"CREATE DATABASE {name}")
    database = SimpleNamespace(url=server.url.replace("/postgres?", f"/{name}?"))
    with Proxy(database, round_trip_ms) as proxy:
        yield database.url, proxy
    query(server.url, f"DROP DATABASE {name} WITH (FORCE)")


def cpu_microseconds(processes, with_ended_children=True):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[: 4 if with_ended_children else 2])
    return total * 1e6


def read_meters(broker, url, proxy):
    """Running totals, by name and unit."""
    transactions, wal, checkpointer = query(
        url,
        """SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, pg_current_wal_insert_lsn() - '0/0', pid
        FROM pg_stat_activity WHERE backend_type = 'checkpointer'""",
    )
    postmaster = psutil.Process(checkpointer).parent()
    runners = [psutil.Process(worker.pid) for worker in broker.workers]
    return {
        ("CPU time of the hosts", "µs"): cpu_microseconds(broker.project.processes()),
        ("of that, the main processes'", "µs"): cpu_microseconds(runners, with_ended_children=False),
        ("CPU time of the server", "µs"): cpu_microseconds([postmaster, *postmaster.children()]),
        ("round trips", "per 100 jobs"): proxy.round_trips() * 100,
        ("writing transactions", "per 100 jobs"): transactions * 100,
        ("WAL", "bytes"): float(wal),
    }


def drain(server, load, kind):
    with new_database(server, load.round_trip_ms) as (url, proxy), scratch() as project:
        broker = kind(project, hosts=load.hosts, database=proxy.url)
        broker.call("bulk", load.jobs)
        query(url, "ANALYZE")
        before = read_meters(broker, url, proxy)
        broker.work()
        await_stamps(project, 1, pause=0.05)
        is_complete = await_stamps(project, load.jobs, give_up_after=TIME_LIMIT_S)
        ended, after = time.time(), read_meters(broker, url, proxy)
        broker.stop()
        starts = sorted(stamps(project, range(load.jobs) if is_complete else None).values())
        broker.check(len(starts), load.jobs)
        if isinstance(broker, Ours):
            assert len({run["host"] for run in broker.runs}) == load.hosts, "a host took no job"
    shortest = min(later - earlier for earlier, later in zip(starts, starts[load.workers :], strict=False))
    assert shortest >= load.job_seconds - TIMER_ERROR_S, f"more than {load.workers} jobs ran at once"
    starts = [moment for moment in starts if moment <= ended]
    span = (starts[-1] + load.job_seconds if is_complete else ended) - starts[0]
    costs = {meter: (after[meter] - before[meter]) / len(starts) for meter in after}
    overall_rate = len(starts) / span
    return Result(steady_rate(starts, load.workers) or overall_rate, overall_rate, costs)


def steady_rate(starts, workers):
    """Workers tend to start jobs together, so this counts a whole number of jobs for each. None if too few ran."""
    skipped = max(len(starts) // 8, workers)
    counted = (len(starts) - 1 - 2 * skipped) // workers * workers
    return counted / (starts[skipped + counted] - starts[skipped]) if counted > 0 else None


def contest(plan, load, peers):
    kinds = {OURS: partial(Ours, body=sleeping_class(load.job_seconds), concurrency=load.concurrency)}
    for name, settings in peers.items():
        kinds[name] = partial(PgQueuer, job_seconds=load.job_seconds, settings=settings)
    with roomy_server() as server:
        return plan.alternate({name: partial(drain, server, load, kind) for name, kind in kinds.items()})


def figures(results, pick):
    return {name: list(map(pick, rounds)) for name, rounds in results.items()}


def cost_rows(load, results):
    for meter in results[OURS][0].costs:
        name, unit = meter
        yield Row(COSTS, f"{load}: {name}", unit, figures(results, lambda result, meter=meter: result.costs[meter]))


def sleeping_jobs(plan, hosts, round_trip_ms=1, job_seconds=0.1, ratio=None, share=None, peers=USUAL_PEERS):
    """The targets are a `ratio` to PgQueuer under its own limit on jobs at once, and a `share` of the limit."""
    each = plan.size(max(5, round(3 / job_seconds)), 4)
    load = Load(hosts, WORKERS, job_seconds, round_trip_ms, jobs=hosts * WORKERS * each)
    limit = load.workers / job_seconds
    results = contest(plan, load, peers)
    judged = {name: rounds for name, rounds in results.items() if name != WITH_SEMAPHORE}
    yield Row(TABLE, str(load), "jobs/s", figures(judged, lambda result: result.rate), ratio=ratio)
    shares = figures(results, lambda result: 100 * result.rate / limit)
    yield Row(TABLE, f"The same, against the limit of {limit:,.0f} a second", SHARE, shares, limit=share)
    shares = figures(results, lambda result: 100 * result.overall_rate / limit)
    yield Row(TABLE, "The same, from the first job to the last", SHARE, shares)
    yield from cost_rows(load, judged)


def empty_jobs(plan):
    load = Load(hosts=3, concurrency=4, job_seconds=0, round_trip_ms=1, jobs=plan.size(45_000, 2000))
    results = contest(plan, load, {"PgQueuer": PgQueuerSettings(batch=100, pool=3)})
    yield Row(TABLE, str(load), "jobs/s", figures(results, lambda result: result.rate), ratio=0.6)
    yield from cost_rows(load, results)


class OursOnPostgres(schedulers.OursAfterARun):
    def __init__(self, project, *args, database):
        project.env |= {"SCRIPTRUNNER_DATABASE": database, "SCRIPTRUNNER_PROJECT": f"bench{next(_numbers)}"}
        super().__init__(project, *args)


def due_together(plan):
    """Timed as in lateness.py, in the second run, on one host. PgQueuer runs no scripts, so there is no peer."""
    scripts = lateness.importing(plan.size(150, 2), ["json"])
    with Server() as server, Proxy(server, round_trip_ms=10) as proxy:
        kind = partial(OursOnPostgres, database=proxy.url)
        results = plan.alternate({OURS: partial(lateness.late, kind, scripts, lead=12)})
    yield Row(TABLE, f"{len(scripts)} tasks due together, 10 ms away: the last is late by", "ms", results, limit=500)


CASES = {
    "cluster-1": partial(sleeping_jobs, hosts=1, ratio=1, share=98, peers=ONE_HOST_PEERS),
    "cluster-6": partial(sleeping_jobs, hosts=6, ratio=1, share=98),
    "cluster-6-far": partial(sleeping_jobs, hosts=6, round_trip_ms=5, ratio=1, share=95, peers=FAR_PEERS),
    "cluster-empty": empty_jobs,
    "cluster-due": due_together,
    "scale-12": partial(sleeping_jobs, hosts=12),
    "scale-24": partial(sleeping_jobs, hosts=24),
    "scale-24-long": partial(sleeping_jobs, hosts=24, job_seconds=1),
}
