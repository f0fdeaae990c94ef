"""Sends alerts to an Apprise URL, as one message of a size that its service takes."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import apprise
from apprise.conversion import convert_between

from runner.model.settings import Settings
from runner.notify import templates
from runner.notify.channels.sender import ContentRefused, Outgoing, PermanentError, SendError, may_be_about_content
from runner.notify.templates import Message
from runner.store.alerts import Alert

REFUSAL = "Apprise does not accept this URL; compare it with Apprise's page for that service"

_ASSET = apprise.AppriseAsset(app_id="scriptrunner", app_desc="scriptrunner", async_mode=False)
logging.getLogger("apprise").propagate = False  # What it has to say is masked first.

_CHOOSES_OVERFLOW = re.compile(r"[?&]overflow=", re.IGNORECASE)
_TITLE_MARKUP_LENGTH = 15  # At most this much is added where Apprise puts the title into the body.
# Apprise tells why a request failed only in the words of a warning.
_HTTP_STATUS = re.compile(r"\berror=(\d{3})\b")
_NO_CONNECTION = re.compile(r"connection error", re.IGNORECASE)


def service(url: str) -> apprise.NotifyBase | None:
    try:
        found = apprise.Apprise.instantiate(url, asset=_ASSET)
    except Exception:  # Each service parses its own URLs, and some do not expect every mistake.
        return None
    if found is not None and not _CHOOSES_OVERFLOW.search(url):
        found.overflow_mode = apprise.OverflowMode.TRUNCATE  # For when even the shortest wording is too long.
    return found


def compose(url: str, alerts: Sequence[Alert], settings: Settings) -> Message:
    return templates.compose(alerts, settings, _size_check(url))


def letter(url: str, alerts: Sequence[Alert], message: Message, settings: Settings) -> Outgoing:
    def fallbacks() -> Iterator[partial[None]]:
        for fallback in templates.fallbacks(message, alerts, settings, _size_check(url)):
            yield partial(send, url, fallback)

    return Outgoing(alerts, partial(send, url, message), fallbacks())


def _size_check(url: str) -> templates.Fits:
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
    return (
        len(text.encode(errors="replace")) if found.maxlen_in_bytes else len(text.encode("utf-16-le", "replace")) // 2
    )


def send(url: str, message: Message) -> None:
    if (found := service(url)) is None:
        raise SendError(REFUSAL)
    warnings: list[str] = []
    reached: list[object] = []
    if len(found) > 1:  # A service calls this for each of a URL's recipients that took the message.
        found.mark_delivered = lambda key, per_message=False: _note(found, reached, key, per_message)  # type: ignore[method-assign]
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


def _note(found: apprise.NotifyBase, reached: list[object], key: object, per_message: bool) -> None:
    reached.append(key)
    type(found).mark_delivered(found, key, per_message)


def _failure(cause: str, reached_some: bool) -> SendError:
    status = int(match[1]) if (match := _HTTP_STATUS.search(cause)) else None
    if _NO_CONNECTION.search(cause) or status in (408, 429) or (status or 0) > 500:
        return SendError(cause)
    if reached_some:
        return SendError(cause) if status == 500 else PermanentError(f"{cause} Its other recipients took it")
    if status is None or may_be_about_content(status):
        return ContentRefused(cause, is_certain=status not in (None, 500))
    return SendError(cause)
