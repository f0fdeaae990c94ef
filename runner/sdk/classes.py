"""The classes that scripts derive from."""

from __future__ import annotations

import atexit
import os
import sys
import time

from runner.sdk.awaiting import awaited
from runner.sdk.context import Context, Event, append_report, read_cursor, write_cursor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class PersistentBase:
    """Built once in each persistent worker. A script fails if it defines a subclass and exits without building one."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ == "__mp_main__":
            # multiprocessing is loading the script in a new interpreter. Pickles name the task's module, so alias it.
            module = sys.modules["__mp_main__"]
            stem = os.path.basename(module.__file__ or "")[:-3]
            sys.modules["_task_" + "".join(c if c.isalnum() else "_" for c in stem)] = module
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        if script and cls.__module__ == "__main__":
            drop_unused_check()
            atexit.register(_fail_as_unused, script, cls.__name__, os.getpid())

    if not TYPE_CHECKING:  # Type checkers should see the subclass's own constructor.

        def __new__(cls, *args: object, **kwargs: object) -> PersistentBase:
            drop_unused_check()
            return super().__new__(cls)


def drop_unused_check() -> None:
    atexit.unregister(_fail_as_unused)


def _fail_as_unused(script: str, name: str, pid: int) -> None:
    if pid != os.getpid() or hasattr(sys, "last_value") or hasattr(sys, "ps1"):
        return
    if os.environ.get("TASK_RUN_ID"):
        fix = f"define it at the script's top level, with its base named directly: `class {name}(runner.Task):`"
    else:
        fix = f"start it with `scriptrunner run {os.path.relpath(script)}`"
    print(f"{script}: ran as a plain script, so {name} was never called; {fix}", file=sys.stderr, flush=True)
    sys.stdout.flush()
    os._exit(1)  # An exit handler has no other way to set the exit code.


class Task(PersistentBase):
    """A task that keeps its state between runs. Annotated attributes are filled from the bootstrap's `provide()`."""

    def invoke(self, context: Context) -> object:
        """Perform one run, and return its result or raise to fail it. It may be `async def`."""
        raise NotImplementedError(f"{type(self).__name__} has no invoke(self, context); define it")


class CursorTask(Task):
    """Long work in batches. It carries on from its last cursor after a failure, a restart or its time slice."""

    context: Context  # The current run's context.

    def run_batch(self, cursor: Any) -> object:
        """Do one batch, and return the next cursor, or None at the end. A job's first cursor is None."""
        raise NotImplementedError(f"{type(self).__name__} has no run_batch(self, cursor); define it")

    def invoke(self, context: Context) -> None:
        self.context = context
        deadline = float("inf") if context.time_slice is None else time.monotonic() + context.time_slice / 1000
        cursor = context.cursor
        while (cursor := awaited(self.run_batch(cursor))) is not None:
            text = write_cursor(cursor)
            append_report(context, f"cursor={text}")
            if time.monotonic() >= deadline:
                append_report(context, "continue=true")
                return
            cursor = read_cursor(text)  # The next batch sees the same value whether or not the job was resumed.


class Listener(PersistentBase):
    """Receives events about other tasks' runs. Define any of the methods; they may be `async def`."""

    def on_execution_start(self, event: Event) -> object:
        """A run started."""
        return None

    def on_execution_end(self, event: Event) -> object:
        """A run succeeded."""
        return None

    def on_error(self, event: Event) -> object:
        """A run failed, and `event.error` says how."""
        return None
