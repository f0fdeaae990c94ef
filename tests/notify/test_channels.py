"""A channel is one module and one entry in the table."""

import sys
from functools import partial
from types import SimpleNamespace

from runner.model.listing import Listing
from runner.notify import validation
from runner.notify.channels.sender import Mistake, Outgoing, Sender
from runner.notify.channels.table import CHANNELS, Channel, Topic
from runner.notify.validation import send_tests


def test_a_new_channel_gets_alerts_tests_and_checks(host, monkeypatch):
    pages = []

    class Pager(Sender):
        def prepare(self, db, waiting, now):
            return [Outgoing([alert], partial(self.send_test, alert)) for alert in waiting]

        def send_test(self, alert):
            pages.append(f"{self.target.address}: {alert.facts['task']} {alert.kind}")

        @staticmethod
        def check(settings, specs):
            return [Mistake("the pager is off", "", setting="pager")]

    def addresses(spec, settings):
        return ["pager://ops"]

    monkeypatch.setitem(sys.modules, "runner.notify.channels.pager", SimpleNamespace(Pager=Pager))
    monkeypatch.setitem(CHANNELS, "pager", Channel("pager:Pager", Topic.INCIDENTS, addresses, needs_check=addresses))

    host.task("a")
    host.run("a", "failed", "succeeded")
    host.skip(3000)
    host.send_what_is_due()
    assert list(send_tests(host.entries["a"].spec, host.settings)) == [(True, "sent to pager://***")]
    assert (pages, host.waiting()) == ([f"pager://ops: a {kind}" for kind in ("failed", "recovered", "test")], [])
    assert [each.message for each in validation.problems(Listing(host.settings, {}, ()))] == ["the pager is off"]
    host.task("b", expect_every=1)
    host.skip(1000)
    assert host.news() == ["b overdue"]
