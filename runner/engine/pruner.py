"""Applies retention in the background, often enough that a busy runner cannot outgrow its limits."""

import threading
from contextlib import closing

from runner.engine.events import Fault, OutputStored, RunsChanged
from runner.engine.loop import Engine
from runner.model.run import Status
from runner.store import retention

MAX_INTERVAL_MS = 3_600_000
TICK_INTERVAL_MS = 600_000


class Pruner:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._wanted, self._stopping = threading.Event(), threading.Event()
        self._new_runs = self._new_bytes = 0
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def start(self) -> None:
        events = self._engine.events
        events.subscribe(
            RunsChanged, lambda e: self._count(runs=sum(c.status is not Status.RUNNING for c in e.changes))
        )
        events.subscribe(OutputStored, lambda e: self._count(output_bytes=len(e.output.data)))
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._wanted.set()
        self._thread.join(2)

    def prune_after_tick(self) -> None:
        state = self._engine.state
        if not 0 <= state.now() - state.db.counter("pruned_at") < TICK_INTERVAL_MS:
            self._prune()

    def _count(self, runs: int = 0, output_bytes: int = 0) -> None:
        self._new_runs += runs
        self._new_bytes += output_bytes
        settings = self._engine.registry.settings
        if self._new_runs > settings.keep_runs // 5 or self._new_bytes > settings.keep_output // 10:
            self._new_runs = self._new_bytes = 0
            self._wanted.set()

    def _prune(self) -> None:
        engine = self._engine
        with closing(engine.state.reopened().db) as db:
            for _ in retention.prune(db, engine.registry.settings, engine.state.now()):
                if self._stopping.wait(0.005):  # The pause lets the engine write between two deletions.
                    return

    def _serve(self) -> None:
        pause_s = 2.0
        while not self._stopping.is_set():
            self._wanted.wait(pause_s)
            self._wanted.clear()
            if self._stopping.wait(0.2):
                return
            try:
                self._prune()
            except Exception as error:
                self._engine.events.publish(Fault("retention", error))
                pause_s = 10
            else:
                self._engine.events.publish(Fault("retention", None))
                _return_free_memory()
                pause_s = max(1, min(MAX_INTERVAL_MS, self._engine.registry.settings.keep_for / 4) / 1000)


def _return_free_memory() -> None:
    """glibc keeps what was freed, such as the database's cache after pruning. Other C libraries lack this call."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
