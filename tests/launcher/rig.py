"""A stand-in for the engine, and the means to write programs."""

import itertools
import os
import re
import select
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from runner.launcher import client
from runner.launcher.client import LauncherClient
from runner.launcher.forkserver.diagnostics import cold_reasons, warm_starts
from runner.launcher.protocol import Account, Ended, Hooks, Output, Program, Returned, Start, Started
from tests.harness import wait_for

ENV = {"PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": "/tmp"}
NOBODY = Account(65534, 65534, (65534,))


@dataclass
class Result:
    last: Ended | Returned
    events: list

    def text(self, stream):
        return b"".join(e.data for e in self.events if isinstance(e, Output) and e.stream == stream)

    @property
    def out(self):
        return self.text(1).decode()

    @property
    def err(self):
        return self.text(2).decode()

    @property
    def was_handed_out(self):
        return not any(isinstance(event, Started) for event in self.events)

    def __getattr__(self, name):
        return getattr(self.last, name)


class Rig:
    def __init__(self, root, link=None):
        self.root = Path(root)
        self.tasks = self.root / "tasks"
        self.tasks.mkdir(exist_ok=True)
        self.folder = str(self.root / "launchers")
        self.link = link or LauncherClient.start(self.folder)
        self.events = {}
        self.ids = itertools.count(1)
        self.acknowledging = True

    def write(self, name, text):
        path = self.tasks / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def program(self, name, text=None, env=(), **fields):
        path = self.tasks / name if text is None else self.write(name, text)
        found = path.stat()
        hooks = [self.tasks / hook for hook in ("_bootstrap.sh", "_preload.py", "_bootstrap.py")]
        return Program(
            task=name,
            interpreter=(sys.executable,) if name.endswith(".py") else ("bash",),
            script=str(path),
            args=(),
            cwd=str(self.root),
            env={**ENV, **dict(env)},
            python=sys.executable,
            signature=(found.st_ino, found.st_size, found.st_mtime_ns),
            hooks=Hooks(*(str(hook) if hook.exists() else "" for hook in hooks)),
        )._replace(**fields)

    def run_prepared(self, program, **fields):
        """In a process that was asked for ahead, as a scheduled run's is."""
        self.link.prepare([program], int(time.time() * 1000))
        return self.run(program, **fields)

    def summary(self, program):
        """What `show` says of its next start."""
        return warm_starts([program], self.folder)[program.task].summary

    def forkserver_of(self, result):
        """For a run that has printed its parent's pid first."""
        return psutil.Process(int(result.out.split()[0]))

    def command(self, text, **fields):
        program = Program(text, ("/bin/sh", "-c"), "", (text,), str(self.root), ENV, sys.executable)
        return program._replace(**fields)

    def start(self, program, worker=0, variables=(), flush=True, **fields):
        run = next(self.ids)
        variables = {"TASK_RUN_ID": str(run), "TASK_NAME": program.task, **dict(variables)}
        self.link.launch([Start(run, program, worker, variables, **fields)])
        if flush:
            self.link.flush()
        return run

    def pump(self, seconds=0.02):
        self.link.flush()
        fd = self.link.fileno()
        select.select([] if fd is None else [fd], [], [], seconds)
        events = self.link.receive()
        for event in events:
            self.events.setdefault(event.run, []).append(event)
        if self.acknowledging:
            self.link.acknowledge()
        return events

    def until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"the condition never held; {self.link.faults}"
            self.pump()
            assert not self.link.faults, self.link.faults
        return value

    def so_far(self, run):
        events = self.events.get(run, [None])
        last = next((event for event in reversed(events) if isinstance(event, Ended | Returned)), events[-1])
        return Result(last, events)

    def started(self, run):
        self.until(lambda: any(isinstance(event, Started) for event in self.so_far(run).events))

    def printed(self, run, text="\n"):
        self.until(lambda: text in self.so_far(run).out)
        return self.so_far(run).out

    def wait(self, run):
        self.until(lambda: isinstance(self.so_far(run).last, Ended | Returned))
        return self.so_far(run)

    def run(self, program, **fields):
        return self.wait(self.start(program, **fields))

    @property
    def launcher(self):
        home = f"{self.folder}/{self.link.id}"

        def find():
            """Some of its children name its folder too. For a moment after its start, it has no command line."""
            naming = {}
            for pid in psutil.pids():
                with suppress(psutil.Error):
                    if home in (process := psutil.Process(pid)).cmdline():
                        naming[pid] = process, process.ppid()
            return next((process for process, parent in naming.values() if parent not in naming), None)

        return wait_for(find)

    def adopt(self, runs=()):
        (self.link,) = wait_for(lambda: LauncherClient.adopt(self.folder))
        self.link.expect(runs)

    def close(self):
        for run in list(self.link._open):
            self.link.stop(run, "the test is over")
        self.link.close()


def patch_launchers(monkeypatch, module, **values):
    """Launchers that start from now on have these values in that module of `runner.launcher`."""
    patch = f"import runner.launcher.{module} as m;" + "".join(f"m.{name}={value!r};" for name, value in values.items())
    monkeypatch.setattr(client, "_MAIN", client._MAIN.replace("from runner", f"{patch}from runner"))


def repeat_until_handed_out(run_batch):
    """The results of the first batch that had a handout. A worker gets none while a loaded machine holds it up."""

    def attempt():
        results = run_batch()
        return any(result.was_handed_out for result in results) and results

    return wait_for(attempt, describe=lambda: "no run was handed out")


def without_addresses(text):
    return re.sub(rb"0x[0-9a-f]+", b"0x", text)


def compare(rig, program):
    """Assert that it does the same by hand, cold, watched, and with imports made ahead. Returns what it printed."""
    work = rig.root / "work"
    work.mkdir(exist_ok=True)
    program = program._replace(cwd=str(work))

    def effects():
        found = {path.name: path.read_bytes() for path in work.iterdir()}
        for path in work.iterdir():
            path.unlink()
        return found

    argv = [*program.interpreter, "-u", program.script, *program.args]
    plain = subprocess.run(argv, cwd=work, env=program.env, stdin=subprocess.DEVNULL, capture_output=True)
    expected = (plain.stdout, without_addresses(plain.stderr), plain.returncode, effects())
    for way in (program._replace(warm=False), program, program):
        result = rig.run_prepared(way)
        code = -result.signal if result.signal else result.exit_code
        seen = (result.text(1), without_addresses(result.text(2)), code, effects())
        assert seen == expected, f"warm={way.warm}\n{seen}\n{expected}"
    assert "starts cold" not in str(cold_reasons([program], rig.folder))
    return plain.stdout.decode()
