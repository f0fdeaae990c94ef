"""How a request reaches the store."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from runner.model.settings import Settings
from runner.operations.project import Project
from runner.operations.queue.job_reader import JobReader
from runner.store.state import State

T = TypeVar("T")


class DbExecutor:
    """A thread with a connection to the store. A request occupies it only while its response is computed.

    Requests share one, apart from text searches and the checks of tokens, which each have their own. It is not a pool:
    beside other busy threads, a write waits for the GIL at every row, and the engine waits for that write.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._thread, self._readers = settings, ThreadPoolExecutor(1), asyncio.Lock()
        self._project: Project | None = None
        self._job_reader: JobReader | None = None

    async def read(self, work: Callable[[Project], T]) -> T:
        async with self._readers:  # Reads queue here, so that a change such as Stop waits for at most one.
            return await self.change(work)

    async def change(self, work: Callable[[Project], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(lambda: work(self._opened())))

    async def job_reader(self) -> JobReader:
        """For the requests that wait for jobs. Its own thread only ever asks which of them have ended."""

        def opened(project: Project) -> JobReader:
            self._job_reader = self._job_reader or JobReader(project._replace(state=project.state.reopened()))
            return self._job_reader

        return self._job_reader or await self.change(opened)

    def _opened(self) -> Project:
        self._project = project = self._project or Project(self._settings, State(self._settings.state), {})
        return project
