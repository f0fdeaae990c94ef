"""What the ways of sending have in common."""

from collections.abc import Callable
from typing import NamedTuple

from runner.catalog.masking import shown_url
from runner.model.settings import Settings
from runner.model.text import printable
from runner.notify.masking import without_parts_of
from runner.notify.targets import Channel
from runner.store.alerts import Target


class Undelivered(Exception):
    """It is worth trying again. The message gives the cause."""


class Rejected(Undelivered):
    """Trying again would not help, or would reach someone twice."""


class Letter(NamedTuple):
    alerts: list[int]  # Those that it settles.
    send: Callable[[], None]


def shown(target: Target) -> str:
    return target.address if target.channel == Channel.MAIL else shown_url(target.address)


def explained(error: Exception, target: Target, settings: Settings) -> str:
    cause = str(getattr(error, "reason", error)) or type(error).__name__
    if url := settings.smtp if target.channel == Channel.MAIL else target.address:
        cause = without_parts_of(url, cause)
    return f"cannot send to {shown(target)}: {printable(' '.join(cause.split())[:300])}"
