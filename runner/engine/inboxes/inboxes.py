"""Keeps an Inbox going for each of this host's tasks that has `@onFile`."""

import time
from functools import partial
from typing import TYPE_CHECKING

from runner.engine.events import CycleStarting, Fault, TasksChanged
from runner.engine.inboxes.shared_state import SharedState
from runner.engine.loop import Engine
from runner.model.host import belongs_on

if TYPE_CHECKING:
    from runner.engine.inboxes.inbox import Inbox

HUNG_AFTER_S = 15.0
STOP_TIMEOUT_S = 2.0


class Inboxes:
    """Call it from the engine's thread."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._by_task: dict[int, Inbox] = {}
        self._shared = SharedState(engine.state)

    def start(self) -> None:
        self._engine.events.subscribe(TasksChanged, lambda _: self._follow_tasks())
        self._engine.events.subscribe(CycleStarting, lambda _: self._report_hung())
        self._follow_tasks()

    def stop(self) -> None:
        deadline = time.monotonic() + STOP_TIMEOUT_S
        for inbox in self._by_task.values():
            inbox.stop()
        for inbox in self._by_task.values():
            if not _is_hung(inbox):
                inbox.thread.join(max(deadline - time.monotonic(), 0))
        self._shared.close()

    @property
    def are_catching_up(self) -> bool:
        """True until the files that were there at the start have their jobs. An inbox that hangs does not count."""
        return any(not (inbox.has_caught_up or _is_hung(inbox)) for inbox in self._by_task.values())

    def _follow_tasks(self) -> None:
        registry = self._engine.registry
        wanted = {
            id: task
            for id, task in registry.tasks.items()
            if task.spec.on_file and task.spec.enabled and not task.broken and belongs_on(task.spec, registry.host_name)
        }
        for id, inbox in list(self._by_task.items()):
            if id not in wanted or wanted[id].spec.on_file != inbox.task.spec.on_file:
                self._by_task.pop(id).stop()
        for id, task in wanted.items():
            if id in self._by_task:
                self._by_task[id].task = task
                continue
            from runner.engine.inboxes.inbox import Inbox  # It imports watchdog, which most ticks do not need.

            self._by_task[id] = Inbox(task, self._shared, partial(self._report, id))
            self._by_task[id].thread.start()

    def _report_hung(self) -> None:
        for id, inbox in self._by_task.items():
            if _is_hung(inbox):
                spec = inbox.task.spec
                self._report(id, f"{spec.name}: {', '.join(spec.on_file)} does not answer; check its mount")

    def _report(self, id: int, error: Exception | str | None) -> None:
        if task := self._engine.registry.tasks.get(id):
            self._engine.events.publish(Fault(f"inbox of {task.spec.name}", error))


def _is_hung(inbox: "Inbox") -> bool:
    since = inbox.busy_since
    return since is not None and time.monotonic() - since > HUNG_AFTER_S
