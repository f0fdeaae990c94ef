"""For users' tests: run a script as the runner would, and see the jobs that it posts."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Job", "Pipeline", "Queue", "Result", "Sandbox"]

if TYPE_CHECKING:
    from runner.testing.jobs import Job, Queue, Result
    from runner.testing.pipeline import Pipeline
    from runner.testing.sandbox import Sandbox
else:
    # pytest loads the plugin in every project, so the engine is imported only by tests that use it.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = name.lower() if name in ("Pipeline", "Sandbox") else "jobs"
        return getattr(import_module(f"runner.testing.{module}"), name)
