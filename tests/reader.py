"""Runs the commands that only read, each in a fork of a process that has made its imports.

Tests poll `runs` and the like thousands of times, and starting Python for each would take much of the suite's time.
"""

import atexit
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from functools import cache

COMMANDS = {"runs", "list", "why", "audit"}
MODULES = ("psycopg", "runner.cli", "runner.operations.documents", "runner.operations.why", "runner.operations.lookup")
_lock = threading.Lock()


def can_run(args, env):
    """False if Python would have started otherwise with those variables."""
    is_usual = env.get("LANG") == "C.UTF-8" and not any(name.startswith(("PYTHON", "LC_", "LD_")) for name in env)
    return is_usual and args[0] in COMMANDS and "--watch" not in args


def run(args, cwd, env):
    with _lock:
        server = _server()
        print(
            json.dumps([args, str(cwd), {name: str(value) for name, value in env.items()}]),
            file=server.stdin,
            flush=True,
        )
        return subprocess.CompletedProcess(args, *json.loads(server.stdout.readline()))


@cache
def _server():
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": {"LANG": "C.UTF-8"}}
    server = subprocess.Popen([sys.executable, "-P", __file__], cwd="/", **options)
    atexit.register(server.communicate)
    return server


def _serve():
    for name in filter(importlib.util.find_spec, MODULES):
        importlib.import_module(name)
    for line in sys.stdin:
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            if not (pid := os.fork()):
                for fd, target in enumerate((os.open(os.devnull, os.O_RDONLY), out.fileno(), err.fileno())):
                    os.dup2(target, fd)
                _command(*json.loads(line))
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            out.seek(0), err.seek(0)
            print(json.dumps([code, out.read(), err.read()]), flush=True)


def _command(args, cwd, env):
    code = 0
    try:
        signal.alarm(120)
        os.chdir(cwd)
        os.environ.update(env)
        time.tzset()
        sys.argv = ["scriptrunner", *args]
        sys.modules["runner.cli"].main()
    except SystemExit as request:
        code = request.code or 0
    except BaseException:
        code = 1
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


if __name__ == "__main__":
    _serve()
