"""Several runners on one PostgreSQL database. Each has its own folder and state, as on its own machine."""

import os
import shutil
import signal
from collections import Counter

from tests.cluster.scripts import GATED
from tests.postgres import PASSWORD


def test_a_time_starts_once_or_on_each_host_or_on_the_chosen_one(cluster):
    a, b = hosts = cluster(2)
    for host in hosts:
        for name, tag in (("once", ""), ("each", "@host each"), ("pinned", "@host B*")):
            host.shell(f"{name}.sh", f"@every 1s {tag}", f'echo "$TASK_SCHEDULED_FOR $WHERE" >> "$OUT/{name}"')
        host.watch()
    a.until(lambda: list(Counter(line.split()[0] for line in a.lines("each")).values()).count(2) >= 3)
    assert max(Counter(line.split()[0] for line in a.await_lines("once", 3)).values()) == 1
    assert {line.split()[1] for line in a.await_lines("pinned")} == {"b"}
    assert [(host["name"], host["alive"]) for host in b.json("hosts")] == [("a", True), ("b", True)]


def test_runs_are_seen_and_steered_from_any_host_and_the_password_from_none(cluster):
    a, b = cluster(2)
    b.shell("a.sh", "@sleepAfter 0", f"env; {GATED}")
    runners = [a.watch("--log-level", "debug"), b.watch("--log-level", "debug")]
    (run,) = a.await_runs("a", "running")
    a.until(lambda: "on b" in a.cli("logs", "a").stdout)
    a.cli("pause", "a")
    a.cli("stop", run["id"])
    assert [(run["host"], run["status"]) for run in b.runs()] == [("b", "stopped")]
    (a.out / "go").touch()
    shown = [a.cli("run", "a").stdout, a.cli("why", "a").stdout, *(runner.log for runner in runners)]
    assert "on b" in shown[0] and "paused" in shown[1]
    assert PASSWORD not in "".join(shown)
    for url in (
        f"postgresql://u:x@{PASSWORD}@/db",
        f"postgresql://u:{PASSWORD}%zz@/db",
        f"postgresql://u:{PASSWORD}/x@/db",
    ):
        assert PASSWORD not in a.cli("list", "--database", url, code=1).stderr


def test_jobs_spread_and_limits_hold_for_the_whole_cluster(cluster):
    a, _ = hosts = cluster(2)
    for host in hosts:
        host.shell("wide.sh", "@queue @workers 4", GATED)
        host.shell(
            f"{host.root.name}.sh",
            "@sleepAfter 0 @lock x",
            'set -e; mkdir "$OUT/in"; sleep 0.02; rmdir "$OUT/in" # ' + host.root.name,
        )
        host.watch()
    a.cli("post", "wide", "--stdin", input="1\n" * 9)
    for task in "ab":
        a.await_runs(task, "succeeded", 5)
    assert sorted(a.await_lines("started", 4)) == ["a", "a", "b", "b"]
    assert a.runs(status="failed") == []


def test_a_task_missing_on_one_host_lives_on_for_the_rest(cluster):
    a, b = hosts = cluster(2)
    scripts = [host.shell("a.sh", "@every 1s", 'echo "$WHERE" >> "$OUT/ran"') for host in hosts]
    runner, _ = (host.watch() for host in hosts)
    scripts[0].unlink()
    runner.logged("removed a.sh")
    assert a.await_lines("ran", len(a.lines("ran")) + 3)[-2:] == ["b", "b"]
    assert [task["name"] for task in a.json("list")] == ["a.sh"]


def test_a_host_that_was_cut_off_corrects_its_own_run_and_not_the_newer_attempt(cluster):
    a, b = cluster(2)
    a.shell("a.sh", "@queue", GATED)
    b.shell("a.sh", "@queue", "sleep 600")
    cut_off = a.watch()
    a.cli("post", "a")
    a.await_runs("a", "running")
    cut_off.signal(signal.SIGSTOP)
    b.watch()
    b.until(lambda: [(run["host"], run["status"]) for run in b.runs()] == [("a", "lost"), ("b", "running")])
    (a.out / "go").touch()
    cut_off.signal(signal.SIGCONT)
    b.until(lambda: [run["status"] for run in b.runs()] == ["succeeded", "running"])
    assert [(job["state"], job["attempt"]) for job in b.json("jobs")] == [("running", 2)]


