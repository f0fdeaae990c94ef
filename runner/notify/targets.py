"""Where alerts go, and on what terms: when a target is due, how often it is written to, and for how long."""

import hashlib
from enum import StrEnum
from typing import NamedTuple

from runner.model.settings import Settings
from runner.model.task import TaskSpec
from runner.model.text import printable
from runner.store.alerts import Target

HOUR_MS = 3_600_000
FIRST_RETRY_MS, MAX_RETRY_MS = 2000, 300_000
DELIVERY_TIMEOUT_S = 60  # Seconds.
LEASE_MS = 75_000  # It outlasts a sender, so a target whose hold ran out has none.


class Channel(StrEnum):
    NOTIFY = "notify"
    PING = "ping"
    MAIL = "mail"


class Terms(NamedTuple):
    noun: str
    quiet: int  # It waits until no alert has come for this long, or ten times that in all.
    burst: int  # So many messages go at once,
    interval: int  # and then one in each interval.
    batch: int  # The most alerts that one sender takes on.
    keep: int  # The most that wait, of each kind.
    patience: int  # After this long, a failure is final.


TERMS: dict[str, Terms] = {
    Channel.NOTIFY: Terms("alert", 3000, 10, 120_000, 10_000, 10_000, 7 * 24 * HOUR_MS),
    Channel.PING: Terms("ping", 0, 20, 12_000, 100, 10, 7 * 24 * HOUR_MS),  # Healthchecks takes five a minute.
    Channel.MAIL: Terms("mail", 0, 1, 0, 50, 10_000, 7 * 24 * HOUR_MS),
}


def target(channel: str, address: str, host: str = "") -> Target:
    address = printable(address)
    return Target(hashlib.sha256(f"{channel} {host} {address}".encode()).hexdigest()[:24], str(channel), address, host)


def notified(spec: TaskSpec | None, settings: Settings) -> list[Target]:
    return [target(Channel.NOTIFY, url) for url in dict.fromkeys((spec and spec.notify) or settings.notify)]


def mail_to(spec: TaskSpec) -> str:
    return dict(spec.source.variables).get("MAILTO", "").strip() if spec.source.variables else ""


def allowance(target: Target, now: int) -> int:
    """How many messages it may be sent at once."""
    terms = TERMS[target.channel]
    if not terms.interval:
        return terms.batch
    return (now - max(target.spent_until, now)) // terms.interval + terms.burst


def due_at(target: Target, now: int, hurry: bool = False) -> int:
    terms = TERMS[target.channel]
    times = [target.held_until]
    if not hurry:
        gathered = min((target.last_at or 0) + terms.quiet, (target.first_at or 0) + 10 * terms.quiet)
        times += [gathered, target.retry_at, target.spent_until - (terms.burst - 1) * terms.interval]
    # No wait is longer than this, unless the clock was set back.
    return max((time for time in times if time <= now + 2 * MAX_RETRY_MS), default=now)


def after_sending(target: Target, sent: int, failed: bool, now: int) -> Target:
    terms = TERMS[target.channel]
    spent_until = min(max(target.spent_until, now) + sent * terms.interval, now + terms.burst * terms.interval)
    if not failed:
        return target._replace(failures=0, retry_at=0, spent_until=spent_until)
    before = 0 if sent else target.failures
    delay = min(FIRST_RETRY_MS << min(before, 20), MAX_RETRY_MS)
    return target._replace(failures=before + 1, retry_at=now + delay, spent_until=spent_until)
