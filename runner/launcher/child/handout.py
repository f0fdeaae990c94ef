"""A persistent worker's side of a handout: quick runs that it performs in a row, without waiting for the launcher.

Between two runs it appends the first one's end and output to the handout's log. That append is also how it takes the
next run. The launcher closes the handout by extending the log to LOG_BYTES, and the kernel puts the two in some order:
an append that lands within those bytes counts, and a later one does not. See launcher/handouts.py.
"""

from __future__ import annotations

import marshal
import os
from fcntl import ioctl
from time import gmtime, strftime, time_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .job_meter import Usage

LOG_BYTES = 1 << 16
_date = (0, "")  # The last second that was formatted, and its text.


def following_variables(
    run: int, job: int, pipeline: int, iterations: int, started_at: int, ended_at: int
) -> dict[str, str]:
    """The variables that change from one run of a batch to the next, given the times of the one ahead."""
    global _date
    second, ms = divmod(started_at, 1000)
    if second != _date[0]:
        _date = second, strftime("%Y-%m-%dT%H:%M:%S", gmtime(second))
    return {
        "TASK_RUN_ID": str(run),
        "TASK_JOB_ID": str(job),
        "TASK_PIPELINE_ID": str(pipeline),
        "TASK_ITERATIONS": str(iterations),
        "TASK_CONSECUTIVE_ERRORS": "0",
        "TASK_LAST_EXECUTION_DATE": f"{_date[1]}.{ms:03}+00:00",
        "TASK_LAST_EXECUTION_TIME": str(ended_at - started_at),
    }


class Handout:
    def __init__(self, started_at: int, terms: dict[str, Any]) -> None:
        """`started_at` is the start of the run that came with the handout, which is the current one."""
        self._started_at = started_at
        self._runs = terms["runs"][::-1]  # The id, job, pipeline, variables and payload of each. The next is the last.
        self._until: float = terms["until"]
        self._folder: str = terms["folder"]
        self._payload_path: str = terms["payload_path"]
        self._secrets: list[bytes] = terms["secrets"]
        self._count_request: int = terms["count_request"]  # The ioctl that counts the bytes in a pipe.
        self._count = memoryview(bytearray(4)).cast("i")
        self._size = 0
        self._fds: list[int] = []  # The log, and the pipes behind stdout and stderr.
        try:
            self._fds.append(os.open(terms["log"], os.O_WRONLY | os.O_APPEND))
            for pipe in terms["pipes"]:
                self._fds.append(os.open(pipe, os.O_RDWR | os.O_NONBLOCK))
        except OSError:
            self._runs = []

    def advance(
        self, variables: dict[str, str], result: str | None, usage: Usage, now: float
    ) -> tuple[dict[str, str], str | None] | None:
        """The run with these variables has succeeded. Returns the next one's changed variables, and its payload.

        None: the handout is over, and the run must be reported to the launcher as any other.
        """
        if not self._runs or now > self._until or os.access(variables["TASK_REPORT"], os.F_OK):
            return None
        started_at, ended_at = self._started_at, max(time_ns() // 1_000_000, self._started_at)
        log, stdout, stderr = self._fds
        out, err = self._take(stdout), self._take(stderr)
        if not self._append(log, ended_at, out, err, result, usage):
            _put_back(stdout, out)
            _put_back(stderr, err)
            return None
        self._started_at = ended_at
        run, job, pipeline, own, payload = self._runs.pop()
        iterations = int(variables.get("TASK_ITERATIONS", 0)) + 1
        changes = following_variables(run, job, pipeline, iterations, started_at, ended_at)
        changes["TASK_REPORT"] = f"{self._folder}/{run}.report"
        changes["TASK_PAYLOAD_FILE"] = "" if payload is None else self._payload_path
        return {**own, **changes} if own else changes, payload

    def _take(self, pipe: int) -> bytes:
        """All that is in the pipe, so that it can be put back in its order."""
        ioctl(pipe, self._count_request, self._count)
        try:
            return os.read(pipe, size) if (size := self._count[0]) else b""
        except BlockingIOError:  # The handout has just been closed, and the launcher reads the pipe again.
            return b""

    def _append(self, log: int, ended_at: int, out: bytes, err: bytes, result: str | None, usage: Usage) -> bool:
        for secret in self._secrets if out or err else ():
            if secret in out or secret in err:  # Whoever reads a dead launcher's log could not mask it.
                return False
        # A partial write lacks the True, and cannot be loaded.
        body = marshal.dumps((ended_at, out, err, result, usage[0], usage[1], True), 4)
        self._size += 4 + len(body)
        if self._size >= LOG_BYTES:
            return False
        try:
            os.write(log, len(body).to_bytes(4, "little") + body)
            return os.lseek(log, 0, os.SEEK_CUR) == self._size
        except OSError:
            return False

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())


def _put_back(pipe: int, data: bytes) -> None:
    os.set_blocking(pipe, True)
    while data:
        data = data[os.write(pipe, data) :]
