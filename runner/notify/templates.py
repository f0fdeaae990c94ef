"""Renders alerts as one message, with the user's templates or the built-in ones."""

import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from jinja2 import FileSystemLoader, StrictUndefined, TemplateError, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from runner.config.files import shown
from runner.model.settings import Settings
from runner.model.task import Problem
from runner.model.text import counted, printable
from runner.notify.summaries import Fields, Summary, shortened
from runner.schedule.durations import format_duration
from runner.store.alerts import Alert

TEMPLATES = ("title.jinja", "body.jinja")

_BUILT_IN = os.path.join(os.path.dirname(__file__), "default_templates")
_MAX_BODY_LENGTH, _MAX_TITLE_LENGTH = 100_000, 200
_MAX_RENDER_CPU_S = 2
_STDERR_LINES = 12
# The lengths to which each alert's reason and stderr are cut, in ever shorter versions of a message.
_DETAIL_LENGTHS = ((1200, 1200), (600, 600), (400, 300), (300, 120), (160, 0))
_MAX_ONE_LINE_LENGTH = 300
_FALLBACK_BYTES = (1000, 280)  # For a service that refuses a message though its limit is not known.
_SEVERITIES = {"failure": {"failed", "broken"}, "warning": {"overdue", "stuck"}, "success": {"recovered", "fixed"}}

Fits = Callable[[str, str], bool]  # Whether a service takes this title and body.


class Message(NamedTuple):
    title: str
    body: str
    severity: str  # Apprise's type of notification.
    problems: list[Problem]  # Errors in the user's templates.


def compose(alerts: Sequence[Alert], settings: Settings, fits: Fits = lambda title, body: True) -> Message:
    """The fullest version that fits, or else the shortest."""
    renderer = _Renderer(alerts, settings)
    return renderer.first_fitting(renderer.versions(), fits)


def fallbacks(refused: Message, alerts: Sequence[Alert], settings: Settings, fits: Fits) -> Iterator[Message]:
    """Messages to try after a refusal: two shorter ones, one without the errors, and one without the tasks."""

    def within(length: int) -> Fits:
        return lambda title, body: len(f"{title}\n{body}".encode(errors="replace")) <= length and fits(title, body)

    renderer, last = _Renderer(alerts, settings), refused
    for length in _FALLBACK_BYTES:
        message = renderer.first_fitting(renderer.versions(), within(length))
        if len(message.body) < len(last.body):
            yield (last := message)
    yield renderer.first_fitting(renderer.without_errors(), within(_FALLBACK_BYTES[0]))
    link = renderer.link or "scriptrunner list"
    notice = f"This service refused the text of {counted(len(alerts), 'alert')}. See {link}"
    yield Message("scriptrunner", notice, refused.severity, [])


class _Renderer:
    """Renders the same alerts at several lengths."""

    def __init__(self, alerts: Sequence[Alert], settings: Settings) -> None:
        self._folder = settings.alert_templates
        self._alerts = [_template_fields(alert, settings) for alert in alerts]
        self._context = {
            "alerts": [_cut(alert, *_DETAIL_LENGTHS[0]) for alert in self._alerts],
            "counts": dict(Counter(kind for kind, _ in dict.fromkeys((a.kind, a.facts["task"]) for a in alerts))),
            "project": printable(settings.project),
            "host": printable(settings.host_name),
            "link": _link(settings),
        }
        self._problems: dict[str, Problem] = {}
        latest = set({alert.facts["task"]: alert.kind for alert in alerts}.values())  # Each task's latest kind.
        self._severity = next((severity for severity, kinds in _SEVERITIES.items() if kinds & latest), "info")
        self.link: str = self._alerts[0]["link"] if len(alerts) == 1 else _link(settings)

    def first_fitting(self, versions: Iterator[tuple[str, str]], fits: Fits) -> Message:
        for title, body in versions:
            if fits(title, body):
                break
        return Message(title, body, self._severity, list(self._problems.values()))

    def versions(self) -> Iterator[tuple[str, str]]:
        """Titles and bodies, from the fullest to the shortest."""
        title = self._title(self._folder)
        for detail in _DETAIL_LENGTHS:
            context = self._context | {"alerts": [_cut(alert, *detail) for alert in self._alerts]}
            body = self._rendered(self._folder, "body.jinja", context)
            notes = [f"The built-in template was used, because of {problem}" for problem in self._problems.values()]
            yield title, "\n\n".join([body, *notes])
        for body in Summary(self._alerts, self.link).versions():
            yield title, body
            if len(body) <= _MAX_ONE_LINE_LENGTH:  # In an SMS, say, the title would crowd out the error or the link.
                yield "", body.replace("\n", " | ")

    def without_errors(self) -> Iterator[tuple[str, str]]:
        title = self._title("")
        return ((title, body) for body in Summary(self._alerts, self.link).without_errors())

    def _title(self, folder: str) -> str:
        return printable(" ".join(self._rendered(folder, "title.jinja", self._context).split()))[:_MAX_TITLE_LENGTH]

    def _rendered(self, folder: str, name: str, context: dict[str, Any]) -> str:
        path, text = os.path.join(folder, name), ""
        try:
            if folder and name not in self._problems and os.path.lexists(path):
                text = _render_with_limits(folder, name, context)
        except Exception as error:
            self._problems[name] = _problem(path, error)
        return text or _environment(_BUILT_IN).get_template(name).render(context).strip()