def test_an_outage_longer_than_the_lease_loses_no_run(cluster, own_server):
    a, _ = hosts = cluster(2, own_server)
    for host in hosts:
        host.shell("a.sh", "@host each", f'{GATED}; sleep 7; echo >> "$OUT/ended"')
        host.shell("clock.sh", "@every 1s", 'echo >> "$OUT/clock"')
    runners = [host.watch() for host in hosts]
    a.await_runs("a", "running", 2)
    own_server.crash()
    (a.out / "go").touch()
    a.await_lines("ended", 2)
    own_server.start()
    a.await_runs("a", "succeeded", 2)
    a.await_lines("clock", len(a.lines("clock")) + 2)
    assert a.runs(status="lost") == []
    assert "runner down" in {run["reason"] for run in a.runs("clock")}
    for runner in runners:
        assert runner.log.count(" error ") == 1 and PASSWORD not in runner.log


def test_sqlite_state_is_copied_whole_and_the_runner_goes_on_from_it(project, postgres):
    project.shell("a.sh", "@queue", 'echo "so far $TASK_ITERATIONS"')
    project.cli("run", "a")
    project.cli("post", "a", "--name", "key")
    project.cli("pause", "a")
    before = project.runs()
    shared = ("--database", postgres.url, "--project", os.urandom(4).hex())
    project.cli("copy-state", *shared)
    shutil.rmtree(next(project.home.glob(".local/state/scriptrunner/*tasks*")))
    project.watch(*shared)
    assert project.json("runs", *shared) == before
    assert project.json("post", "a", "--name", "key", *shared)["duplicate"]
    project.cli("resume", "a", *shared)
    project.until(lambda: project.cli("logs", "a", *shared).stdout == "so far 1\n")


def test_a_host_that_lost_its_database_setting_does_not_start_alone(cluster):
    (a,) = cluster(1)
    a.cli("tick")
    del a.env["SCRIPTRUNNER_DATABASE"]
    assert "last used with PostgreSQL" in a.cli("watch", code=1).stderr


def test_ticks_alone_find_a_dead_hosts_run_lost(cluster):
    a, b = cluster(2)
    a.shell("a.sh", "@queue", GATED)
    a.watch()
    a.cli("post", "a")
    a.await_runs("a", "running")
    a.kill_all()
    b.until(lambda: b.cli("tick", code=None) and b.runs(status="lost"))


def test_a_task_that_one_host_turned_off_goes_on_at_the_others(cluster):
    a, b = hosts = cluster(2)
    for host in hosts:
        host.shell("clock.sh", "@every 1s", 'echo >> "$OUT/clock"')
        host.shell("loop.sh", "@sleepAfter 200ms", 'echo >> "$OUT/loop"')
    runner, _ = (host.watch() for host in hosts)
    for name in ("clock", "loop"):
        a.shell(f"{name}.sh", "@enabled false")
        runner.logged(f"changed {name}.sh")
    for name in ("clock", "loop"):
        a.await_lines(name, len(a.lines(name)) + 3)
    runner.stop()
    assert [host["alive"] for host in b.json("hosts")] == [False, True]


def test_a_script_that_a_new_host_has_under_a_new_name_is_the_same_task(cluster):
    a, b = cluster(2)
    a.shell("old.sh", "")
    b.shell("new.sh", "")
    a.cli("tick")
    a.cli("pause", "old")
    b.cli("tick")
    assert [(task["name"], task["paused"]) for task in b.json("list")] == [("new.sh", True)]


def test_a_dependent_runs_where_it_is_and_a_run_posts_to_its_own_database(cluster):
    a, b = hosts = cluster(2)
    for host in hosts:
        host.shell("first.sh", "@schedule manual", "scriptrunner post second")
    b.shell("second.sh", "@after first", 'echo >> "$OUT/second"')
    b.watch()
    a.cli("tick")
    a.cli("run", "first")
    a.await_lines("second", 2)
