"""Where the dashboard listens, and the token that opens it."""

import os
import secrets
import socket

from runner.model.errors import UserError
from runner.model.settings import Settings

TOKEN_FILE = "web-token"
_SHORTEST_TOKEN = 20


def address(settings: Settings) -> tuple[str, int]:
    host, _, port = settings.web.rpartition(":")
    return host.strip("[]") or "127.0.0.1", int(port)


def listen(settings: Settings) -> socket.socket:
    host, port = address(settings)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise UserError(
            f"the dashboard cannot listen on {settings.web}: {cause}; give --web another [HOST:]PORT"
        ) from None


def public_url(settings: Settings, listener: socket.socket) -> str:
    """Without a slash at its end."""
    if settings.web_url:
        return settings.web_url.rstrip("/")
    host = address(settings)[0]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{listener.getsockname()[1]}"


def token(state: str) -> str:
    """It is made once, so that bookmarks and Prometheus outlast a restart."""
    path = os.path.join(state, TOKEN_FILE)
    try:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            os.fchmod(file.fileno(), 0o600)
            if not (found := file.read().decode("utf-8-sig", "replace").strip()):
                file.write((found := secrets.token_urlsafe(32)).encode())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; make it usable, since it holds the dashboard's token") from None
    if len(found) < _SHORTEST_TOKEN or not (found.isascii() and found.isprintable()):
        raise UserError(
            f"{path}: a token is one line of {_SHORTEST_TOKEN} or more ASCII characters; delete it for a new one"
        )
    return found
