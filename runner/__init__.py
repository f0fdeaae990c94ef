"""What scripts import. Each name is loaded on first use, so that `import runner` costs next to nothing."""

__all__ = [
    "Context",
    "CursorTask",
    "Event",
    "Fail",
    "Job",
    "JobError",
    "JobNotFound",
    "Listener",
    "PostError",
    "PostedJob",
    "Retry",
    "Task",
    "apost",
    "job",
    "post",
    "post_many",
    "tick",
]

TYPE_CHECKING = False  # Type checkers take it as true; importing `typing` for it takes milliseconds.
if TYPE_CHECKING:
    from runner.model.job_snapshot import JobError, JobNotFound
    from runner.model.post import PostError
    from runner.sdk.classes import CursorTask, Listener, Task
    from runner.sdk.context import Context, Event
    from runner.sdk.job_handle import Job, PostedJob, job
    from runner.sdk.posting import apost, post, post_many
    from runner.sdk.retry_requests import Fail, Retry
    from runner.sdk.tick import tick
else:
    _MODULES = {
        **dict.fromkeys(("CursorTask", "Listener", "Task"), "classes"),
        **dict.fromkeys(("Context", "Event"), "context"),
        **dict.fromkeys(("PostedJob", "PostError", "apost", "post", "post_many"), "posting"),
        **dict.fromkeys(("JobError", "JobNotFound"), "job_client"),
        **dict.fromkeys(("Fail", "Retry"), "retry_requests"),
        **dict.fromkeys(("Job", "job"), "job_handle"),
        "tick": "tick",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'runner' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(f"runner.sdk.{_MODULES[name]}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
