"""A host goes silent while its runs go on. Runs that @lock, @overlap or a key keep apart never overlap.

In these tests, other posted jobs move on after 6 seconds. A launcher ends a run that is kept apart after 6 seconds too,
and its place is free after 13.
"""

import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.cluster.scripts import exclusive

PAST_THE_LOCK_LEASE_S = 15


def pass_seconds(host, count):
    """Waits for that many runs of the host's `clock` task, which also shows that its engine has been at work."""
    host.await_lines("clock", len(host.lines("clock")) + count, timeout=30 + count)


def statuses(host, task):
    return [(run["host"], run["status"]) for run in host.runs(task) if run["status"] != "skipped"]


@pytest.mark.parametrize("fault", ["cut off", "frozen runner"])
def test_a_run_is_ended_before_another_host_takes_its_place(cluster, network, fault):
    a, b = cluster(2)
    proxy = network(a)
    kept_apart = {"loop": "@sleepAfter 1s @sleepAfterError 1s", "scheduled": "@every 1s", "job": "@queue @lock y"}
    kept_apart["keyed"] = "@queue @workers 2"
    for host in (a, b):
        for name, tags in kept_apart.items():
            host.shell(f"{name}.sh", tags, exclusive(name))
    a.shell("holder.sh", "@schedule manual @lock x", exclusive("lock") + "# The holder.")
    a.shell("clock.sh", "@every 1s", 'echo >> "$OUT/clock"')
    b.shell("rival.sh", "@queue @lock x", exclusive("lock"))
    places = [*kept_apart, "lock"]
    (a.out / "hold-a").touch()
    runner = a.watch()
    a.cli("post", "job")
    a.cli("post", "keyed", "--key", "k", "--stdin", input="1\n2\n")
    a.start("run", "holder")
    for place in places:
        a.await_lines(place)
    b.watch()
    b.cli("post", "rival")
    pass_seconds(a, 3)  # It looks at the other hosts once a second.

    proxy.cut() if fault == "cut off" else runner.signal(signal.SIGSTOP)
    b.until(lambda: b.lines("shared") or all("b" in b.lines(place) for place in places), timeout=60)
    assert b.lines("shared") == []

    (a.out / "hold-a").unlink()
    proxy.restore() if fault == "cut off" else runner.signal(signal.SIGCONT)
    b.until(lambda: all(host["alive"] for host in b.json("hosts")))
    a.cli("run", "holder")
    assert statuses(b, "holder") == [("a", "lost"), ("a", "succeeded")]
    assert statuses(b, "job") == [("a", "lost"), ("b", "succeeded")]
    assert statuses(b, "keyed")[:2] == [("a", "lost"), ("b", "succeeded")]
    assert b.lines("shared") == []


def test_runs_that_nothing_waits_for_outlast_a_cut_and_can_be_stopped_after_it(cluster, network):
    a, b = cluster(2)
    proxy = network(a)
    in_twelve_hours = datetime.now(UTC) + timedelta(hours=12)
    for host in (a, b):
        host.shell("nightly.sh", f"@schedule {in_twelve_hours:%M %H} * * * @lock x", exclusive("nightly"))
        host.shell("job.sh", "@queue", 'echo "$WHERE" >> "$OUT/job"; [ "$WHERE" = b ] || sleep 600')
    a.shell("only-here.sh", "@every 1s", exclusive("only-here"))
    b.shell("clock.sh", "@every 1s", 'echo >> "$OUT/clock"')
    (a.out / "hold-a").touch()
    a.watch()
    a.cli("post", "job")
    a.start("run", "nightly")
    for name in ("nightly", "job", "only-here"):
        a.await_lines(name)
    b.watch()
    pass_seconds(b, 2)

    proxy.cut()
    pass_seconds(b, PAST_THE_LOCK_LEASE_S)
    b.until(lambda: statuses(b, "job") == [("a", "lost"), ("b", "succeeded")])
    proxy.restore()

    b.until(lambda: statuses(b, "job") == [("a", "running"), ("b", "succeeded")])
    assert statuses(b, "nightly") == statuses(b, "only-here") == [("a", "running")]
    b.cli("stop", "job")
    (a.out / "hold-a").unlink()
    b.until(lambda: statuses(b, "nightly")[0] == statuses(b, "only-here")[0] == ("a", "succeeded"))
    assert statuses(b, "job") == [("a", "stopped"), ("b", "succeeded")]
    assert b.json("jobs") == b.lines("shared") == []


def test_a_host_that_was_alone_keeps_its_run_and_a_due_time_waits_until_it_is_forgotten(cluster, network):
    a, b = cluster(2)
    proxy = network(a)
    for host in (a, b):
        host.shell("single.sh", "@every 1s", 'echo "$TASK_SCHEDULED_FOR" >> "$OUT/times"\n' + exclusive("single"))
    b.shell("clock.sh", "@every 1s", 'echo "$TASK_SCHEDULED_FOR" >> "$OUT/clock"')
    (a.out / "hold-a").touch()
    a.watch()
    a.await_lines("single")

    proxy.cut()
    other = b.watch()  # The first host does not know of it, and so has no reason to end its run.
    pass_seconds(b, PAST_THE_LOCK_LEASE_S)
    assert a.processes(named="single.sh")
    assert (b.lines("single"), b.lines("shared")) == (["a"], [])
    assert other.log.count("hosts forget a") == 1 and "hosts forget a" in b.cli("why", "single").stdout

    a.kill_all()
    before_forgetting = b.lines("clock")[-1]
    b.cli("hosts", "forget", "a")
    assert b.await_lines("single", 2)[1] == "b"
    assert b.lines("times")[1] < before_forgetting
    assert statuses(b, "single")[0] == ("a", "lost")
