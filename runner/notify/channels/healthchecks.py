"""Reports runs to a URL, in the manner of Healthchecks."""

import base64
import hashlib
import urllib.error
import urllib.request
from functools import cache, partial
from urllib.parse import quote, unquote, urlsplit

from runner.notify.channels.sender import ContentRefused, Outgoing, PermanentError, SendError, may_be_about_content
from runner.notify.targets import HOUR_MS, TERMS, allowance
from runner.store.alerts import Alert, Target

_TIMEOUT_S = 10
_STALE_MS = HOUR_MS
_NOT_ESCAPED = "%/:=&?~+!$,;'@()*[]"


def letters(target: Target, waiting: list[Alert], now: int) -> list[Outgoing]:
    """Where they are too many or too old to be sent one by one, the latest result stands for all before it.

    A success closes the server's open start only if it has that start's `rid`, or none. So a result that stands for
    others has none.
    """
    _opener()
    if len(waiting) > allowance(target, now) or waiting[0].created_at < now - _STALE_MS:
        latest = max(waiting, key=lambda ping: (_is_result(ping), ping.facts["signal"] == "start", ping.id))
        return [_letter(target, latest, [ping for ping in waiting if ping.id <= latest.id], stands_for_others=True)]
    results = [ping for ping in waiting if _is_result(ping)]
    # At the limit, results before the oldest may have been dropped.
    oldest = results[0] if len(results) >= TERMS[target.channel].keep else None
    return [_letter(target, ping, [ping], stands_for_others=ping is oldest) for ping in waiting]


def _is_result(ping: Alert) -> bool:
    return ping.facts["signal"] in ("", "fail")


def _letter(target: Target, ping: Alert, settles: list[Alert], stands_for_others: bool) -> Outgoing:
    run = None if stands_for_others and _is_result(ping) else ping.facts["run"]
    request = partial(send, target.address, ping.facts["signal"], run=run)
    return Outgoing(settles, partial(request, ping.facts["text"]), [partial(request, "")])


@cache
def _opener() -> urllib.request.OpenerDirector:
    return urllib.request.build_opener()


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
    # healthchecks.io gives these with a 200.
    if answer == b"OK (not found)":
        raise PermanentError("the server knows no such check; correct @ping")
    if answer == b"OK (rate limited)":
        raise SendError("the server is getting too many pings")


def _run_id(run: int) -> str:
    """A UUID, by which the server pairs a result with its start where runs overlap."""
    digits = hashlib.sha256(b"%d" % run).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"
