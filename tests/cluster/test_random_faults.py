"""Three hosts at work under random kills, freezes, cuts and database restarts, judged by their scripts' side effects.

FAULT_SEEDS=50 tries that many seeds, from FIRST_FAULT_SEED on. A seed fixes the faults and their lengths, but not which
host holds the lock when they come.
"""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import pairwise

import psutil
import pytest

from tests.cluster.scripts import NOTE_JOB, ORDERED, exclusive, lines_of

FIRST_SEED = int(os.environ.get("FIRST_FAULT_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("FAULT_SEEDS", 1)))
LONG_FAULT_S = 16  # Long enough for another host to be given the lock.
JOBS_PER_POST = {"note": 400, "slow": 6, "rated": 4}
KEYS, JOBS_PER_KEY = 4, 50  # In each post.
STARTS_PER_SECOND = 3
KEYED_POSTER = f"""
import runner, sys
first = int(sys.argv[1])
pairs = [[key, number] for number in range(first, first + {JOBS_PER_KEY}) for key in range({KEYS})]
runner.post_many("ordered", pairs, key=lambda pair: pair[0], priority=lambda pair: pair[1] % 3)
runner.post_many("held", [0, 1, 2] * 2, key=lambda key: key)
"""


class Host:
    """Each fault is a context manager, which undoes it on leaving."""

    def __init__(self, project, proxy):
        self.project, self.proxy, self.name = project, proxy, project.root.name
        self.hold = project.out / f"hold-{self.name}"
        self.runner = project.watch()

    @contextmanager
    def killed_runner(self):
        self.runner.kill()
        yield
        self.runner = self.project.start("watch")

    @contextmanager
    def killed_launcher(self):
        for launcher in self.runner.launchers():
            with suppress(psutil.Error):
                launcher.kill()
        yield

    @contextmanager
    def killed_host(self):
        self.project.kill_all()
        with self.killed_runner():
            yield

    @contextmanager
    def frozen_runner(self):
        self.runner.signal(signal.SIGSTOP)
        yield
        self.runner.signal(signal.SIGCONT)

    @contextmanager
    def cut_off(self):
        self.proxy.cut()
        yield
        self.proxy.restore()

    @contextmanager
    def suffering(self, fault):
        """During the fault, its runs under a lock, and those of held.sh, do not end by themselves."""
        print(f"{time.strftime('%X')} {self.name}: {fault.__name__}")
        assert self.runner.process.poll() is None, self.runner.log
        self.hold.touch()
        with fault(self):
            yield
        self.hold.unlink()


LONG_FAULTS = [Host.cut_off, Host.frozen_runner, Host.killed_runner, Host.killed_host]
FAULTS = [*LONG_FAULTS, Host.killed_launcher]


def write_tasks(project):
    project.python("note.py", "@queue @workers 6", NOTE_JOB)
    project.shell("slow.sh", "@queue @workers 3", 'sleep 0.4; echo "$(cat "$TASK_PAYLOAD_FILE") $WHERE" >> "$OUT/slow"')
    project.python("ordered.py", "@queue @workers 3 @retries 9 @retryDelay 20ms", ORDERED)
    project.shell("held.sh", "@queue @workers 3 @retries 9", exclusive('held-$(cat "$TASK_PAYLOAD_FILE")'))
    rated = 'echo "$(cat "$TASK_PAYLOAD_FILE")" >> "$OUT/rated"'
    project.shell("rated.sh", f"@queue @workers 3 @rate {STARTS_PER_SECOND}/s", rated)
    for name in ("left", "right"):
        project.shell(f"{name}.sh", "@sleepAfter 0 @sleepAfterError 0 @lock x", f"{exclusive('lock')}# {name}")
    project.shell("single.sh", "@every 1s", exclusive("single"))
    project.shell("clock.sh", "@every 1s @overlap allow @catchup all", 'echo "$TASK_SCHEDULED_FOR" >> "$OUT/times"')


def second(text):
    return int(datetime.fromisoformat(text).timestamp())


@pytest.mark.parametrize("seed", SEEDS)
def test_no_job_is_lost_no_time_starts_twice_and_locks_keys_and_rates_hold(cluster, network, own_server, seed):
    chance = random.Random(seed)
    user, *_ = projects = cluster(3, own_server)
    for project in projects:
        write_tasks(project)
    hosts = [Host(project, network(project, own_server)) for project in projects]
    direct = user.env | {"SCRIPTRUNNER_DATABASE": own_server.url}  # The test's own commands are never cut off.
    posted = Counter()

    def post():
        for task, count in JOBS_PER_POST.items():
            user.cli("post", task, "--stdin", input=lines_of(range(posted[task], posted[task] + count)), env=direct)
            posted[task] += count
        poster = [sys.executable, "-c", KEYED_POSTER, str(posted["ordered"])]
        subprocess.run(poster, cwd=user.root, env=direct, check=True)
        posted["ordered"] += JOBS_PER_KEY

    def restart_database():
        post()
        own_server.crash()
        time.sleep(chance.uniform(0, 1))
        own_server.start()

    # One host is silent for long, while it holds the lock. Meanwhile, the others have one short fault after another.
    user.await_lines("times")
    restart_database()
    for host in hosts:
        host.hold.touch()
    time.sleep(1)
    holder = user.await_lines("lock")[-1]
    victim, *others = sorted(hosts, key=lambda host: host.name != holder)
    with victim.suffering(LONG_FAULTS[seed % len(LONG_FAULTS)]):
        for host in others:
            host.hold.unlink()
        ends_at = time.monotonic() + LONG_FAULT_S
        for fault in chance.sample(FAULTS, len(FAULTS)):
            post()
            with chance.choice(others).suffering(fault):
                time.sleep(chance.uniform(0.2, 2))
        time.sleep(max(ends_at - time.monotonic(), 0))
    restart_database()

    # Everything recovers by itself.
    user.until(lambda: all(job["state"] == "failed" for job in user.json("jobs", "--limit", 10**6)), timeout=120)
    for name in ("lock", "single", "times"):
        user.await_lines(name, len(user.lines(name)) + 2, timeout=60)
    for host in hosts:
        host.runner.logged("watching ")
        host.runner.signal(signal.SIGTERM)
    for host in hosts:
        assert host.runner.wait() == 0, host.runner.log

    assert user.lines("shared") == []
    assert user.json("jobs") == user.runs(status="running") == []
    for task, file in (("note", "jobs"), ("slow", "slow"), ("rated", "rated")):
        assert {int(line.split()[0]) for line in user.lines(file)} == set(range(posted[task]))
    for key in range(KEYS):  # After a loss it may go back some jobs, but it never skips one.
        numbers = [int(line.split()[0]) for line in user.lines(f"key-{key}")]
        assert (numbers[0], min(numbers), numbers[-1]) == (0, 0, posted["ordered"] - 1)
        assert [(number, next) for number, next in pairwise(numbers) if next > number + 1] == []
    starts = sorted(datetime.fromisoformat(run["started_at"]).timestamp() for run in user.runs("rated", "succeeded"))
    assert min(later - earlier for earlier, later in zip(starts, starts[STARTS_PER_SECOND:], strict=False)) > 0.98
    started = Counter(map(second, user.lines("times")))
    assert [at for at, count in started.items() if count > 1] == []
    lost = {second(run["scheduled_for"]) for run in user.runs("clock", "lost")}
    assert set(range(min(started), sorted(started)[-3])) - set(started) - lost == set()
