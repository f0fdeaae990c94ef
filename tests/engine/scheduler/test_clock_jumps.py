"""A real engine, store and launcher, under a clock that the test sets."""

import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from runner.catalog.catalog import Catalog
from runner.engine.loop import Engine
from runner.engine.mode import WATCH
from runner.store.records import runs
from runner.store.state import State
from tests.harness import wait_for


class Machine:
    def __init__(self, project, moment):
        self.catalog = Catalog({"tasks": str(project.tasks), "state": str(project.root / "state"), "timezone": "UTC"})
        listing = self.catalog.scan()
        self.state = State(listing.settings.state)
        self.set_clock(moment)
        self.engine = Engine(self.state, listing.settings)
        self.engine.offer(listing)
        self.settle()

    def set_clock(self, moment):
        offset = int((datetime.fromisoformat(f"{moment}Z").timestamp() - time.time()) * 1000)
        self.state.db.clock_offset = lambda: offset

    def jump(self, moment):
        self.set_clock(moment)
        self.settle()

    def settle(self):
        def quiet():
            self.engine.wake()
            ran_a_cycle = self.engine.step(WATCH)
            assert not self.engine.fault
            return ran_a_cycle and not self.engine.launchers.runs

        wait_for(quiet)

    def history(self, task):
        found = [run for run in runs.latest(self.state.db, 100)[::-1] if run.task == task]
        return [(run.status, run.scheduled_for and _text(run.scheduled_for)) for run in found]


def _text(moment):
    return f"{datetime.fromtimestamp(moment / 1000, UTC):%Y-%m-%d %H:%M}"


@pytest.fixture
def machine(project):
    project.shell("nightly.sh", "@schedule 0 3 * * *")
    project.shell("minutely.sh", "@schedule * * * * *")
    project.shell("loop.sh", "@sleepAfter 10s")
    made = Machine(project, "2030-01-01 02:59:30")
    with closing(made.engine):
        made.jump("2030-01-01 03:00:01")
        assert made.history("nightly.sh") == made.history("minutely.sh") == [("succeeded", "2030-01-01 03:00")]
        yield made


def test_an_hour_back_repeats_no_fixed_time_and_stalls_nothing_else(machine):
    iterations = len(machine.history("loop.sh"))
    machine.jump("2030-01-01 02:00:30")
    machine.jump("2030-01-01 02:01:01")
    assert machine.history("minutely.sh")[-1] == ("succeeded", "2030-01-01 02:01")
    assert len(machine.history("loop.sh")) == iterations + 1
    machine.jump("2030-01-01 02:59:30")
    machine.jump("2030-01-01 03:00:01")
    assert machine.history("nightly.sh") == [("succeeded", "2030-01-01 03:00")]


def test_ten_years_ahead_and_back_floods_nothing_and_stalls_nothing(machine):
    machine.jump("2040-01-01 12:00:30")
    assert machine.history("nightly.sh")[1:] == [("skipped", "2030-01-02 03:00"), ("succeeded", "2040-01-01 03:00")]
    assert machine.history("minutely.sh")[1:] == [("skipped", "2030-01-01 03:01"), ("succeeded", "2040-01-01 12:00")]
    machine.jump("2030-01-02 02:59:30")
    machine.jump("2030-01-02 03:00:01")
    assert (
        machine.history("nightly.sh")[3:] == machine.history("minutely.sh")[3:] == [("succeeded", "2030-01-02 03:00")]
    )


def test_a_suspend_counts_as_being_down(machine):
    machine.jump("2030-01-02 08:00:30")
    assert machine.history("nightly.sh")[1:] == [("succeeded", "2030-01-02 03:00")]
    missed = next(run for run in runs.latest(machine.state.db, 100) if run.status == "skipped")
    assert (missed.task, missed.reason) == ("minutely.sh", "runner down")


@pytest.mark.parametrize(("back_at", "ran"), [("03:01:10", True), ("03:03:10", False)])
def test_only_a_short_absence_keeps_a_tasks_due_time(project, machine, back_at, ran):
    machine.jump("2030-01-01 03:00:50")
    (project.tasks / "minutely.sh").rename(project.out / "away")
    machine.engine.offer(machine.catalog.scan())
    machine.settle()
    machine.jump(f"2030-01-01 {back_at}")
    (project.out / "away").rename(project.tasks / "minutely.sh")
    machine.engine.offer(machine.catalog.scan())
    machine.settle()
    assert machine.history("minutely.sh")[1:] == [("succeeded", "2030-01-01 03:01")] * ran
