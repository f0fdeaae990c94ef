"""A class task's TASK_PAYLOAD_FILE. Writing it costs more than a quick job does, so it is written when asked for."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VARIABLE = "TASK_PAYLOAD_FILE"
_NEW_PROCESS = frozenset(("subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.exec"))


class PayloadFile:
    """Writes the file when the variable is read, or when a child process, which inherits the variable, starts."""

    def __init__(self) -> None:
        self._pending: tuple[str, str] | None = None
        self._written = ""
        write = self._write
        base: Any = type(os.environ)

        def get(environ: object, name: str) -> Any:
            if name == VARIABLE:
                write()
            return base.__getitem__(environ, name)

        os.environ.__class__ = type(base.__name__, (base,), {"__getitem__": get})
        sys.addaudithook(lambda event, _: write() if event in _NEW_PROCESS else None)

    def offer(self, path: str, payload: str) -> None:
        self._pending = path, payload
        if "multiprocessing" in sys.modules:  # It starts interpreters without an audit event.
            self._write()

    def withdraw(self) -> None:
        path, self._pending, self._written = self._written, None, ""
        if path:
            try:  # noqa: SIM105
                os.unlink(path)
            except OSError:
                pass

    def _write(self) -> None:
        if not (owed := self._pending):
            return
        path, payload = owed
        if not os.path.exists(path):  # Under another @user the launcher has written it, as that user cannot.
            temporary = f"{path}.{os.urandom(4).hex()}"  # Another thread must not read half of it.
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(payload.encode(errors="backslashreplace"))
            os.rename(temporary, path)
            self._written = path
        self._pending = None
