"""What all cases share: scratch projects, taking turns, and the timestamps that scripts leave.

While a case is timed, this process only reads the new end of a file, five times a second.
"""

import math
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.harness import Project, Runner

OURS = "scriptrunner"
PROGRAMS = Path(__file__).with_name("programs")
CORES = len(psutil.Process().cpu_affinity())
EXTRA_VARIABLES = {}  # For every scratch project. tricks.py uses them to run another copy of the package.


class Plan(NamedTuple):
    rounds: int
    quick: bool
    peers: bool = True

    def size(self, full, tiny):
        return tiny if self.quick else full

    def alternate(self, entrants):
        """Call each entrant once a round, and return their results by name. Every other round goes backwards."""
        if OURS in entrants and not self.peers:
            entrants = {OURS: entrants[OURS]}
        results = defaultdict(list)
        for number in range(self.rounds):
            for name in list(entrants)[:: -1 if number % 2 else 1]:
                results[name].append(entrants[name]())
        return dict(results)


def part(results, index):
    """One figure, from entrants that return several."""
    return {name: [figures[index] for figures in rounds] for name, rounds in results.items()}


@contextmanager
def scratch():
    """A fresh project. Its environment is minimal, and the same for every entrant."""
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as root, Project(root) as project:
        project.env |= EXTRA_VARIABLES
        yield project


def program(name, *args):
    return [sys.executable, str(PROGRAMS / name), *map(str, args)]


def installed(name):
    return str(Path(sys.executable).with_name(name))


def output_of(project, command):
    done = subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command}: exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


class Peer(Runner):
    """Another program in the background, which ends with the project."""

    def __init__(self, project, command, **variables):
        self.log_file = project.root / f"peer-{len(project.runners)}.log"
        with self.log_file.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                cwd=project.root,
                env=project.env | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self.process.pid
        project.runners.append(self)

    def stop(self, number=signal.SIGTERM):
        self.signal(number)
        assert self.wait() == 0, self.log[-3000:]


def await_text(project, path, text, count=1, pause=0.2, patience=60, give_up_after=math.inf):
    """Wait until the file holds the text so many times, and say whether it did within `give_up_after` seconds.

    Fails when the file stops growing, or a program has ended.
    """
    end = time.monotonic() + give_up_after
    path.touch()
    tail, deadline = b"", time.monotonic() + patience
    with path.open("rb") as file:
        while True:
            if fresh := file.read():
                *lines, tail = (tail + fresh).splitlines(keepends=True) + [b""] * fresh.endswith(b"\n")
                count -= b"".join(lines).count(text.encode())
                deadline = time.monotonic() + patience
            if count <= 0 or time.monotonic() > end:
                return count <= 0
            alive = not any(runner.process.poll() for runner in project.runners)
            assert alive and time.monotonic() < deadline, f"{path.name} lacks {count} of {text!r}\n" + "\n".join(
                runner.log[-2000:] for runner in project.runners
            )
            time.sleep(pause)


def await_stamps(project, count, **options):
    return await_text(project, project.out / "stamps", "\n", count, **options)


def stamps(project, expected=None):
    """When each script or job began, by its key. None may have run twice, and all that are expected must have run."""
    lines = project.lines("stamps")
    found = {key: float(moment) for key, moment in map(str.split, lines)}
    assert len(found) == len(lines), f"{len(lines) - len(found)} ran more than once"
    if expected is not None:
        odd = set(found) ^ set(map(str, expected))
        assert not odd, f"{len(odd)} are missing or unexpected: {sorted(odd)[:10]}"
    return found


def rate(moments):
    """Starts a second, from the first to the last, so that nobody's start-up counts."""
    return (len(moments) - 1) / (max(moments) - min(moments))


def stamping(key):
    """The lines of Python that are a script's whole work: note the time, and write a line of output."""
    return [
        "began = time.time()",
        'with open(os.environ["OUT"] + "/stamps", "a") as file:',
        f"    print({key}, began, file=file)",
        'print("done")',
    ]


def python_script(imports, key):
    return "\n".join([f"import {', '.join(['os', 'time', *imports])}", *stamping(key), ""])


def shell_script(key):
    return f'echo "{key} $EPOCHREALTIME" >> "$OUT/stamps"\necho done\n'


def check_history(project, count):
    """Our history must have just so many runs, all successes, and the output of the first and the last."""
    runs = project.json("runs", "--limit", 10**7)
    others = [run for run in runs if run["status"] != "succeeded"]
    assert not others, f"{len(others)} runs did not succeed, such as {others[0]}"
    assert len(runs) == count, f"the history has {len(runs)} runs, not {count}"
    for run in (runs[0], runs[-1]):
        assert project.cli("logs", run["id"]).stdout == "done\n", f"run {run['id']} lost its output"
    return runs


def processes(runner):
    root = psutil.Process(runner.pid)
    return [root, *root.children(recursive=True)]


def cpu_seconds(runner):
    """Of the program and its descendants, those that have ended included."""
    return sum(sum(process.cpu_times()[:4]) for process in processes(runner))
