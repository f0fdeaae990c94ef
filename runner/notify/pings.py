"""Reports runs to a URL, in the manner of Healthchecks."""

import base64
import hashlib
import urllib.error
import urllib.request
from functools import cache, partial
from urllib.parse import quote, unquote, urlsplit

from runner.notify.letters import Letter, Rejected, Undelivered
from runner.store.alerts import Alert, Target

_TIMEOUT = 10
_NOT_ESCAPED = "%/:=&?~+!$,;'@()*[]"


def letters(target: Target, waiting: list[Alert], allowance: int) -> list[Letter]:
    """Where there are more than the target may be sent, the latest result stands for all before it."""
    _opener()
    if len(waiting) <= allowance:
        return [Letter([ping.id], partial(send, target.address, **ping.facts)) for ping in waiting]
    latest = max(waiting, key=lambda ping: (ping.facts["signal"] in ("", "fail"), ping.id))
    return [
        Letter([ping.id for ping in waiting if ping.id <= latest.id], partial(send, target.address, **latest.facts))
    ]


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
        with _opener().open(request, timeout=_TIMEOUT) as response:
            answer = response.read(100)
    except urllib.error.HTTPError as error:
        error.close()
        if error.code >= 500 or error.code in (408, 429):
            raise Undelivered(f"the server answered {error.code}") from None
        raise Rejected(f"the server answered {error.code}; correct @ping") from None
    # healthchecks.io gives these with a 200.
    if answer == b"OK (not found)":
        raise Rejected("the server knows no such check; correct @ping")
    if answer == b"OK (rate limited)":
        raise Undelivered("the server is getting too many pings")


def _run_id(run: int) -> str:
    """A UUID, by which the server pairs a result with its start where runs overlap."""
    digits = hashlib.sha256(b"%d" % run).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"
