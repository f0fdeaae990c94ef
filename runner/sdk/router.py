"""Chooses who answers a post or a lookup: a test's sandbox, the runner, this process, or a helper process."""

from __future__ import annotations

import os
import sys

from runner.sdk.routing import route

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Answerer = Callable[[Any], Any]


class Router:
    """For one kind of request. A subclass gives the ways of answering it, and the words for when none works."""

    error: type[Exception]
    in_test: str  # The message for a test that has no sandbox.
    old_python: str  # For Python 3.10 or earlier, outside a run.
    purpose: str  # It follows "this Python cannot".

    def __init__(self) -> None:
        self.capture: Answerer | None = None  # An open runner.testing.Sandbox sets it, for the test's own process.
        self._local: Answerer | None = None
        self._needs_helper = sys.version_info < (3, 11)

    def load(self) -> Answerer:
        """Import the function that uses the store."""
        raise NotImplementedError

    def relays(self) -> tuple[Callable[[str, Any], Any], Callable[[str, Any], Any], Answerer]:
        """The functions of relay_client.py that ask the sandbox, the runner and the helper."""
        raise NotImplementedError

    def send(self, request: Any) -> Any:
        return (self.capture or self.relay_for(request.flags) or self.with_own_rights)(request)

    def relay_for(self, flags: Mapping[str, object]) -> Answerer | None:
        """Who answers if this process may not open the state: its test's sandbox, or its runner."""
        sandbox, is_refused, runner = route(flags)
        if is_refused:
            raise self.error(self.in_test)
        if not (sandbox or runner):
            return None
        to_sandbox, to_runner, _ = self.relays()
        return lambda request: to_sandbox(sandbox, request) if sandbox else to_runner(runner, request)

    def with_own_rights(self, request: Any) -> Any:
        """In this process if its Python can, or else in a helper under the runner's Python."""
        problem = self.old_python
        if not self._needs_helper:
            try:
                return (self._local or self._load())(request)
            except ImportError as error:  # Such as a missing database driver, which the runner's own Python has.
                problem = f"this Python cannot {self.purpose}: {error}"
        if "TASK_RUNNER_PYTHON" not in os.environ:
            raise self.error(problem)
        self._needs_helper = True
        return self.relays()[-1](request)

    def _load(self) -> Answerer:
        from runner.store.fork_guard import opening

        with opening():
            self._local = self.load()
        return self._local
