"""The table of channels. It only names their modules, so that the runner does not import their libraries."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from runner.model.settings import Settings
from runner.model.task import TaskSpec


class Topic(Enum):
    """What a channel carries. `notify.rules` has the rule for each."""

    INCIDENTS = auto()  # A task has failed, is overdue or is broken, or that has ended.
    RUNS = auto()  # Each run's start and result.
    OUTPUT = auto()  # What a run wrote.


class Channel(NamedTuple):
    sender: str  # Its subclass of Sender, as MODULE:CLASS in this folder.
    topic: Topic
    addresses: Callable[[TaskSpec | None, Settings], Sequence[str]]  # For a task, or with None for the project.
    noun: str = "alert"  # What the log calls one of its messages.
    debounce_ms: int = 3000  # Sending waits until no alert has come for this long, or ten times as long in all.
    burst: int = 10  # How many messages an address may be sent at once.
    interval_ms: int = 120_000  # After a burst, it is sent one message in each interval.
    max_waiting: int = 10_000  # For each address and kind of alert. Beyond that, the oldest are dropped.
    has_secret_addresses: bool = True  # They are masked in messages and the log.
    is_local: Callable[[Settings], bool] = lambda settings: False  # Only the run's own host may send.
    # Whether `check` must call `Sender.check`.
    needs_check: Callable[[TaskSpec | None, Settings], object] = lambda spec, settings: False


def _notify_urls(spec: TaskSpec | None, settings: Settings) -> Sequence[str]:
    return (spec and spec.notify) or settings.notify


def mailto(spec: TaskSpec | None, settings: Settings) -> Sequence[str]:
    """A crontab's MAILTO counts as one address, even if it lists several."""
    to = dict(spec.source.variables).get("MAILTO", "").strip() if spec and spec.source.variables else ""
    return (to,) if to else ()


# The keys are stored in the database.
CHANNELS = {
    "notify": Channel("apprise:AppriseSender", Topic.INCIDENTS, _notify_urls, needs_check=_notify_urls),
    "ping": Channel(
        "healthchecks:PingSender",
        Topic.RUNS,
        lambda spec, settings: (spec.ping,) if spec and spec.ping else (),
        noun="ping",
        debounce_ms=0,
        burst=20,
        interval_ms=12_000,  # Healthchecks takes five a minute.
        max_waiting=10,
    ),
    "mail": Channel(
        "mail:MailSender",
        Topic.OUTPUT,
        mailto,
        noun="mail",
        debounce_ms=0,
        interval_ms=0,
        has_secret_addresses=False,
        is_local=lambda settings: not settings.smtp,  # To sendmail, `root` is someone else on each host.
        needs_check=lambda spec, settings: settings.smtp or mailto(spec, settings),
    ),
}
