"""What retention does with the rows of a host that never came back."""

import pytest

from runner.model.settings import Settings
from runner.store import hosts, retention
from runner.store.dispatch import slots
from runner.store.records import claims
from tests.engine.records import claim, slot

SETTINGS = Settings("", "")


@pytest.fixture
def state(new_state):
    """The host `gone` was last seen longer ago than history is kept."""
    made = new_state("postgres")
    with made.db.write():
        for host, seen_at in (("gone", made.now() - 2 * SETTINGS.keep_for), ("cut off", made.now() - 60_000)):
            hosts.describe(made.db, host, host, "/", "", ())
            hosts.renew(made.db, host, seen_at, 1, SETTINGS.lease, SETTINGS.lock_lease)
    return made


def prune(state):
    list(retention.prune(state.db, SETTINGS, state.now()))
    return [host.name for host in hosts.every(state.db)]


def test_a_host_that_holds_a_place_stays_listed_so_that_hosts_forget_can_free_it(state):
    with state.db.transaction():
        slots.take(state.db, [slot(host="gone")], "gone", [1])
    assert prune(state) == ["cut off", "gone"]


def test_the_claims_that_a_host_had_prefetched_go_with_it(state):
    with state.db.transaction():
        state.db.run("INSERT INTO tasks (id, name, first_seen, paused, fingerprint) VALUES (1, 'a', 0, 0, '')")
        claims.add(
            state.db, [claim(run=run, host=host, started_at=None) for run, host in ((1, "gone"), (2, "cut off"))]
        )
        claims.lapse(state.db, [1, 2])
    assert prune(state) == ["cut off"]
    assert state.db.all("SELECT id FROM runs") == [(2,)]
