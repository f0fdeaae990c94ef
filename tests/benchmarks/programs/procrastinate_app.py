"""procrastinate on psycopg 3. A worker loads, and then waits for SIGUSR1, so that all begin together."""

import os
import signal

import procrastinate
import psycopg
from stamp import stamp

URL, CONCURRENCY = os.environ["DATABASE"], int(os.environ["CONCURRENCY"])
app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=URL, min_size=CONCURRENCY + 2))


@app.task
async def job(number):
    stamp(number)


def create():
    with app.open():
        app.schema_manager.apply_schema()


def post_many(numbers):
    with app.open():
        job.batch_defer(*({"number": number} for number in numbers))


def work():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    print("ready", flush=True)
    signal.sigwait([signal.SIGUSR1])
    app.run_worker(concurrency=CONCURRENCY)


def counts():
    with psycopg.connect(URL) as connection:
        return connection.execute(
            """SELECT COUNT(*) FILTER (WHERE status = 'succeeded'), COUNT(*) FILTER (WHERE status <> 'succeeded')
            FROM procrastinate_jobs"""
        ).fetchone()
