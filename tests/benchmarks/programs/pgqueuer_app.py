"""PgQueuer on asyncpg and uvloop. A worker connects, and then waits for SIGUSR1, so that all begin together.

Its settings come from the environment: see `PgQueuerSettings` in brokers.py.
"""

import asyncio
import os
import signal

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager
from stamp import priority_of, stamp

URL, JOB_SECONDS = os.environ["DATABASE"], float(os.environ["JOB_SECONDS"])
BATCH, MAX_PICKED, SEMAPHORE, POOL = (int(os.environ[name]) for name in ("BATCH", "MAX_PICKED", "SEMAPHORE", "POOL"))
semaphore = asyncio.Semaphore(SEMAPHORE)


async def empty_job(job):
    stamp(int(job.payload))


async def sleeping_job(job):
    stamp(int(job.payload))
    await asyncio.sleep(JOB_SECONDS)


async def guarded_job(job):
    async with semaphore:
        await sleeping_job(job)


async def serve():
    if POOL:
        driver = AsyncpgPoolDriver(await asyncpg.create_pool(URL, min_size=POOL, max_size=POOL, reset=keep_session))
    else:
        driver = AsyncpgDriver(await asyncpg.connect(URL))
    manager = QueueManager(Queries(driver))
    manager.entrypoint("job")(guarded_job if SEMAPHORE else sleeping_job if JOB_SECONDS else empty_job)
    begin = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, begin.set)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, manager.shutdown.set)
    await manager.verify_structure()  # `run` repeats this, and then finds its statements prepared.
    print("ready", flush=True)
    await begin.wait()
    await manager.run(batch_size=BATCH, max_concurrent_tasks=MAX_PICKED)


async def keep_session(connection):
    """By default, asyncpg's pool spends a round trip on resetting a connection after each use."""


def connected(action):
    async def call():
        connection = await asyncpg.connect(URL)
        try:
            return await action(connection)
        finally:
            await connection.close()

    return uvloop.run(call())


def create():
    connected(lambda connection: Queries(AsyncpgDriver(connection)).install())


def post_many(numbers, priority=lambda number: 0):
    columns = ["job"] * len(numbers), [b"%d" % number for number in numbers], list(map(priority, numbers))
    connected(lambda connection: Queries(AsyncpgDriver(connection)).enqueue(*columns))


def post_ranked(count, _keys):
    post_many(range(count), priority_of)


def work():
    uvloop.run(serve())


def counts():
    statement = "SELECT (SELECT COUNT(*) FROM pgqueuer_log WHERE status = 'successful'), COUNT(*) FROM pgqueuer"
    return list(connected(lambda connection: connection.fetchrow(statement)))
