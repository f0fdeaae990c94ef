"""A target is one address of one channel. This finds a task's targets, and decides when each is due."""

from collections.abc import Sequence

from runner.model.hashes import sha256
from runner.model.settings import Settings
from runner.model.task import TaskSpec
from runner.model.text import printable
from runner.notify.channels.table import CHANNELS, Topic
from runner.store import alerts
from runner.store.alerts import Alert, Target
from runner.store.backends.database import Database

FIRST_RETRY_MS, MAX_RETRY_MS = 2000, 300_000
GIVE_UP_AFTER_MS = 7 * 86_400_000
DELIVERY_TIMEOUT_S = 60
LEASE_MS = 75_000  # Longer than a delivery process can live, so nothing is sending to a target whose lease has expired.


def target(channel: str, address: str, host: str = "") -> Target:
    address = printable(address)
    return Target(sha256(f"{channel} {host} {address}".encode()).hexdigest()[:24], channel, address, host)


def find(topic: Topic, spec: TaskSpec | None, settings: Settings, host: str = "") -> list[Target]:
    """Where this topic goes for a task, or with None for the project. `host` is the id of the run's host."""
    return [
        target(name, address, host if channel.is_local(settings) else "")
        for name, channel in CHANNELS.items()
        if channel.topic is topic
        for address in dict.fromkeys(channel.addresses(spec, settings))
    ]


def exist(topic: Topic, spec: TaskSpec | None, settings: Settings) -> bool:
    return any(channel.addresses(spec, settings) for channel in CHANNELS.values() if channel.topic is topic)


def enqueue(db: Database, target: Target, new: Sequence[Alert], now: int) -> None:
    alerts.add(db, target, new, now, CHANNELS[target.channel].max_waiting)


def due_at(target: Target, now: int, hurry: bool = False) -> int:
    """With `hurry`, only another process's lease is waited for."""
    channel = CHANNELS[target.channel]
    times = [target.held_until]
    if not hurry:
        debounced = min((target.last_at or 0) + channel.debounce_ms, (target.first_at or 0) + 10 * channel.debounce_ms)
        times += [debounced, target.retry_at, target.spent_until - (channel.burst - 1) * channel.interval_ms]
    # A time further ahead than this means that the clock was set back, so it is ignored.
    return max((time for time in times if time <= now + 2 * MAX_RETRY_MS), default=now)


def after_sending(target: Target, sent: int, failed: bool, now: int) -> Target:
    """The target with its rate limit and its retry delay brought up to date."""
    burst, interval = CHANNELS[target.channel].burst, CHANNELS[target.channel].interval_ms
    spent_until = min(max(target.spent_until, now) + sent * interval, now + burst * interval)
    if not failed:
        return target._replace(failures=0, retry_at=0, spent_until=spent_until)
    before = 0 if sent else target.failures
    delay = min(FIRST_RETRY_MS << min(before, 20), MAX_RETRY_MS)
    return target._replace(failures=before + 1, retry_at=now + delay, spent_until=spent_until)
