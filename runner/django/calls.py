"""One enqueued call, and how it is written as a job's payload."""

from __future__ import annotations

import secrets
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from django.conf import settings
from django.utils.timezone import get_default_timezone, make_aware, make_naive

from runner.django.declarations import declared_task
from runner.django.framework import Task, TaskResult, TaskResultStatus, normalize_json

_PAYLOAD_TYPES = {
    "function": str,
    "args": list,
    "kwargs": dict,
    "backend": str,
    "queue_name": str,
    "priority": int,
    "run_after": str,
    "enqueued_at": str,
    "token": str,
}


class InvalidPayload(ValueError):
    """The payload is not a call."""


@dataclass(frozen=True)
class Call:
    task: Task[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    enqueued_at: datetime | None
    token: str  # The random part of its result's id. Applications put that id in URLs, and job numbers can be guessed.

    @classmethod
    def new(cls, task: Task[..., Any], args: Any, kwargs: Any) -> Call:
        declared_task(task.module_path)  # So that the caller learns of it if no worker could run this.
        return cls(task, normalize_json(args), normalize_json(kwargs), now(), secrets.token_hex(16))

    @classmethod
    def from_payload(cls, payload: Any) -> Call:
        """Only `function` is required, so that a call can be posted by hand. Raises InvalidPayload or InvalidTask."""
        if not isinstance(payload, dict) or "function" not in payload:
            raise InvalidPayload('the payload names no function; post {"function": "app.tasks.name", "kwargs": {}}')
        for name, value in payload.items():
            if name not in _PAYLOAD_TYPES:
                raise InvalidPayload(f"the payload has the unknown key {name[:50]!r}; put arguments in args or kwargs")
            if not isinstance(value, _PAYLOAD_TYPES[name]):
                raise InvalidPayload(f"the payload's {name} must be of type {_PAYLOAD_TYPES[name].__name__}")
        task = declared_task(payload["function"]).using(
            backend=payload.get("backend"),
            queue_name=payload.get("queue_name"),
            priority=payload.get("priority"),
            run_after=_moment(payload, "run_after"),
        )
        args, kwargs = payload.get("args", []), payload.get("kwargs", {})
        return cls(task, args, kwargs, _moment(payload, "enqueued_at"), payload.get("token", ""))

    def payload(self) -> dict[str, Any]:
        task = self.task
        moments = {"run_after": task.run_after, "enqueued_at": self.enqueued_at}
        return {
            "function": task.module_path,
            "args": self.args,
            "kwargs": self.kwargs,
            "backend": task.backend,
            "queue_name": task.queue_name,
            "priority": int(task.priority),
            **{name: aware(moment).isoformat() for name, moment in moments.items() if moment},
            "token": self.token,
        }

    def result(self, job_id: int | None) -> TaskResult[Any]:
        """As it is before the first attempt."""
        return TaskResult(
            task=self.task,
            id=f"{job_id}-{self.token}",
            status=TaskResultStatus("READY"),
            enqueued_at=self.enqueued_at,
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=self.args,
            kwargs=self.kwargs,
            backend=self.task.backend,
            errors=[],
            worker_ids=[],
        )


def now() -> datetime:
    return as_django_time(datetime.now(timezone.utc))


def aware(moment: datetime) -> datetime:
    return make_aware(moment, get_default_timezone()) if moment.utcoffset() is None else moment


def as_django_time(moment: datetime) -> datetime:
    """Without USE_TZ, Django's times are naive and in TIME_ZONE."""
    return moment if settings.USE_TZ else make_naive(moment, get_default_timezone())


def _moment(payload: dict[str, Any], name: str) -> datetime | None:
    try:
        return as_django_time(aware(datetime.fromisoformat(payload[name]))) if name in payload else None
    except ValueError:
        raise InvalidPayload(f"the payload's {name} must be a time such as 2030-03-01T09:00:00+00:00") from None
