"""Searches of a long history with much output, as whole commands, on both databases."""

import random
import time

from runner.store.backends.postgres import Postgres
from runner.store.backends.sqlite import SQLite
from tests.benchmarks.commands import timed
from tests.benchmarks.report import Row
from tests.benchmarks.trials import OURS, scratch
from tests.postgres import Server

TASKS, CHUNK_BYTES, CHUNKS_PER_LONG_RUN = 20, 240_000, 4

# A second apart. Memory rises with the id, which is the hardest order to sort, and CPU times have many ties.
RUNS = f"""WITH RECURSIVE numbers (n) AS (SELECT CAST(2 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
    INSERT INTO runs (id, task, job, pipeline, kind, status, attempt, host, launcher, scope, worker, queue,
    scheduled_for, started_at, ended_at, exit_code, cpu_ms, max_rss)
    SELECT n, n % {TASKS} + 1, n, n, 'schedule', 'succeeded', 1, (SELECT id FROM hosts), '0123456789abcdef', '', 1, '',
    ? + n * 1000, ? + n * 1000, ? + n * 1000 + n * 7919 % 900, 0, n * 31 % 50, 10000000 + n FROM numbers"""

# Each line, what its output must hold, and the most seconds that it may take.
SEARCHES = [
    ("runs --since 10m", "succeeded", 0.3),
    ("runs --until {early}s", "succeeded", 0.3),
    ("runs --status lost", "No runs", 0.3),
    ("runs --sort memory", "\n{runs} ", 0.3),
    ("runs --sort cpu --group g0", "succeeded", 0.3),
    ("runs --sort duration --since 12h", "succeeded", 0.3),
    ("logs --grep shipped", "run {runs} ", 0.3),
    ("logs --grep 'order 4711 lost'", "run 1 ", 3),
]


def fill(db, runs):
    """Each run has a line of output, and every thousandth about a megabyte."""
    draw, since = random.Random(1), int(time.time() - runs) * 1000
    lines = [
        f"INFO shipped order {draw.randrange(10**8)} to customer {draw.randrange(10**5)} in {draw.random():.3f}s\n"
        for _ in range(CHUNK_BYTES // 10)
    ]
    text, db.timeout_s = "".join(lines).encode(), 600
    with db.transaction(durable=False):
        db.run(RUNS, (runs, since, since, since))
        db.run("INSERT INTO output SELECT id, 0, 1, ? FROM runs WHERE id > 1 AND id % 1000 > 0", (lines[0].encode(),))
        for at in range(0, CHUNK_BYTES * CHUNKS_PER_LONG_RUN, CHUNK_BYTES):
            db.run("INSERT INTO output SELECT id, ?, 1, ? FROM runs WHERE id % 1000 = 0", (at, text[at:][:CHUNK_BYTES]))
        db.skip_ids("runs", runs)
    written = db.value("SELECT SUM(length(data)) FROM output")
    db.close()
    return written


def searches_on(plan, server):
    runs = plan.size(10**6, 1000)
    with scratch() as project:
        if server:
            project.env |= {"SCRIPTRUNNER_DATABASE": server.url, "SCRIPTRUNNER_PROJECT": "bench"}
        for number in range(TASKS):
            project.shell(f"g{number % 2}/t{number}.sh", "@queue", "echo order 4711 lost")
        project.cli("run", "g0/t0.sh")
        written = fill(Postgres(server.url, "bench") if server else SQLite(str(project.state / "state.db")), runs)
        if server:
            with server.connect() as connection:
                connection.execute("VACUUM ANALYZE")
        table = f"Searching {runs:,} runs and {written / 1e6:,.0f} MB of output"
        for line, expected, limit in SEARCHES:
            line, expected = line.format(early=runs - 100), expected.format(runs=runs)
            times = [timed(project, line, expected) for _ in range(plan.size(3, 1) * plan.rounds)]
            yield Row(table, f"`{line}`, {'PostgreSQL' if server else 'SQLite'}", "s", {OURS: times}, limit=limit)


def searches(plan):
    yield from searches_on(plan, None)
    with Server() as server:
        yield from searches_on(plan, server)
