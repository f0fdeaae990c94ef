"""Keys, priorities and results together, on one host with two workers. See brokers.py for the set-ups.

Each job has one of three priorities, in a fixed jumble, and returns its number. Its key is one of 8, or its own. All
are posted before any may start, and those with one key must start in order. "Plain" is the same class task with none of
the three.

Neither peer can run the jobs of a key in order, so theirs have no keys. huey has the priorities and stores the results.
PgQueuer has the priorities, and cannot store a result. Each has as many jobs waiting as are timed.
"""

from contextlib import nullcontext
from functools import partial

from tests.benchmarks.brokers import CLASS, Huey, Ours, PgQueuer, PgQueuerSettings
from tests.benchmarks.cluster import new_database, query
from tests.benchmarks.report import PLAIN_SHARE, Row
from tests.benchmarks.trials import OURS, await_stamps, rate, scratch, stamps
from tests.postgres import Server

TABLE = "Keys, priorities and results"
WITH_RESULT = f"{CLASS}\n        return context.payload"
FEW = 8


def drain(server, kind, waiting, timed, keys=None):
    """`keys` is how many there are, and 0 for a peer. With None, the jobs have no priorities either."""
    with new_database(server, 0) if server else nullcontext((None, None)) as (url, _), scratch() as project:
        broker = kind(project, **({"hosts": 1, "database": url} if url else {}))
        broker.call("bulk", waiting) if keys is None else broker.call("post_ranked", waiting, keys)
        if url:
            query(url, "ANALYZE")
        broker.work()
        await_stamps(project, timed)
        broker.stop()
        found = stamps(project)
        broker.check(len(found), waiting)
        if keys:
            check_keys_and_results(project, broker, [int(number) for number in found], keys)
        return rate(sorted(found.values())[:timed])


def check_keys_and_results(project, broker, started, keys):
    last = {}
    for number in started:
        assert number == last.get(number % keys, number % keys - keys) + keys, f"job {number} started out of turn"
        last[number % keys] = number
    assert sorted(run["result"] for run in broker.runs) == sorted(started), "a result is wrong"


def compare(plan, database, peers, server=None):
    many, timed = plan.size((100_000, 20_000), (500, 200))
    ours, peers_timed = partial(Ours, body=WITH_RESULT), plan.size(4000, 50)
    entrants = {
        "plain": partial(drain, server, partial(Ours, body=CLASS), timed, timed),
        FEW: partial(drain, server, ours, timed, timed, FEW),
        many: partial(drain, server, ours, many, timed, many),
    }
    peers = {name: partial(drain, server, kind, peers_timed, peers_timed, 0) for name, kind in peers.items()}
    results = plan.alternate(entrants | (peers if plan.peers else {}))
    yield Row(TABLE, f"{database}, plain: {timed:,} jobs", "jobs/s", {OURS: results["plain"]})
    for keys in (FEW, many):
        figures = {OURS: results[keys]} | {name: results[name] for name in peers if name in results}
        yield Row(TABLE, f"{database}, {keys:,} keys: {timed:,} jobs", "jobs/s", figures)
        shares = [100 * keyed / plain for keyed, plain in zip(results[keys], results["plain"], strict=True)]
        yield Row(TABLE, "The same, against plain", PLAIN_SHARE, {OURS: shares}, limit=70)


def on_sqlite(plan):
    yield from compare(plan, "SQLite", {"huey": Huey})


def on_postgres(plan):
    peer = partial(PgQueuer, job_seconds=0, settings=PgQueuerSettings(batch=100, pool=3))
    with Server() as server:
        yield from compare(plan, "PostgreSQL", {"PgQueuer": peer}, server)


CASES = {"keys": on_sqlite, "keys-postgres": on_postgres}
