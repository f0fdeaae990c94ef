"""Keep a line for each failed run of any task.

@listener
"""

import time
from pathlib import Path

import runner


class LogFailures(runner.Listener):
    scratch: Path

    def on_error(self, event: runner.Event) -> None:
        with open(self.scratch / "failures.log", "a", encoding="utf-8") as log:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), event.task, event.error, file=log)
