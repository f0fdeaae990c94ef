"""What is worth an alert."""

import uuid
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.model.task import Problem
from runner.notify.incidents import STEADY, advance
from runner.store.alerts import Incident
from tests.notify.desk import NOWHERE, Desk

HOUR = 3_600_000
TYPO = [Problem("a.sh", 3, "unknown tag @shedule")]


@pytest.fixture
def desk(any_desk):
    any_desk.configure(notify=NOWHERE)
    return any_desk


def test_nothing_is_stored_unless_something_is_configured(any_desk):
    any_desk.task("a", TYPO, expect_every=1)
    assert not any_desk.run("a", "failed", "succeeded", output=b"text")
    assert any_desk.news() == []


def test_one_alert_after_enough_failures_in_a_row_and_one_on_recovery(desk):
    desk.task("a", alert_after=3)
    assert not desk.run("a", "failed", "failed", "succeeded", "failed", "stopped", "timed_out")
    assert desk.run("a", "lost")
    assert not desk.run("a", "failed", "failed")
    assert desk.news() == ["a failed"]
    assert desk.run("a", "succeeded", "succeeded")
    assert desk.news() == ["a recovered"]


def test_a_failure_that_will_be_retried_wakes_nobody(desk):
    desk.task("a", retries=1)
    desk.run("a", "failed", "succeeded", "failed")
    assert desk.news() == []
    desk.run("a", "failed", attempt=2)
    assert desk.news() == ["a failed"]


def test_a_flapping_task_falls_silent_as_failing_until_it_is_steady(desk):
    desk.task("a")
    desk.run("a", *["failed", "succeeded"] * 100)
    assert desk.waiting()[-1].facts["flapping"]
    assert desk.news() == ["a failed", "a recovered"] * 3 + ["a failed"]
    desk.skip(STEADY - 60_000)
    desk.run("a", "failed", "succeeded")
    desk.skip(STEADY - 60_000)
    assert desk.news() == []
    desk.skip(60_000)
    assert desk.news() == ["a recovered"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from([1, 1000, STEADY // 3, STEADY])), min_size=30))
def test_any_history_gives_few_alerts_and_never_hides_a_trouble(history):
    incident, now, told = Incident(1, "failed"), 10 * STEADY, []
    for present, gap in history:
        now += gap
        before, incident = incident, advance(incident, present, now)
        told += [now] * (before.is_open != incident.is_open)
        assert incident.is_open or not present
    assert all(later - earlier >= STEADY for earlier, later in zip(told, told[8:], strict=False))
    assert not advance(incident, False, now + STEADY).is_open


def test_overdue_is_told_once_and_ends_with_a_success(desk):
    desk.task("a", expect_every=HOUR)
    desk.skip(HOUR - 60_000)
    desk.run("a", "succeeded")
    desk.skip(HOUR - 60_000)
    assert desk.news() == []
    desk.skip(60_000)
    assert (desk.news(), desk.news()) == (["a overdue"], [])
    desk.run("a", "failed", "succeeded")
    assert desk.news() == ["a failed", "a recovered"]


def test_a_task_that_is_not_meant_to_run_is_not_overdue(desk):
    now = desk.state.now()
    desk.task("paused", expect_every=HOUR)
    desk.task("disabled", expect_every=HOUR, enabled=False)
    timing = desk.entries["paused"].spec.timing
    desk.task("early", expect_every=HOUR, timing=type(timing)(first=now + 9 * HOUR))
    desk.task("ended", expect_every=HOUR, timing=type(timing)(last=now + HOUR // 2))
    desk.pause("paused")
    desk.skip(5 * HOUR)
    assert desk.news() == []
    desk.pause("paused", False)
    assert desk.news() == []
    desk.skip(HOUR)
    assert desk.news() == ["paused overdue"]


def test_a_broken_header_alerts_by_its_last_good_settings(any_desk):
    any_desk.task("a", notify=NOWHERE)
    any_desk.task("a", TYPO)
    assert (any_desk.news(), any_desk.news()) == (["a broken"], [])
    any_desk.task("a", notify=NOWHERE)
    assert any_desk.news() == ["a fixed"]


def test_a_broken_task_that_is_deleted_is_not_called_fixed(desk):
    desk.task("a", TYPO)
    assert desk.news() == ["a broken"]
    desk.entries.clear()
    desk.scan()
    assert desk.news() == []
    desk.task("a", TYPO)
    assert desk.news() == ["a broken"]


def test_hosts_in_a_rolling_deploy_tell_of_a_broken_file_once(postgres, tmp_path):
    project = uuid.uuid4().hex
    with (
        closing(Desk(tmp_path / "1", postgres.url, project)) as one,
        closing(Desk(tmp_path / "2", postgres.url, project)) as two,
    ):

        def deploy(host, broken):
            host.problems = [Problem("crontab", 2, "cron cannot read this line")] * broken
            host.task("a", TYPO * broken)
            return one.news() + two.news() + one.news()

        for host in (one, two):
            host.configure(notify=NOWHERE)
            assert deploy(host, False) == []
        assert deploy(one, True) == ["a broken", "crontab broken"]
        assert deploy(two, True) + deploy(one, False) == []
        assert sorted(deploy(two, False)) == ["a fixed", "crontab fixed"]


def test_a_fast_task_cannot_pile_up_pings(desk):
    desk.configure(notify=())
    desk.task("a", ping="http://127.0.0.1:1/never-sent")
    for _ in range(3):
        desk.run("a", *["succeeded"] * 49, "failed")
    pings = [(ping.facts["run"], ping.facts["signal"]) for ping in desk.waiting()]
    assert (len(pings), pings[:2], pings[-1]) == (20, [(141, "start"), (141, "")], (150, "fail"))


def test_a_failure_that_was_recorded_without_the_setting_is_told_once(desk):
    desk.configure(notify=())
    for name, statuses in (("a", ["failed"] * 2), ("few", ["failed"]), ("mended", ["failed", "failed", "succeeded"])):
        desk.task(name, alert_after=2)
        desk.run(name, *statuses)
    desk.configure(notify=NOWHERE)
    assert (desk.news(), desk.news()) == (["a failed"], [])
    desk.run("a", "succeeded")
    assert desk.news() == ["a recovered"]
