"""What the ways of sending have in common."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from runner.catalog.environment.masking import shown_url
from runner.model.settings import Settings
from runner.model.text import printable
from runner.notify.alert_masking import without_parts_of
from runner.notify.targets import Channel
from runner.store.alerts import Alert, Target

TRIES_BEFORE_FALLBACK = 2  # Where the answer does not show that the message is at fault.


class SendError(Exception):
    """It is worth trying again. The message gives the cause."""


class PermanentError(SendError):
    """Trying again would not help, or would reach someone twice."""


class ContentRefused(SendError):
    """The server may take other messages, but not this one: it is too large, or a filter dislikes it."""

    def __init__(self, cause: str, is_certain: bool) -> None:
        super().__init__(cause)
        self.is_certain = is_certain


class Outgoing(NamedTuple):
    alerts: Sequence[Alert]  # Those that it settles.
    send: Callable[[], None]
    fallbacks: Iterable[Callable[[], None]] = ()  # Each says less. The last has none of a run's own text.


def deliver(letter: Outgoing) -> None:
    """A fallback takes the place of a message that the server will never take, which would hold up later ones."""
    try:
        letter.send()
    except ContentRefused as error:
        if error.is_certain or max(alert.refusals for alert in letter.alerts) >= TRIES_BEFORE_FALLBACK:
            for send in letter.fallbacks:
                with suppress(ContentRefused):
                    send()
                    raise PermanentError(
                        f"it took a shortened message, after refusing the whole one: {error}"
                    ) from None
        raise


def may_be_about_content(status: int) -> bool:
    """The other HTTP errors are about the URL, the rate of requests or the server's health."""
    return 400 <= status <= 500 and status not in (401, 404, 405, 408, 410, 429)


def shown(target: Target) -> str:
    return target.address if target.channel == Channel.MAIL else shown_url(target.address)


def explained(error: Exception, target: Target, settings: Settings) -> str:
    cause = str(getattr(error, "reason", error)) or type(error).__name__
    if url := settings.smtp if target.channel == Channel.MAIL else target.address:
        cause = without_parts_of(url, cause)
    return f"cannot send to {shown(target)}: {printable(' '.join(cause.split())[:300])}"
