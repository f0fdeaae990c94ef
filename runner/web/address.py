"""Where the dashboard listens, and its public URL."""

import socket

from runner.model.errors import UserError
from runner.model.settings import Settings


def host_and_port(settings: Settings) -> tuple[str, int]:
    host, _, port = settings.web.rpartition(":")
    return host.strip("[]") or "127.0.0.1", int(port)


def listen(settings: Settings) -> socket.socket:
    host, port = host_and_port(settings)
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
    host = host_and_port(settings)[0]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{listener.getsockname()[1]}"
