"""The application's side: enqueueing is `runner.post`, and reading a result is `runner.job`."""

from __future__ import annotations

from collections.abc import Mapping
from hmac import compare_digest
from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from runner.django.calls import Call, InvalidPayload, aware
from runner.django.framework import BaseTaskBackend, InvalidTask, Task, TaskResult, TaskResultDoesNotExist, signals
from runner.django.options import Options, read_options
from runner.django.task_results import task_result
from runner.model.job_snapshot import JobNotFound
from runner.sdk import posting
from runner.sdk.job_handle import job
from runner.sdk.routing import route

# Django makes a backend for each thread and async context, so the checked options are kept here: by alias, with the
# settings that they were read from, which a test may override.
_options: dict[str, tuple[object, Options]] = {}
# In a worker, the aliases whose jobs it has run. Their queue is its own runner's, however that was configured.
served_aliases: set[str] = set()


class Backend(BaseTaskBackend):
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._params = params

    @property
    def checked_options(self) -> Options:
        """They are read on first use, since `@task` makes the backend while the functions are still being imported."""
        if self.alias not in _options or _options[self.alias][0] is not self._params:
            _options[self.alias] = self._params, read_options(self.alias, self.options)
        return _options[self.alias][1]

    @property
    def _project(self) -> Mapping[str, Any]:
        """The keywords that tell `post` and `job` where the queue is."""
        _, is_in_test, _ = route({})  # A `state` among the options is the site's, and not a test's.
        if is_in_test and posting.router.capture is None:
            raise ImproperlyConfigured(
                f"a test tried to use the real queue through TASKS[{self.alias!r}]; give the test the `scriptrunner` "
                "fixture or a Sandbox, or use Django's ImmediateBackend or DummyBackend in the tests' settings"
            )
        return {} if self.alias in served_aliases else self.checked_options.project

    def enqueue(self, task: Task[..., Any], args: Any, kwargs: Any) -> TaskResult[Any]:
        self.validate_task(task)
        options = self.checked_options
        call, function = Call.new(task, args, kwargs), options.of(task)
        posted = posting.post(
            function.worker,
            call.payload(),
            at=task.run_after and aware(task.run_after),
            key=function.key_for(task, call.args, call.kwargs),
            replace=function.replace,
            priority=int(task.priority),
            queue=task.queue_name,
            connection=options.connection and connections[options.connection],
            **self._project,
        )
        result = call.result(posted.id)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[Any]:
        number, _, token = str(result_id).partition("-")
        try:
            found = job(number, **self._project).snapshot()
        except JobNotFound:
            raise TaskResultDoesNotExist(result_id) from None
        expected = found.payload.get("token") if isinstance(found.payload, dict) else None
        if not (token and token.isascii() and compare_digest(token.encode(), str(expected or "").encode())):
            raise TaskResultDoesNotExist(result_id)
        try:
            return task_result(Call.from_payload(found.payload), found)
        except (InvalidPayload, InvalidTask) as error:  # A later release of the application may have removed the task.
            raise TaskResultDoesNotExist(result_id) from error

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        try:
            read_options(self.alias, self.options)
        except ImproperlyConfigured as error:
            return [checks.Error(str(error), id="scriptrunner.E001")]
        return []
