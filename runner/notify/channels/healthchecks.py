"""Reports runs to a URL, in the manner of Healthchecks."""

import base64
import hashlib
import urllib.error
import urllib.request
from functools import cache, partial
from urllib.parse import quote, unquote, urlsplit

from runner.notify.channels.errors import ContentRefused, PermanentError, SendError, may_be_about_content
from runner.notify.channels.sender import Outgoing, Sender
from runner.notify.channels.table import CHANNELS
from runner.store.alerts import Alert
from runner.store.backends.database import Database

_TIMEOUT_S = 10
_STALE_MS = 3_600_000
_NOT_ESCAPED = "%/:=&?~+!$,;'@()*[]"

_opener = cache(urllib.request.build_opener)


class PingSender(Sender):
    warns_of_backlog = False  # Dropping old pings loses nothing, since the latest result replaces them.

    def prepare(self, db: Database, waiting: list[Alert], now: int) -> list[Outgoing]:
        """If the pings are too many or too old to be sent one by one, the latest result replaces all before it."""
        _opener()  # It is slow to build, so do that once, before the threads need it.
        channel = CHANNELS[self.target.channel]
        allowed = channel.burst + min(now - self.target.spent_until, 0) // channel.interval_ms
        if len(waiting) > allowed or waiting[0].created_at < now - _STALE_MS:
            latest = max(waiting, key=lambda ping: (_is_result(ping), ping.facts["signal"] == "start", ping.id))
            return [self._outgoing(latest, [ping for ping in waiting if ping.id <= latest.id], replaces_others=True)]
        results = [ping for ping in waiting if _is_result(ping)]
        # At the limit, results before the oldest may have been dropped.
        oldest = results[0] if len(results) >= channel.max_waiting else None
        return [self._outgoing(ping, [ping], replaces_others=ping is oldest) for ping in waiting]

    def _outgoing(self, ping: Alert, covered: list[Alert], replaces_others: bool) -> Outgoing:
        # A result closes the server's open start only if it has that start's `rid`, or none.
        run = None if replaces_others and _is_result(ping) else ping.facts["run"]
        request = partial(send, self.target.address, ping.facts["signal"], run=run)
        return Outgoing(covered, partial(request, ping.facts["text"]), [partial(request, "")])

    def send_test(self, alert: Alert) -> None:
        send(self.target.address, "log", "This is a test.")


def _is_result(ping: Alert) -> bool:
    return ping.facts["signal"] in ("", "fail")


def send(url: str, signal: str, text: str, run: int | None = None) -> None:
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    path = f"{parts.path.rstrip('/')}/{signal}" if signal else parts.path
    query = "&".join(filter(None, (parts.query, f"rid={_run_id(run)}" if run else "")))
    request = urllib.request.Request(
        f"{parts.scheme}://{host}{quote(path + ('?' + query if query else ''), _NOT_ESCAPED)}",
        text.encode(errors="replace"),
        {"User-Agent": "scriptrunner", "Content-Type": "text/plain; charset=utf-8"},
    )
    if credentials:
        pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")
    try:
        with _opener().open(request, timeout=_TIMEOUT_S) as response:
            answer = response.read(100)
    except urllib.error.HTTPError as error:
        error.close()
        if text and may_be_about_content(error.code):
            raise ContentRefused(f"the server answered {error.code}", is_certain=error.code < 500) from None
        if error.code >= 500 or error.code in (408, 429):
            raise SendError(f"the server answered {error.code}") from None
        raise PermanentError(f"the server answered {error.code}; correct @ping") from None
    # healthchecks.io reports these two errors with status 200.
    if answer == b"OK (not found)":
        raise PermanentError("the server knows no such check; correct @ping")
    if answer == b"OK (rate limited)":
        raise SendError("the server is getting too many pings")


def _run_id(run: int) -> str:
    """A UUID, by which the server pairs a result with its start where runs overlap."""
    digits = hashlib.sha256(b"%d" % run).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"
