"""Opens the dashboard's socket and token, and serves it from a separate process, where no client delays the engine."""

import os
import pickle
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

from runner.model.errors import UserError
from runner.model.settings import Settings

# The lines that the server writes to its runner start with these.
READY, FAULT = "ready", "fault: "
TOKEN_FILE = "web-token"  # In the state folder.
_MIN_TOKEN_LENGTH = 20


class Dashboard:
    """The runner owns the listening socket, so while a crashed server is replaced, clients wait and are not refused."""

    def __init__(self, settings: Settings, on_fault: Callable[[str, BaseException | str | None], None]) -> None:
        self._settings, self._on_fault = settings, on_fault
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._server: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._supervise, daemon=True)

    def start(self) -> str:
        """Returns the login link."""
        self._token = _load_token(self._settings.state)
        self._listener = _listen(self._settings)
        self._thread.start()
        return f"{_public_url(self._settings, self._listener)}/login?token={quote(self._token, safe='')}"

    def stop(self) -> None:
        with self._lock:
            self._stopping.set()
            if self._server:
                self._server.kill()
        self._thread.join(5)
        self._listener.close()

    def _supervise(self) -> None:
        pause = 0.1
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                fault: OSError | str = self._serve()
            except OSError as error:
                fault = error
            pause = 0.2 if time.monotonic() - began > 30 else min(pause * 2, 10)
            if not self._stopping.is_set():
                self._on_fault("dashboard", fault)
            self._stopping.wait(pause)

    def _serve(self) -> str:
        """Run one server until it ends, and describe how it ended."""
        with self._lock:
            if self._stopping.is_set():
                return ""
            # Its own process group keeps Ctrl-C from it. Its own session would cancel its niceness (Linux autogroups).
            self._server = server = subprocess.Popen(
                [sys.executable, "-P", "-m", "runner.web"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[self._listener.fileno()],
                process_group=0,
                bufsize=0,
            )
        assert server.stdin and server.stdout
        last_line = ""
        with server, open(server.stdout.fileno(), errors="replace", closefd=False) as lines:
            with suppress(BrokenPipeError):
                server.stdin.write(pickle.dumps((self._settings, self._token, self._listener.fileno())))
            for line in map(str.strip, lines):
                if line == READY or line.startswith(FAULT):
                    self._on_fault("dashboard", None if line == READY else line.removeprefix(FAULT))
                else:
                    last_line = f": {line}"
        code = server.returncode
        return f"the dashboard ended with {f'signal {-code}' if code < 0 else f'exit code {code}{last_line}'}"


def host_and_port(settings: Settings) -> tuple[str, int]:
    host, _, port = settings.web.rpartition(":")
    return host.strip("[]") or "127.0.0.1", int(port)


def _listen(settings: Settings) -> socket.socket:
    host, port = host_and_port(settings)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise UserError(
            f"the dashboard cannot listen on {settings.web}: {cause}; give --web another [HOST:]PORT"
        ) from None


def _public_url(settings: Settings, listener: socket.socket) -> str:
    """Without a slash at its end."""
    if settings.web_url:
        return settings.web_url.rstrip("/")
    host = host_and_port(settings)[0]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{listener.getsockname()[1]}"


def _load_token(state: str) -> str:
    """Created on first use and then kept, so that bookmarks and Prometheus still work after a restart."""
    path = os.path.join(state, TOKEN_FILE)
    try:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            os.fchmod(file.fileno(), 0o600)
            if not (found := file.read().decode("utf-8-sig", "replace").strip()):
                file.write((found := secrets.token_urlsafe(32)).encode())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; make it usable, since it holds the dashboard's token") from None
    if len(found) < _MIN_TOKEN_LENGTH or not (found.isascii() and found.isprintable()):
        raise UserError(
            f"{path}: a token is one line of {_MIN_TOKEN_LENGTH} or more ASCII characters; delete it for a new one"
        )
    return found
