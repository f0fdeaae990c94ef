"""What a runner does differently as a container's first process."""

import os
import signal
from contextlib import suppress

UNDER_INIT = "SCRIPTRUNNER_INIT_PID"

_FORWARDED = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def split_off_init() -> None:
    """Returns in a child. This process stays behind only to reap orphans and pass on signals.

    If the runner itself reaped every child, its own waitpid() calls would lose their exit codes.
    """
    watched = {*_FORWARDED, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    os.environ[UNDER_INIT] = str(os.getpid())
    if not (runner := os.fork()):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, watched)
        return
    while True:
        received = signal.sigwaitinfo(watched)
        # Signals from the terminal, which have a positive code, already go to the whole process group.
        if received.si_signo in _FORWARDED and received.si_code <= 0:
            os.kill(runner, received.si_signo)
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    break
                if pid == runner:
                    code = os.waitstatus_to_exitcode(status)
                    os._exit(code if code >= 0 else 128 - code)


def is_on_a_volume(path: str) -> bool:
    path = os.path.realpath(path)
    with open("/proc/self/mountinfo", errors="surrogateescape") as mounts:
        kinds = {line.split()[4].replace("\\040", " "): line.partition(" - ")[2].split()[0] for line in mounts}
    while path not in kinds and path != "/":
        path = os.path.dirname(path)
    return path != "/" and kinds[path] != "tmpfs"
