"""Keeps the dashboard running in a process of its own, so that no client can delay the engine."""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

from runner.model.settings import Settings
from runner.web import address
from runner.web.token_file import load_token

# The lines that the server writes to its runner start with these.
READY, FAULT = "ready", "fault: "


class Dashboard:
    """The runner owns the listening socket, so while a crashed server is replaced, clients wait and are not refused."""

    def __init__(self, settings: Settings, on_fault: Callable[[str, BaseException | str | None], None]) -> None:
        self._settings, self._on_fault = settings, on_fault
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._server: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._supervise, daemon=True)

    def start(self) -> str:
        """Returns the login link."""
        self._token = load_token(self._settings.state)
        self._listener = address.listen(self._settings)
        self._thread.start()
        return f"{address.public_url(self._settings, self._listener)}/login?token={quote(self._token, safe='')}"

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
