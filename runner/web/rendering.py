"""Turns values into pages. Whatever a template prints is escaped."""

import base64
import hashlib
import json
import re
import shlex
from collections.abc import Sequence
from datetime import datetime, tzinfo
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from runner.model.pause import group_in_words
from runner.model.task import Task
from runner.model.text import counted, size
from runner.operations.actions import pauses
from runner.operations.history import run_notes
from runner.operations.task_state.status import trigger_in_words
from runner.schedule.durations import format_duration, span
from runner.web import selection
from runner.web.params import members

_TYPES = {".css": "text/css", ".js": "text/javascript", ".txt": "text/plain"}
_FILES = sorted(Path(__file__).with_name("static").rglob("*"))
_STATIC = {file.name: file.read_bytes() for file in _FILES if file.suffix in _TYPES}
_VERSION = hashlib.sha256(b"".join(_STATIC.values())).hexdigest()[:10]

# Pages shown before login have their styles inline, since static files need a login. This hash allows that style.
STYLE_HASH = f"sha256-{base64.b64encode(hashlib.sha256(_STATIC['app.css']).digest()).decode()}"

_MAX_NAMES = 5
_SECOND, _MINUTE, _HOUR, _DAY = 1000, 60_000, 3_600_000, 86_400_000


def _rough(ms: int) -> str:
    unit = _DAY if ms >= 3 * _DAY else _HOUR if ms >= 10 * _HOUR else _MINUTE if ms >= _MINUTE else _SECOND
    return format_duration(ms - ms % unit)


def _prose(text: str) -> Markup:
    """Escape a message, and show its `backticked` parts as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _entries(document: str) -> list[tuple[str, str]]:
    """A JSON object's keys and values, or else one value with no key. Numbers keep their digits."""
    document = document.strip()
    parts = members(document) if document.startswith("{") else ['""', document]
    texts = [json.loads(part) if part.startswith('"') else part for part in parts]
    return [] if document == "null" else list(zip(texts[::2], texts[1::2], strict=True))


def _task_names(tasks: Sequence[Task]) -> str:
    names = f" ({', '.join(task.spec.name for task in tasks)})" if len(tasks) <= _MAX_NAMES else ""
    return counted(len(tasks), "task") + names


def _which_of_two(when: datetime) -> str:
    """In the hour that comes twice when clocks go back, a time needs its zone's abbreviation."""
    return f" {when:%Z}" if when.replace(fold=1 - when.fold).utcoffset() != when.utcoffset() else ""


class Clock(NamedTuple):
    now: int
    zone: tzinfo

    def relative(self, moment: int) -> str:
        ahead = moment - self.now
        if ahead > 0:
            return f"in {_rough(ahead + 999)}"
        return "just now" if ahead > -_SECOND else f"{_rough(-ahead)} ago"

    def since(self, moment: int) -> str:
        return _rough(max(self.now - moment, 0))

    def full(self, moment: int) -> str:
        when = datetime.fromtimestamp(moment // 1000, self.zone)
        return when.isoformat(" ")[:19] + _which_of_two(when)

    def short(self, moment: int, seconds: bool = False) -> str:
        """With only as much of the date as differs from today's."""
        when, today = (datetime.fromtimestamp(at // 1000, self.zone) for at in (moment, self.now))
        day = "" if when.date() == today.date() else f"{when:%a} {when.day} {when:%b} "
        year = "" if when.year == today.year else f"{when.year} "
        return f"{day}{year}{when:%H:%M{':%S' if seconds or when.second else ''}}{_which_of_two(when)}"


_templates = Environment(
    loader=PackageLoader("runner.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "span": span,
    "prose": _prose,
    "size": size,
    "counted": counted,
    "number": "{:,}".format,
    "json": json.dumps,
    "entries": _entries,
    "command_line": lambda args: shlex.join(json.loads(args)),
    "words": lambda status: status.replace("_", " "),
    "sentence": lambda text: text[:1].upper() + text[1:],
    "note": run_notes.note,
    "when": trigger_in_words,
    "group_in_words": group_in_words,
    "pause_in_words": pauses.in_words,
    "pause_details": pauses.details_in_words,
    "task_names": _task_names,
    "selection": lambda tasks: selection.encode(task.id for task in tasks),
}
_templates.globals |= {"version": _VERSION, "styles": _STATIC["app.css"].decode()}


def page(template: str, base: str, clock: Clock | None, status: int = 200, **values: Any) -> Response:
    def url(path: str, kept: dict[str, object] | None = None, **fields: object) -> str:
        given = {name: value for name, value in ((kept or {}) | fields).items() if value}
        return f"{base}{path}?{urlencode(given, safe='/', errors='replace')}" if given else base + path

    text = _templates.get_template(f"{template}.html").render(values, base=base, url=url, clock=clock)
    return HTMLResponse(text.encode(errors="replace"), status)


async def static(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _STATIC:
        raise HTTPException(404)
    headers = {"cache-control": "private, max-age=31536000"}
    return Response(_STATIC[name], headers=headers, media_type=_TYPES[Path(name).suffix])


def login_page(base: str, target: str, wrong: bool = False) -> Response:
    response = page("login", base, None, 401, target=target, wrong=wrong)
    response.headers["www-authenticate"] = "Bearer"
    return response


def refusal(request: Request, base: str, status: int, message: str, admitted: bool = True) -> Response:
    """JSON for programs, and a page for people."""
    path, query = request.scope["path"], request.scope["query_string"].decode(errors="replace")
    if path.startswith(("/api/", "/hooks/")) or path == "/metrics":
        headers = {"www-authenticate": "Bearer"} if status == 401 else None
        return Response(json.dumps({"error": message}) + "\n", status, headers, "application/json")
    if status == 401:
        return login_page(base, quote(path) + (f"?{query}" if query else "") if request.method == "GET" else "/")
    template = "error" if admitted else "refusal"
    values: dict[str, Any] = {"query": {}, "project": "", "several": False, "healthy": True, "token": None}
    return page(template, base, None, status, heading=HTTPStatus(status).phrase, message=message, **values)
