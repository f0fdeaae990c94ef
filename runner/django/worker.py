"""The runner's side: a class task that calls the function that each job names."""

from __future__ import annotations

import inspect
import os
import socket
import sys
from contextlib import suppress
from traceback import format_exception
from typing import Any

import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings
from django.core.cache import close_caches
from django.db import close_old_connections, reset_queries

from runner.django.backend import Backend, served_aliases
from runner.django.calls import Call, InvalidPayload, now
from runner.django.framework import TaskContext, TaskError, TaskResult, TaskResultStatus, normalize_json, signals
from runner.django.options import FunctionOptions
from runner.django.task_results import task_result, update
from runner.model.job_snapshot import JobError
from runner.sdk import retry_requests
from runner.sdk.classes import Task
from runner.sdk.context import Context, result_json
from runner.sdk.job_handle import job
from runner.sdk.retry_requests import Fail, Retry


class Worker(Task):
    """Runs the jobs that `Backend` posts. A script in the task folder subclasses it, and its header has the tags."""

    def __init__(self) -> None:
        if apps.ready:  # A hook has set Django up.
            return
        if not (settings.configured or os.environ.get(ENVIRONMENT_VARIABLE)):
            sys.exit(f"Django has no settings here; add `@env {ENVIRONMENT_VARIABLE}=mysite.settings` to the header")
        sys.path.insert(0, os.getcwd())  # As manage.py does with its own folder.
        try:
            django.setup()
        except ModuleNotFoundError as error:
            if not f"{os.environ.get(ENVIRONMENT_VARIABLE)}.".startswith(f"{error.name}."):
                raise
            sys.exit(f"there is no module {error.name} in {os.getcwd()}; set cwd to the folder that has manage.py")

    def invoke(self, context: Context) -> object:
        try:
            call = Call.from_payload(context.payload)
        except InvalidPayload as error:
            raise Fail(error) from None
        # What Django does before and after each request.
        reset_queries()
        close_old_connections()
        try:
            return _attempt(call, context)
        finally:
            close_old_connections()
            close_caches()


def _attempt(call: Call, context: Context) -> object:
    backend = call.task.get_backend()
    if not isinstance(backend, Backend):
        raise Fail(f"TASKS[{backend.alias!r}] is not runner.django.Backend here; give the worker the site's settings")
    served_aliases.add(backend.alias)
    result, function = _running(call, context, backend), backend.checked_options.of(call.task)
    args = [TaskContext(task_result=result), *call.args] if call.task.takes_context else call.args
    has_returned = False
    try:
        signals.task_started.send(type(backend), task_result=result)
        returned = _called(call, args)
        has_returned = True
        value = _storable(returned)
    except BaseException as error:
        # Once the function has returned, its work is done and must not be repeated.
        is_final = has_returned or _is_final(error, function) or not _fits(call, args)
        if is_final:
            retry_requests.report(Fail(), context)
        if is_final or context.last_attempt:
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            result.errors.append(TaskError(exception_class_path=path, traceback="".join(format_exception(error))))
            _finish(backend, result, status=TaskResultStatus.FAILED)
        raise
    _finish(backend, result, status=TaskResultStatus.SUCCESSFUL, _return_value=value)
    return value


def _running(call: Call, context: Context, backend: Backend) -> TaskResult[Any]:
    """The result that signals and `takes_context` get. A first attempt has no history, so it reads nothing."""
    result = call.result(context.job_id)
    if context.attempt > 1 and context.job_id:
        with suppress(JobError):  # The earlier errors are not worth an attempt.
            result = task_result(call, job(context.job_id).snapshot())
    started = now()
    update(
        result,
        status=TaskResultStatus.RUNNING,
        started_at=result.started_at or started,
        last_attempted_at=started,
        worker_ids=[*result.worker_ids, *[socket.gethostname()] * context.attempt][: context.attempt],
    )
    return result


def _called(call: Call, args: list[Any]) -> object:
    try:
        return call.task.call(*args, **call.kwargs)
    except SystemExit as error:  # For Django that is a failure whatever its code, while a run would succeed with 0.
        raise RuntimeError(f"{call.task.name} called sys.exit({error.code!r})") from error


def _storable(returned: object) -> object:
    """As under Django's own backends, a return value that cannot be kept fails the task."""
    value = normalize_json(returned)
    if value is not None and result_json(value) is None:
        raise ValueError("the return value cannot be kept; return at most 1 MB of JSON, with finite numbers")
    return value


def _is_final(error: BaseException, function: FunctionOptions) -> bool:
    if isinstance(error, Retry):  # The function's own word counts most.
        return False
    return not function.retry or isinstance(error, (Fail, *function.fail_on))


def _fits(call: Call, args: list[Any]) -> bool:
    """Whether the function takes these arguments. A decorator may supply some, so it is not looked through."""
    try:
        inspect.signature(call.task.func, follow_wrapped=False).bind(*args, **call.kwargs)
    except TypeError:
        return False
    return True


def _finish(backend: Backend, result: TaskResult[Any], **fields: object) -> None:
    update(result, finished_at=now(), **fields)
    signals.task_finished.send_robust(type(backend), task_result=result)  # A receiver's fault must not cause a retry.
