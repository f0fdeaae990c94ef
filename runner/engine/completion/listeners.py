"""Tells listeners about runs. A listener is a task, and each event is a job in its lane."""

import json
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from runner.engine.command.run_env import run_variables
from runner.engine.registry import Registry
from runner.model.job import Kind
from runner.model.run import FAILURES, Change, SkippedRun, Status
from runner.store.queue import jobs
from runner.store.records import runs
from runner.store.state import State

MAX_WAITING_EVENTS = 10_000

_EVENTS = {Status.RUNNING: "start", Status.SUCCEEDED: "end"} | dict.fromkeys(FAILURES, "error")


@lru_cache(maxsize=4096)
def _listens_to(allow: tuple[str, ...], deny: tuple[str, ...], name: str, title: str) -> bool:
    def matches(globs: tuple[str, ...]) -> bool:
        return any(fnmatchcase(text.casefold(), glob.casefold()) for glob in globs for text in (name, title))

    return (not allow or matches(allow)) and not matches(deny)


def post_events(state: State, registry: Registry, changes: Sequence[Change], now: int) -> int:
    """Call it in the transaction that records the changes. Returns how many it stored."""
    events = [
        jobs.new(listener.id, Kind.EVENT, now, now, payload=_event(change))
        for listener in registry.listeners
        for change in changes
        if change.status in _EVENTS
        and change.claim.kind != Kind.EVENT
        and _listens_to(listener.spec.allow, listener.spec.deny, change.task.spec.name, change.task.spec.title)
    ]
    jobs.add(state.db, events)
    return len(events)


def drop_oldest_events(state: State, registry: Registry) -> None:
    for listener in registry.listeners:
        if dropped := jobs.overflow(state.db, listener.id, MAX_WAITING_EVENTS):
            now, reason = state.now(), f"dropped: more than {MAX_WAITING_EVENTS:,} events were waiting"
            with state.db.transaction(durable=False):
                jobs.cancel(state.db, dropped)
                skipped = SkippedRun(listener.id, Kind.EVENT.value, reason, now, now, len(dropped))
                runs.record_skip(state.db, skipped, state.host, now)


def _event(change: Change) -> str:
    variables = run_variables(change.task, change.claim, change.worker)
    return json.dumps(variables | {"TASK_EVENT": _EVENTS[change.status], "TASK_TITLE": change.task.spec.title})
