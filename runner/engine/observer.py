"""What an engine tells whoever runs it. Each call comes after the commit."""

from runner.engine.roster import Difference, Roster
from runner.launcher.messages import Output
from runner.model.records import Change, Task
from runner.store.runs import Miss


class Observer:
    """Ignores it all."""

    def tasks_changed(self, roster: Roster, difference: Difference) -> None: ...

    def run_changed(self, change: Change) -> None: ...

    def run_wrote(self, task: Task, output: Output) -> None: ...

    def time_skipped(self, task: Task, miss: Miss) -> None: ...

    def alerts_stored(self) -> None: ...

    def fault(self, source: str, error: BaseException | str | None) -> None:
        """Something of the runner's own fails, and will be tried again; None when it works again. From any thread."""
