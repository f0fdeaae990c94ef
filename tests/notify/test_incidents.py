"""What is worth an alert."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.model.task import Problem
from runner.notify.incidents import RELAPSE_WINDOW_MS, advance
from runner.store.alerts import Incident
from tests.notify.fake_host import NOWHERE

HOUR_MS = 3_600_000
TYPO = [Problem("a.sh", 3, "unknown tag @shedule")]


@pytest.fixture
def host(any_host):
    any_host.configure(notify=NOWHERE)
    return any_host


def test_nothing_is_stored_unless_something_is_configured(any_host):
    any_host.task("a", TYPO, expect_every=1)
    assert not any_host.run("a", "failed", "succeeded", output=b"text")
    assert any_host.news() == []


def test_one_alert_after_enough_failures_in_a_row_and_one_on_recovery(host):
    host.task("a", alert_after=3)
    assert not host.run("a", "failed", "failed", "succeeded", "failed", "stopped", "timed_out")
    assert host.run("a", "lost")
    assert not host.run("a", "failed", "failed")
    assert host.news() == ["a failed"]
    assert host.run("a", "succeeded", "succeeded")
    assert host.news() == ["a recovered"]


def test_a_failure_that_will_be_retried_wakes_nobody(host):
    host.task("a", retries=1)
    host.run("a", "failed", "succeeded", "failed")
    assert host.news() == []
    host.run("a", "failed", attempt=2)
    assert host.news() == ["a failed"]


def test_a_flapping_task_falls_silent_as_failing_until_it_is_steady(host):
    host.task("a")
    host.run("a", *["failed", "succeeded"] * 100)
    assert host.waiting()[-1].facts["flapping"]
    assert host.news() == ["a failed", "a recovered"] * 3 + ["a failed"]
    host.skip(RELAPSE_WINDOW_MS - 60_000)
    host.run("a", "failed", "succeeded")
    host.skip(RELAPSE_WINDOW_MS - 60_000)
    assert host.news() == []
    host.skip(60_000)
    assert host.news() == ["a recovered"]


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.booleans(), st.sampled_from([1, 1000, RELAPSE_WINDOW_MS // 3, RELAPSE_WINDOW_MS])), min_size=30
    )
)
def test_any_history_gives_few_alerts_and_never_hides_a_trouble(history):
    incident, now, told = Incident(1, "failed"), 10 * RELAPSE_WINDOW_MS, []
    for present, gap in history:
        now += gap
        before, incident = incident, advance(incident, present, now)
        told += [now] * (before.is_open != incident.is_open)
        assert incident.is_open or not present
    assert all(later - earlier >= RELAPSE_WINDOW_MS for earlier, later in zip(told, told[8:], strict=False))
    assert not advance(incident, False, now + RELAPSE_WINDOW_MS).is_open


def test_overdue_is_told_once_and_ends_with_a_success(host):
    host.task("a", expect_every=HOUR_MS)
    host.skip(HOUR_MS - 60_000)
    host.run("a", "succeeded")
    host.skip(HOUR_MS - 60_000)
    assert host.news() == []
    host.skip(60_000)
    assert (host.news(), host.news()) == (["a overdue"], [])
    host.run("a", "failed", "succeeded")
    assert host.news() == ["a failed", "a recovered"]


def test_a_task_that_is_not_meant_to_run_is_not_overdue(host):
    now = host.state.now()
    host.task("paused", expect_every=HOUR_MS)
    host.task("disabled", expect_every=HOUR_MS, enabled=False)
    timing = host.entries["paused"].spec.timing
    host.task("early", expect_every=HOUR_MS, timing=type(timing)(first=now + 9 * HOUR_MS))
    host.task("ended", expect_every=HOUR_MS, timing=type(timing)(last=now + HOUR_MS // 2))
    host.pause("paused")
    host.skip(5 * HOUR_MS)
    assert host.news() == []
    host.pause("paused", False)
    assert host.news() == []
    host.skip(HOUR_MS - 60_000)
    assert host.news() == []
    host.skip(60_000)
    assert host.news() == ["paused overdue"]


def test_a_broken_header_alerts_by_its_last_good_settings(any_host):
    any_host.task("a", notify=NOWHERE)
    any_host.task("a", TYPO)
    assert (any_host.news(), any_host.news()) == (["a broken"], [])
    any_host.task("a", notify=NOWHERE)
    assert any_host.news() == ["a fixed"]


def test_a_broken_task_that_is_deleted_is_not_called_fixed(host):
    host.task("a", TYPO)
    assert host.news() == ["a broken"]
    host.entries.clear()
    host.scan()
    assert host.news() == []
    host.task("a", TYPO)
    assert host.news() == ["a broken"]


def test_hosts_in_a_rolling_deploy_tell_of_a_broken_file_once(cluster):
    one, two = cluster(), cluster()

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


def test_a_fast_task_cannot_pile_up_pings(host):
    host.configure(notify=())
    host.task("a", ping="http://127.0.0.1:1/never-sent")
    for _ in range(3):
        host.run("a", *["succeeded"] * 49, "failed")
    pings = [(ping.facts["run"], ping.facts["signal"]) for ping in host.waiting()]
    assert (len(pings), pings[:2], pings[-1]) == (20, [(141, "start"), (141, "")], (150, "fail"))


def test_a_failure_that_was_recorded_without_the_setting_is_told_once(host):
    host.configure(notify=())
    for name, statuses in (("a", ["failed"] * 2), ("few", ["failed"]), ("mended", ["failed", "failed", "succeeded"])):
        host.task(name, alert_after=2)
        host.run(name, *statuses)
    host.configure(notify=NOWHERE)
    assert (host.news(), host.news()) == (["a failed"], [])
    host.run("a", "succeeded")
    assert host.news() == ["a recovered"]
