"""Connects alert delivery to an engine."""

from runner.engine.events import AlertsStored, Fault, TasksChanged
from runner.engine.loop import Engine
from runner.notify.outbox import Outbox


def outbox_for(engine: Engine) -> Outbox:
    """The caller starts and stops it."""
    events = engine.events
    outbox = Outbox(engine.state, lambda: engine.registry, lambda source, error: events.publish(Fault(source, error)))
    events.subscribe(AlertsStored, lambda _: outbox.wake())
    events.subscribe(TasksChanged, lambda _: outbox.wake())
    return outbox
