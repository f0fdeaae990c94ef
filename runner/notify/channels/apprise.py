"""Sends alerts to an Apprise URL, as one message that fits the service's size limit."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import apprise
from apprise.conversion import convert_between

from runner.catalog.environment.masking import shown_url
from runner.model.settings import Settings
from runner.model.task import TaskSpec
from runner.notify import templates
from runner.notify.channels.errors import (
    TRIES_BEFORE_FALLBACK,
    ContentRefused,
    PermanentError,
    SendError,
    may_be_about_content,
)
from runner.notify.channels.sender import Mistake, Outgoing, Sender
from runner.notify.templates import Message
from runner.store.alerts import Alert
from runner.store.backends.database import Database

_BAD_URL = "Apprise does not accept this URL; compare it with Apprise's page for that service"
_MAX_BATCH = 10_000
_ASSET = apprise.AppriseAsset(app_id="scriptrunner", app_desc="scriptrunner", async_mode=False)
# Its messages may quote a URL, so they are masked before they are logged.
logging.getLogger("apprise").propagate = False

_CHOOSES_OVERFLOW = re.compile(r"[?&]overflow=", re.IGNORECASE)
_TITLE_MARKUP_LENGTH = 15  # The most that Apprise adds when it puts the title into the body.
# Apprise gives the cause of a failed request only in the text of a warning.
_HTTP_STATUS = re.compile(r"\berror=(\d{3})\b")
_NO_CONNECTION = re.compile(r"connection error", re.IGNORECASE)


class AppriseSender(Sender):
    def prepare(self, db: Database, waiting: list[Alert], now: int) -> list[Outgoing]:
        """One message for all. Alerts that keep failing get their own, so that only they may be shortened."""
        waiting = waiting[:_MAX_BATCH]
        most = max(alert.refusals for alert in waiting)
        others = [alert for alert in waiting if alert.refusals < most]
        if most < TRIES_BEFORE_FALLBACK or not others:
            return [self._outgoing(waiting)]
        return [self._outgoing([alert for alert in waiting if alert.refusals == most]), self._outgoing(others)]

    def _outgoing(self, alerts: list[Alert]) -> Outgoing:
        url, fits = self.target.address, size_check(self.target.address)
        message = templates.compose(alerts, self.settings, fits)
        self.faults["alert template"] = f"{message.problems[0]}; the built-in one is used" if message.problems else None
        fallbacks = templates.fallbacks(message, alerts, self.settings, fits)
        return Outgoing(alerts, partial(send, url, message), (partial(send, url, each) for each in fallbacks))

    def send_test(self, alert: Alert) -> None:
        self._outgoing([alert]).send()

    @staticmethod
    def check(settings: Settings, specs: Sequence[TaskSpec]) -> Iterator[Mistake]:
        urls = {*settings.notify, *(url for spec in specs for url in spec.notify)}
        bad = {url: f"{shown_url(url)}: {_BAD_URL}" for url in urls if service(url) is None}
        yield from (Mistake(bad[url], url, setting="notify") for url in settings.notify if url in bad)
        for spec in specs:
            yield from (Mistake(bad[url], url, file=spec.source.file) for url in spec.notify if url in bad)


def service(url: str) -> apprise.NotifyBase | None:
    try:
        found = apprise.Apprise.instantiate(url, asset=_ASSET)
    except Exception:  # Each service parses its own URLs, and some do not expect every mistake.
        return None
    if found is not None and not _CHOOSES_OVERFLOW.search(url):
        found.overflow_mode = apprise.OverflowMode.TRUNCATE  # For when even the shortest wording is too long.
    return found


def size_check(url: str) -> templates.Fits:
    found = service(url)
    if found is None or _CHOOSES_OVERFLOW.search(url):
        return lambda title, body: True
    return partial(_fits, found)


def _fits(found: Any, title: str, body: str) -> bool:
    """Whether the service takes it whole, once it is escaped. A title that has a field of its own may be cut."""
    markup = found.resolve_format(apprise.NotifyFormat.TEXT)
    shares_room = title and (found.title_maxlen <= 0 or found.overflow_amalgamate_title)
    text = f"{title}\n{body}" if shares_room else body
    room = found.body_maxlen - found.body_reserved - (_TITLE_MARKUP_LENGTH if shares_room else 0)
    if 0 < found.body_max_line_count <= text.count("\n"):
        return False
    if found.body_maxlen <= 0:
        return True
    if len(text) > room:
        return False  # Escaping only adds, and is slow on long texts.
    escaped = convert_between(apprise.NotifyFormat.TEXT, markup, text)  # type: ignore[no-untyped-call]
    return bool(max(_size(found, escaped), _size(found, found.dialect_convert(escaped, markup))) <= room)


def _size(found: Any, text: str) -> int:
    """Services that count characters often count an emoji as two."""
    if found.maxlen_in_bytes:
        return len(text.encode(errors="replace"))
    return len(text.encode("utf-16-le", "replace")) // 2


def send(url: str, message: Message) -> None:
    if (found := service(url)) is None:
        raise SendError(_BAD_URL)
    warnings: list[str] = []
    reached: list[object] = []

    def mark_delivered(key: object, per_message: bool = False) -> None:
        reached.append(key)
        type(found).mark_delivered(found, key, per_message)

    if len(found) > 1:  # A service calls this for each of a URL's recipients that took the message.
        found.mark_delivered = mark_delivered  # type: ignore[method-assign]
    # Declared as text, it is escaped for services that take HTML or Markdown.
    if not apprise.Apprise(found, asset=_ASSET).notify(
        message.body,
        message.title.replace("=?", "= ?"),  # In a mail's subject, it would start an encoded word.
        notify_type=message.severity,
        body_format=apprise.NotifyFormat.TEXT,
        log_callback=lambda entry, _: warnings.append(entry.message),
        log_level=logging.WARNING,
    ):
        raise _failure(warnings[0] if warnings else "the service did not take it", bool(reached))


def _failure(cause: str, reached_some: bool) -> SendError:
    status = int(match[1]) if (match := _HTTP_STATUS.search(cause)) else None
    if _NO_CONNECTION.search(cause) or status in (408, 429) or (status or 0) > 500:
        return SendError(cause)
    if reached_some:
        return SendError(cause) if status == 500 else PermanentError(f"{cause} Its other recipients took it")
    if status is None or may_be_about_content(status):
        return ContentRefused(cause, is_certain=status not in (None, 500))
    return SendError(cause)
