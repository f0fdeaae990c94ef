"""One connection to the database for all inboxes, however many there are."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, TypeVar

from runner.store.state import State

P = ParamSpec("P")
T = TypeVar("T")


class SharedState:
    """A State is for one thread, so this has one of its own, on which other threads' calls take turns."""

    def __init__(self, original: State) -> None:
        self._original, self._thread = original, ThreadPoolExecutor(1)
        self._state: State | None = None

    def call(self, work: Callable[Concatenate[State, P], T], *args: P.args, **options: P.kwargs) -> T:
        return self._thread.submit(lambda: work(self._opened(), *args, **options)).result()

    def close(self) -> None:
        if self._state:
            self._thread.submit(self._state.db.close)
        self._thread.shutdown(wait=False)

    def _opened(self) -> State:
        self._state = self._state or self._original.reopened()
        return self._state
