"""Words alerts as one message, with the user's templates or the built-in ones."""

import os
import re
import sys
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from jinja2 import FileSystemLoader, StrictUndefined, TemplateError, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from runner.catalog.files import shown
from runner.model.settings import Settings
from runner.model.task import Problem
from runner.model.text import printable
from runner.schedule.durations import format_duration
from runner.store.alerts import Alert

TEMPLATES = ("title.jinja", "body.jinja")

_BUILT_IN = os.path.join(os.path.dirname(__file__), "templates")
_LONGEST_BODY, _LONGEST_TITLE = 100_000, 200
_RENDER_SECONDS = 2  # Of the processor's time.
_STDERR_LINES = 12
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_MOODS = {"failed": "failure", "broken": "failure", "overdue": "warning", "recovered": "success", "fixed": "success"}


class Message(NamedTuple):
    title: str
    body: str
    mood: str  # Apprise's type of notification.
    problems: list[Problem]  # With the user's templates.


def compose(alerts: Sequence[Alert], settings: Settings) -> Message:
    context = {
        "alerts": [_described(alert, settings) for alert in alerts],
        "counts": dict(Counter(kind for kind, _ in dict.fromkeys((a.kind, a.facts["task"]) for a in alerts))),
        "project": printable(settings.project),
        "host": printable(settings.host or os.uname().nodename),
    }
    texts, problems = [], []
    for name in TEMPLATES:
        path, text = os.path.join(settings.alert_templates, name), ""
        try:
            if settings.alert_templates and os.path.lexists(path):
                text = _guarded(settings.alert_templates, name, context)
        except Exception as error:
            problems.append(_problem(path, error))
        texts.append(text or _environment(_BUILT_IN).get_template(name).render(context).strip())
    title, body = texts
    body += "".join(f"\n\nThe built-in template was used, because of {problem}" for problem in problems)
    latest = {_MOODS.get(kind) for kind in {alert.facts["task"]: alert.kind for alert in alerts}.values()}
    mood = next((mood for mood in ("failure", "warning", "success") if mood in latest), "info")
    return Message(printable(" ".join(title.split()))[:_LONGEST_TITLE], body, mood, problems)


def sample(kind: str, task: str, settings: Settings, **facts: object) -> Alert:
    host = settings.host or os.uname().nodename
    return Alert(kind, 0, {"task": task, "host": host, "at": time.time_ns() // 1_000_000} | facts)


def _described(alert: Alert, settings: Settings) -> dict[str, Any]:
    """Every field is there for every kind, so that a template which works for one does not fail on another."""
    facts, zone = alert.facts, ZoneInfo(settings.timezone) if settings.timezone else None
    fields: dict[str, Any] = {"kind": alert.kind, "flapping": facts.get("flapping", False)}
    fields |= {name: printable(facts.get(name, "")) for name in ("task", "title", "group", "host", "status")}
    fields |= {"run": facts.get("run"), "exit_code": facts.get("exit_code"), "failures": facts.get("failures", 0)}
    for name in ("reason", "stderr"):
        lines = _COLOUR_CODE.sub("", facts.get(name, "")).expandtabs().rstrip().splitlines()
        fields[name] = "\n".join(map(printable, lines[-_STDERR_LINES:]))[-1200:]
    for name in ("duration", "expect_every"):
        fields[name] = "" if facts.get(name) is None else format_duration(facts[name])
    for name in ("at", "last_success"):
        moment = facts.get(name)
        fields[name] = (
            f"{datetime.fromtimestamp(moment // 1000).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}" if moment else ""
        )
    page = f"runs/{fields['run']}" if fields["run"] else ""
    return fields | {"link": settings.web_url and f"{settings.web_url.rstrip('/')}/{page}"}


@cache
def _environment(folder: str) -> ImmutableSandboxedEnvironment:
    loader = FileSystemLoader(folder, encoding="utf-8-sig")
    return ImmutableSandboxedEnvironment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def _guarded(folder: str, name: str, context: dict[str, Any]) -> str:
    """The sandbox keeps a template from reaching out. This keeps it from running on."""
    deadline = time.thread_time() + _RENDER_SECONDS

    def watch(*_: object) -> Any:
        if time.thread_time() > deadline:
            raise TemplateError(f"it takes more than {_RENDER_SECONDS} seconds")
        return watch

    template, text, tracer = _environment(folder).get_template(name), "", sys.gettrace()
    sys.settrace(watch)
    try:
        for piece in template.generate(context):
            text += piece
            if len(text) > _LONGEST_BODY:
                break
    finally:
        sys.settrace(tracer)
    return text[:_LONGEST_BODY].strip()


def _problem(path: str, error: Exception) -> Problem:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    path, line = next((p for p in reversed(places) if p[0].startswith(os.path.dirname(path) + os.sep)), (path, None))
    if isinstance(error, TemplateSyntaxError):
        path, line = error.filename or path, error.lineno
    cause = getattr(error, "message", None) or f"{type(error).__name__}: {error}"
    return Problem(shown(path), line, f"the template fails: {printable(cause.rstrip('.')[:300])}; correct it")
