"""Drives the installed command, as a user would."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests import forked_command

COMMAND = str(Path(sys.executable).with_name("scriptrunner"))


def wait_for(condition, timeout=60, describe=lambda: ""):
    """The condition's first true value. One that is costly to test, as a command is, is tested less and less often."""
    began = tested_at = time.monotonic()
    while not (value := condition()):
        now = time.monotonic()
        assert now < began + timeout, f"still not true after {timeout}s\n{describe()}"
        time.sleep(max(0.02, min(10 * (now - tested_at), (now - began) / 3, 1)))
        tested_at = time.monotonic()
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def task_text(tags, body):
    """A header and a body. The tags are one string, such as `@every 1s @timeout 5s`."""
    header = "".join(f"# @{tag.strip()}\n" for tag in f" @task {tags}".split(" @")[1:])
    return f"{header}{textwrap.dedent(body)}\n"


class Runner:
    """A command that runs in the background."""

    def __init__(self, project, args, prefix=(), **options):
        self.log_file = project.root / f"runner-{len(project.runners)}.log"
        with self.log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*prefix, project.command, *args],
                **{"cwd": project.root, "env": project.env, "stdout": log, "stderr": log} | options,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def logged(self, text):
        wait_for(lambda: text in self.log or self.process.poll() is not None, describe=lambda: self.log)
        assert text in self.log, self.log

    def launchers(self):
        """The launcher processes that it started itself."""
        found = []
        for child in psutil.Process(self.pid).children():
            with suppress(psutil.Error):
                if "runner.launcher" in " ".join(child.cmdline()):
                    found.append(child)
        return found

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self):
        return self.process.wait(60)

    def stop(self):
        self.signal(signal.SIGTERM)
        assert self.wait() == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()


class Project:
    """Scripts find a scratch folder in $OUT, which is `out` here."""

    forks_commands = False  # Whether `cli` may use forked_command.py. It is True under pytest, and not in benchmarks.

    def __init__(self, root):
        self.root = Path(root)
        self.tasks, self.out, self.home = (self.root / name for name in ("tasks", "out", "home"))
        for folder in (self.tasks, self.out, self.home):
            folder.mkdir(parents=True, mode=0o755)
        self.env = {
            "PATH": f"{Path(COMMAND).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "OUT": str(self.out),
            "LANG": "C.UTF-8",
            "TZ": "UTC",
        }
        self.command = COMMAND
        self.runners = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for runner in self.runners:
            runner.kill()
        self.kill_all()
        for runner in self.runners:
            assert "internal error" not in runner.log, runner.log

    def kill_all(self):
        while found := self.processes():  # Again, for any that was started meanwhile.
            for process in found:
                with suppress(psutil.Error):
                    process.kill()

    def processes(self, named=""):
        """Whatever this project started that is still alive, known by the home that only it has."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                environment = process.environ()
                mine = environment.get("HOME") == str(self.home) or environment.get("TASK_STATE_DIR", "").startswith(
                    f"{self.root}/"
                )
                words = process.cmdline()
                if (mine or any(word.startswith(f"{self.root}/") for word in words)) and named in " ".join(words):
                    found.append(process)
        return found

    @property
    def state(self):
        (folder,) = (self.home / ".local/state/scriptrunner").iterdir()
        return folder

    def write(self, name, text):
        """Put a file into the task folder, whole."""
        path = self.tasks / name
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o755)
        draft = path.with_name(f".{path.name}.draft")
        draft.write_text(textwrap.dedent(text).lstrip("\n"))
        draft.chmod(0o755)
        os.replace(draft, path)
        return path

    def shell(self, name, tags, body=""):
        return self.write(name, "#!/bin/sh\n" + task_text(tags, body))

    def python(self, name, tags, body=""):
        return self.write(name, task_text(tags, body))

    def cli(self, *args, code=0, **options):
        """Run a command to its end. Its exit code must be `code`, unless that is None."""
        words = list(map(str, args))
        options = {"cwd": self.root, "env": self.env, "timeout": 120, "input": ""} | options
        if self.forks_commands and self.command == COMMAND and forked_command.can_run(options):
            done = forked_command.run(words, **options)
        else:
            done = subprocess.run([self.command, *words], **{"text": True} | options, capture_output=True)
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *args, **options):
        return json.loads(self.cli(*args, "--json", **options).stdout)

    def start(self, *args, **options):
        self.runners.append(Runner(self, list(map(str, args)), **options))
        return self.runners[-1]

    def watch(self, *args, **options):
        """Start `watch`, and wait until it is ready."""
        runner = self.start("watch", *args, **options)
        runner.logged("watching ")
        return runner

    def until(self, condition, timeout=60):
        return wait_for(condition, timeout, lambda: "\n".join(runner.log[-3000:] for runner in self.runners))

    def runs(self, task=None, status=None):
        """Oldest first."""
        args = ["runs", *([task] if task else []), *(["--status", status] if status else []), "--limit", 10**6]
        done = self.cli(*args, "--json", code=None)
        return json.loads(done.stdout)[::-1] if done.returncode == 0 else []

    def await_runs(self, task, status, count=1):
        return self.until(lambda: len(found := self.runs(task, status)) >= count and found)

    def lines(self, name):
        """The whole lines of a file in $OUT."""
        path = self.out / name
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def await_lines(self, name, count=1, timeout=60):
        return self.until(lambda: len(found := self.lines(name)) >= count and found, timeout)
