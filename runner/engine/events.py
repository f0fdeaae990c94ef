"""What an engine tells whoever runs it. Each call comes after the commit."""

from runner.engine.registry import Difference, Registry
from runner.launcher.protocol import Output
from runner.model.run import Change, SkippedRun
from runner.model.task import Task


class Observer:
    """Ignores it all."""

    def tasks_changed(self, registry: Registry, difference: Difference) -> None: ...

    def run_changed(self, change: Change) -> None: ...

    def run_wrote(self, task: Task, output: Output) -> None: ...

    def time_skipped(self, task: Task, skipped: SkippedRun) -> None: ...

    def alerts_stored(self) -> None: ...

    def fault(self, source: str, error: BaseException | str | None) -> None:
        """Something of the runner's own fails, and will be tried again; None when it works again. From any thread."""
