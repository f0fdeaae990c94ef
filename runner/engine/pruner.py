"""Applies retention in the background, often enough that a busy runner cannot outgrow its limits."""

import threading
from collections.abc import Callable
from contextlib import closing

from runner.engine.events import Observer
from runner.model.settings import Settings
from runner.store import retention
from runner.store.state import State

HOUR = 3_600_000


class Pruner:
    def __init__(self, state: State, settings: Callable[[], Settings], observer: Observer) -> None:
        self._state, self._settings, self._observer = state, settings, observer
        self._wanted, self._stopping = threading.Event(), threading.Event()
        self._runs = self._bytes = 0
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._wanted.set()
        self._thread.join(2)

    def count(self, runs: int = 0, output: int = 0) -> None:
        """Call it as history grows."""
        self._runs += runs
        self._bytes += output
        settings = self._settings()
        if self._runs > settings.keep_runs // 5 or self._bytes > settings.keep_output // 10:
            self._runs = self._bytes = 0
            self._wanted.set()

    def prune(self) -> None:
        with closing(self._state.reopened().db) as db:
            for _ in retention.prune(db, self._settings(), self._state.now()):
                if self._stopping.wait(0.005):
                    return

    def _serve(self) -> None:
        pause = 2.0
        while not self._stopping.is_set():
            self._wanted.wait(pause)
            self._wanted.clear()
            if self._stopping.wait(0.2):
                return
            try:
                self.prune()
            except Exception as error:
                self._observer.fault("retention", error)
                pause = 10
            else:
                self._observer.fault("retention", None)
                pause = max(1, min(HOUR, self._settings().keep_for / 4) / 1000)
