"""Runs a `scriptrunner` command in a fork of a process that has made its imports.

The tests run thousands of commands, and most of each one's time would go on starting Python and importing. A fork has
its own process, pipes, folder and variables, as the installed command would. test_imports.py starts each command from
the installed file too, which shows that it makes the imports that it needs.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

OPTIONS = {"cwd", "env", "input", "timeout"}
PACKAGES = ("catalog", "cli", "engine", "operations", "runtime", "schedule", "store")
LIBRARIES = ("cronsim.explain", "dotenv.parser", "dotenv.variables", "loguru", "psycopg", "tomllib", "yaml")
_in_use = threading.Lock()


def can_run(options):
    """False for options that need a real start, such as variables that Python reads as it starts."""
    env = options["env"]
    is_usual = env.get("LANG") == "C.UTF-8" and not any(name.startswith(("PYTHON", "LC_", "LD_")) for name in env)
    return is_usual and options.keys() <= OPTIONS and not _in_use.locked()


def run(args, cwd, env, input, timeout):
    """As `subprocess.run` with text and captured output. SIGALRM ends a command that takes too long."""
    with _in_use, ThreadPoolExecutor() as threads:
        server = _server()
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = (os.pipe() for _ in range(3))
        socket.send_fds(server, [b"."], [stdin, stdout, stderr])
        server.sendall(json.dumps([args, cwd, env, timeout], default=str).encode() + b"\n")
        for fd in (stdin, stdout, stderr):
            os.close(fd)
        threads.submit(_write, to_stdin, input)
        output = threads.map(_read, (from_stdout, from_stderr))
        return subprocess.CompletedProcess(args, int(server.recv(100)), *output)


def _write(fd, text):
    with suppress(BrokenPipeError), open(fd, "w", encoding="utf-8") as pipe:
        pipe.write(text)


def _read(fd):
    with open(fd, encoding="utf-8") as pipe:
        return pipe.read()


def _commands_python():
    """The installed command may name `python3` where the tests have `python`, and tasks would get that name too."""
    script = Path(sys.executable).with_name("scriptrunner").read_text()
    return str(Path(sys.executable).with_name(re.search(r"/bin/(python[\w.]*)", script)[1]))


@cache
def _server():
    ours, theirs = socket.socketpair()
    # Its streams are pipes, since Python notes at its start what kind of file each is.
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [_commands_python(), "-P", __file__, str(theirs.fileno())]
    with theirs:
        process = subprocess.Popen(command, cwd="/", env={"LANG": "C.UTF-8"}, pass_fds=[theirs.fileno()], **streams)
    atexit.register(lambda: (ours.close(), process.communicate()))
    assert process.stdout.readline() == b"ready\n", process.stderr.read().decode()
    return ours


def _import_ahead():
    for package in PACKAGES:
        path = importlib.import_module(f"runner.{package}").__path__
        for module in pkgutil.walk_packages(path, f"runner.{package}."):
            with suppress(ModuleNotFoundError):  # The built wheel is also tried without PostgreSQL's driver.
                importlib.import_module(module.name)
    for name in LIBRARIES:
        with suppress(ModuleNotFoundError):
            importlib.import_module(name)
    gc.freeze()


def _await_request(tests):
    """Returns only in a fork, which has the request's streams. The server ends when the tests close the socket."""
    while streams := socket.recv_fds(tests, 1, 3)[1]:
        with tests.makefile() as file:
            request = json.loads(file.readline())
        pid = os.fork()
        for number, fd in enumerate(streams):
            if not pid:
                os.dup2(fd, number)
            os.close(fd)
        if not pid:
            tests.close()
            return request
        tests.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    sys.exit()


def _skip_finalization(exit_codes):
    """The last exit handler. Freeing all those modules would take longer than most commands do."""
    for code in exit_codes:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def _main():
    atexit.register(_skip_finalization, exit_codes := [])
    _import_ahead()
    print("ready", flush=True)
    args, cwd, env, timeout = _await_request(socket.socket(fileno=int(sys.argv[1])))
    signal.alarm(timeout)
    os.chdir(cwd)
    os.environ.update(env)
    time.tzset()
    sys.argv = ["scriptrunner", *args]
    try:
        sys.modules["runner.cli"].main()
    except SystemExit as request:
        if not isinstance(request.code, str):
            exit_codes.append(request.code or 0)
        raise


if __name__ == "__main__":
    _main()
