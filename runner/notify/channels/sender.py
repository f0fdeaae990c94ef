"""What a channel's module implements."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, cast

from runner.catalog.environment.masking import shown_url
from runner.model.settings import Settings
from runner.model.task import TaskSpec
from runner.model.text import printable
from runner.notify.channels.alert_masking import without_parts_of
from runner.notify.channels.table import CHANNELS
from runner.store.alerts import Alert, Target
from runner.store.backends.database import Database


class Outgoing(NamedTuple):
    """A message that is ready to send. Its functions run in another thread, so they must not use the database."""

    alerts: Sequence[Alert]  # These are deleted once it is sent.
    send: Callable[[], None]
    fallbacks: Iterable[Callable[[], None]] = ()  # Ever shorter versions. The last has none of a run's own text.


class Mistake(NamedTuple):
    """A mistake in a setting or a task's file. It is reported at the first line that contains `text`."""

    message: str
    text: str
    setting: str = ""
    file: str = ""


class Sender(ABC):
    """Sends to one address of a channel."""

    warns_of_backlog = True  # Whether the log tells when `max_waiting` is reached.

    def __init__(self, target: Target, settings: Settings) -> None:
        self.target, self.settings = target, settings
        self.faults: dict[str, str | None] = {}  # What `prepare` has for the runner's log, by source. None clears one.

    @abstractmethod
    def prepare(self, db: Database, waiting: list[Alert], now: int) -> list[Outgoing]:
        """Turn the waiting alerts, which come oldest first, into messages. Alerts that are left out go on waiting."""

    @abstractmethod
    def send_test(self, alert: Alert) -> None:
        """Send a message for `scriptrunner test-alert`."""

    @staticmethod
    def check(settings: Settings, specs: Sequence[TaskSpec]) -> Iterable[Mistake]:
        """What `scriptrunner check` reports about this channel. It must send nothing."""
        return ()

    def shown_address(self) -> str:
        return shown_url(self.target.address)

    def secret_url(self) -> str:
        """The URL whose parts are masked in error messages."""
        return self.target.address

    def explain(self, error: Exception) -> str:
        cause = str(getattr(error, "reason", error)) or type(error).__name__
        if url := self.secret_url():
            cause = without_parts_of(url, cause)
        return f"cannot send to {self.shown_address()}: {printable(' '.join(cause.split())[:300])}"


def sender_class(channel: str) -> type[Sender]:
    """Import the channel's module, and with it its libraries."""
    return cast(type[Sender], pkgutil.resolve_name(f"{__package__}.{CHANNELS[channel].sender}"))
