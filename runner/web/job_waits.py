"""`?wait=30s`: holds a request until its job has finished. It occupies no thread meanwhile."""

import asyncio
from contextlib import suppress

from starlette.requests import Request

from runner.model.errors import StoreUnavailable, WrongUse
from runner.schedule.durations import format_duration, parse_duration
from runner.store.queue import job_records
from runner.web.db_executor import DbExecutor
from runner.web.params import Params

MAX_WAIT_MS = 3_600_000


def wait_of(query: Params) -> int | None:
    if (text := query.text("wait")) is None:
        return None
    try:
        wait_ms = parse_duration(text)
    except ValueError as error:
        raise WrongUse(f"wait: {error}") from None
    if wait_ms > MAX_WAIT_MS:
        raise WrongUse(f"wait: the limit is {format_duration(MAX_WAIT_MS)}; give a shorter one")
    return wait_ms


async def await_end(executor: DbExecutor, request: Request, job: int, wait_ms: int) -> None:
    """It also returns when the time is up, or the client has gone."""
    loop, is_over = asyncio.get_running_loop(), asyncio.Event()

    async def await_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        is_over.set()

    reader = await executor.job_reader()
    with reader.watching(job, lambda: loop.call_soon_threadsafe(is_over.set)):
        with suppress(StoreUnavailable):  # The job is stored, and goes on when the database is back.
            if not await executor.read(lambda project: list(job_records.unfinished_among(project.state.db, [job]))):
                return
        disconnect = asyncio.create_task(await_disconnect())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(is_over.wait(), wait_ms / 1000)
        finally:
            disconnect.cancel()