def sample(kind: str, task: str, settings: Settings, **facts: object) -> Alert:
    host = settings.host_name
    return Alert(kind, 0, {"task": task, "host": host, "at": time.time_ns() // 1_000_000} | facts)


def _template_fields(alert: Alert, settings: Settings) -> Fields:
    """Every field is there for every kind, so that a template which works for one does not fail on another."""
    facts, zone = alert.facts, ZoneInfo(settings.timezone) if settings.timezone else None
    fields: Fields = {"kind": alert.kind, "flapping": facts.get("flapping", False)}
    fields |= {name: printable(facts.get(name, "")) for name in ("task", "title", "group", "host", "status")}
    fields |= {"run": facts.get("run"), "exit_code": facts.get("exit_code"), "failures": facts.get("failures", 0)}
    for name in ("reason", "stderr"):
        lines = facts.get(name, "").expandtabs().rstrip().splitlines()
        fields[name] = "\n".join(map(printable, lines[-_STDERR_LINES:]))
    for name in ("duration", "expect_every"):
        fields[name] = "" if facts.get(name) is None else format_duration(facts[name])
    for name in ("at", "last_success"):
        moment = facts.get(name) and datetime.fromtimestamp(facts[name] // 1000).astimezone(zone)
        fields[name] = f"{moment:%Y-%m-%d %H:%M:%S %Z}" if moment else ""
    return fields | {"link": _link(settings, fields["run"])}


def _link(settings: Settings, run: int | None = None) -> str:
    return settings.web_url and f"{settings.web_url.rstrip('/')}/{f'runs/{run}' if run else ''}"


def _cut(alert: Fields, reason: int, stderr: int) -> Fields:
    """Keeps the start of the reason and the end of stderr, which say the most."""
    return alert | {"reason": shortened(alert["reason"], reason), "stderr": alert["stderr"][-stderr:] if stderr else ""}


@cache
def _environment(folder: str) -> ImmutableSandboxedEnvironment:
    loader = FileSystemLoader(folder, encoding="utf-8-sig")
    return ImmutableSandboxedEnvironment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def _render_with_limits(folder: str, name: str, context: dict[str, Any]) -> str:
    """Limits a user's template in CPU time and length, which Jinja's sandbox does not do."""
    deadline = time.thread_time() + _MAX_RENDER_CPU_S

    def watch(*_: object) -> Any:
        if time.thread_time() > deadline:
            raise TemplateError(f"it takes more than {_MAX_RENDER_CPU_S} seconds")
        return watch

    template, text, tracer = _environment(folder).get_template(name), "", sys.gettrace()
    sys.settrace(watch)
    try:
        for piece in template.generate(context):
            text += piece
            if len(text) > _MAX_BODY_LENGTH:
                break
    finally:
        sys.settrace(tracer)
    return text[:_MAX_BODY_LENGTH].strip()


def _problem(path: str, error: Exception) -> Problem:
    folder, line = os.path.dirname(path) + os.sep, None
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.filename.startswith(folder):
            path, line = frame.filename, frame.lineno
    if isinstance(error, TemplateSyntaxError):
        path, line = error.filename or path, error.lineno
    cause = getattr(error, "message", None) or f"{type(error).__name__}: {error}"
    return Problem(shown(path), line, f"the template fails: {printable(cause.rstrip('.')[:300])}; correct it")
