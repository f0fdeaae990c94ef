"""A healthy task leaves no start open at Healthchecks, which would show it as down."""

import random

import pytest

from runner.launcher.protocol import Ended, Started
from runner.notify.channels import healthchecks
from runner.notify.channels.errors import SendError

HOUR_MS = 3_600_000


class Check:
    """The server's rule, at its strictest: a result closes the latest start if it has the same rid, or none."""

    def __init__(self):
        self.open_start, self.signals = None, []
        self.takes, self.answers = True, True

    def receive(self, url, signal, text, run=None):
        if self.takes:
            self.signals.append(signal or "success")
            if signal == "start":
                self.open_start = run
            elif signal != "log" and run in (None, self.open_start):
                self.open_start = None
        if not (self.takes and self.answers):
            raise SendError("no answer")


class Runs:
    """Runs of one task with one retry, which start and end in separate transactions."""

    def __init__(self, host, name):
        host.task(name, ping=f"http://127.0.0.1:1/{name}", retries=1)
        self.host, self.name = host, name

    def start(self, attempt=1):
        run = self.host.claim(self.name, attempt, own_worker=True)
        self.host.record([Started(run, self.host.machine_time())])
        return run

    def end(self, run, status):
        at = self.host.machine_time()
        self.host.record([Ended(run, status, at, at)])


@pytest.fixture
def check(monkeypatch):
    made = Check()
    monkeypatch.setattr(healthchecks, "send", made.receive)
    return made


@pytest.mark.parametrize("seed", range(4))
def test_no_start_stays_open_unless_the_task_is_failing(host, check, seed):
    rng = random.Random(seed)
    for round in range(30):
        runs, running, retries, failing = Runs(host, f"t{round}"), {}, 0, False
        check.open_start, overlap, eagerness = None, rng.choice([1, 1, 3, 15]), rng.choice([0.03, 0.3, 1])
        statuses = ["succeeded"] * rng.choice([2, 30]) + ["failed", "lost"]
        starts = rng.randrange(1, 30)
        while starts or running or retries:
            if len(running) < overlap and (retries or starts) and (not running or rng.random() < 0.9):
                attempt = 2 if retries else 1
                retries, starts = (retries - 1, starts) if retries else (0, starts - 1)
                running[runs.start(attempt)] = attempt
            else:
                run, status = rng.choice([max(running), rng.choice(list(running))]), rng.choice(statuses)
                runs.end(run, status)
                retries += running.pop(run) == 1 and status in ("failed", "lost")
                failing = status != "succeeded"
            if rng.random() < 0.1:
                check.takes, check.answers = rng.random() < 0.7, rng.random() < 0.8
                host.skip(rng.choice([1000, 1000, 15_000, 2 * HOUR_MS]))
            if rng.random() < eagerness:
                host.send_what_is_due()
        check.takes = check.answers = True
        while host.waiting():
            host.skip(rng.choice([12_000, 300_000]))
            host.send_what_is_due()
        assert failing or check.open_start is None, (seed, round, check.signals[-30:])


@pytest.mark.parametrize(
    ("statuses", "signals"),
    [
        ("succeeded stopped", "start success start log"),
        ("skipped succeeded", "start start success"),
        ("failed stopped", "start fail start log"),
    ],
)
def test_a_run_without_a_result_never_passes_for_a_success(host, check, statuses, signals):
    runs = Runs(host, "a")
    for status in statuses.split():
        runs.end(runs.start(attempt=2), status)
        host.send_what_is_due()
    assert check.signals == signals.split()


def test_a_result_outlasts_a_long_outage(host, check):
    runs = Runs(host, "a")
    run = runs.start()
    host.send_what_is_due()
    runs.end(run, "succeeded")
    for takes in (False, False, True):
        check.takes = takes
        host.skip(5 * HOUR_MS)
        host.send_what_is_due()
    assert (check.signals, check.open_start) == (["start", "success"], None)


def test_a_result_that_the_limit_drops_still_closes_its_start(host, check):
    runs = Runs(host, "a")
    started = [runs.start() for _ in range(11)]
    host.send_what_is_due()
    host.skip(HOUR_MS)
    for run in reversed(started):
        runs.end(run, "succeeded")
    host.send_what_is_due()
    assert (check.signals.count("success"), check.open_start) == (10, None)


def test_a_retrys_start_is_not_lost_behind_a_log(host, check):
    runs = Runs(host, "a")
    other, first = runs.start(), runs.start()
    host.send_what_is_due()
    runs.end(first, "failed")
    retry = runs.start(attempt=2)
    runs.end(other, "failed")
    host.skip(2 * HOUR_MS)
    host.send_what_is_due()
    assert check.open_start == retry
