"""The dashboard's process. It reads its settings from stdin, where `ps` cannot see them, and ends when that closes."""

import gc
import os
import pickle
import signal
import socket
import sys
import threading

from runner.web.server_process import READY

_NICENESS = 5  # Not higher, since the engine waits while this process writes to the database.


def _end_with_runner() -> None:
    os.read(0, 1)
    os._exit(0)


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    os.nice(_NICENESS)
    settings, token, fd = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_runner, daemon=True).start()

    import uvicorn

    from runner.web.app import application

    config = uvicorn.Config(
        application(settings, token),
        lifespan="off",
        ws="none",
        log_level="critical",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    gc.freeze()
    gc.set_threshold(100_000)  # Or a page of 10,000 tasks would set off the collector hundreds of times.
    sys.setswitchinterval(0.0005)  # So that a flood of requests cannot prolong a database write.
    listener = socket.socket(fileno=fd)
    print(READY, flush=True)
    uvicorn.Server(config).run([listener])


main()
