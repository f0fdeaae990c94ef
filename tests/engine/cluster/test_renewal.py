"""A launcher's deadline is never later than the one that other hosts work out, and never needlessly early."""

import time

import pytest

from runner.engine.cluster.leases import Leases
from runner.engine.events import Events
from runner.engine.registry import Registry
from runner.model.errors import StoreUnavailable
from runner.model.settings import Settings
from runner.model.slot import Expiry
from runner.model.task import Task
from runner.store import hosts, tasks
from runner.store.dispatch import slots
from runner.store.state import State
from tests.engine.records import slot, spec

LOOP = Task(1, spec(""))
DEFAULTS = Settings("", "")
TERM_S = DEFAULTS.lock_lease / 1000


class Launcher:
    """Notes how many seconds away each deadline is when it is set."""

    def __init__(self):
        self.runs, self.seconds_left = {}, []

    def is_attached(self, _):
        return True

    def set_deadlines(self, deadlines):
        self.seconds_left += [deadline - time.monotonic() for deadline in deadlines.values() if deadline]


class Host:
    """It runs a loop, whose place no other host wants so far."""

    def __init__(self, folder):
        self.state, self.launcher = State(folder), Launcher()
        self.db, self.leases = self.state.db, Leases(self.state, self.launcher, Events())
        with self.db.write():
            hosts.describe(self.db, self.state.host, "here", "/", "", ())
            slots.take(self.db, [slot(host=self.state.host, expiry=Expiry.LOCK_LEASE.value)], self.state.host, [1])

    def meet_rival(self):
        with self.db.write():
            hosts.describe(self.db, "there", "there", "/", "", ())
            tasks.save(self.db, "there", [LOOP])
            hosts.renew(self.db, "there", self.state.now(), 1, DEFAULTS.lease, DEFAULTS.lock_lease)

    def renew(self, **settings):
        registry = Registry(DEFAULTS._replace(**settings), [LOOP])
        self.leases.check_others(registry, 0)
        self.leases.renew(registry, 1)

    def renew_without_answer(self, monkeypatch, **settings):
        """The commit succeeds, but the connection breaks before it says so."""
        registry, commit = Registry(DEFAULTS._replace(**settings), [LOOP]), self.db.commit
        self.leases.check_others(registry, 0)

        def unanswered(announcement):
            commit(announcement)
            raise StoreUnavailable("cut off")

        monkeypatch.setattr(self.db, "commit", unanswered)
        with pytest.raises(StoreUnavailable):
            self.leases.renew(registry, 1)


@pytest.fixture
def host(tmp_path):
    return Host(str(tmp_path))


def test_a_host_that_returns_to_find_its_place_wanted_keeps_its_run(host, monkeypatch):
    host.renew()
    monotonic, time_ns = time.monotonic, time.time_ns
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 3600)
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + 3600 * 10**9)
    host.meet_rival()
    host.renew()
    assert min(host.launcher.seconds_left) > TERM_S / 2


@pytest.mark.parametrize("has_renewed", [True, False], ids=["running", "just started"])
def test_the_launcher_has_its_deadline_before_other_hosts_can_rely_on_it(host, monkeypatch, has_renewed):
    if has_renewed:
        host.renew()
    host.meet_rival()
    host.renew_without_answer(monkeypatch)
    assert 0 < host.launcher.seconds_left[-1] <= TERM_S


def test_a_shortened_lock_lease_reaches_the_launcher_first(host, monkeypatch):
    host.meet_rival()
    host.renew()
    host.leases.renew(Registry(DEFAULTS._replace(lock_lease=60_000), [LOOP]), 1)  # Between two checks.
    assert {lease.lock_term for lease in hosts.leases(host.db)} == {DEFAULTS.lock_lease}
    host.renew_without_answer(monkeypatch, lock_lease=60_000)
    assert 0 < host.launcher.seconds_left[-1] <= 60
