"""Sends a message to an Apprise URL."""

import logging

import apprise

from runner.notify.letters import Undelivered
from runner.notify.messages import Message

REFUSAL = "Apprise does not accept this URL; compare it with Apprise's page for that service"

_ASSET = apprise.AppriseAsset(app_id="scriptrunner", app_desc="scriptrunner", async_mode=False)
logging.getLogger("apprise").propagate = False  # What it has to say is masked first.


def service(url: str) -> apprise.NotifyBase | None:
    try:
        return apprise.Apprise.instantiate(url, asset=_ASSET)
    except Exception:  # Each service parses its own URLs, and some do not expect every mistake.
        return None


def send(url: str, message: Message) -> None:
    if (found := service(url)) is None:
        raise Undelivered(REFUSAL)
    warnings: list[str] = []
    # Declared as text, it is escaped for services that take HTML or Markdown.
    if not apprise.Apprise(found, asset=_ASSET).notify(
        message.body,
        message.title.replace("=?", "= ?"),  # In a mail's subject, it would start an encoded word.
        notify_type=message.mood,
        body_format=apprise.NotifyFormat.TEXT,
        log_callback=lambda entry, _: warnings.append(entry.message),
        log_level=logging.WARNING,
    ):
        raise Undelivered(warnings[0] if warnings else "the service did not take it")
