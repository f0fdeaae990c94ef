"""State that the release itself stored, and runs that it started, are taken over by today's code."""

import json
import signal
import subprocess
from collections import Counter

import pytest

from tests.cluster.scripts import NOTE_JOB, exclusive, lines_of
from tests.harness import COMMAND

JOBS = 3000


def as_before(new, old):
    """The new JSON without the keys that have been added since the old."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: as_before(new[key], old[key]) for key in new if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(as_before, new, old))
    return new


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_stored_state_opens_whole_and_work_goes_on_from_it(old_host, database):
    host = old_host(database)
    host.shell("count.sh", "@schedule 0 0 29 2 *", 'echo "so far $TASK_ITERATIONS “ü”"; echo warning >&2')
    host.shell("mail.sh", "@queue mail", 'cat "$TASK_PAYLOAD_FILE"')
    host.shell(
        "flaky.sh",
        "@queue @retries 0",
        '[ -n "$TASK_CURSOR" ] || { echo cursor=half > "$TASK_REPORT"; echo broke >&2; exit 3; }; echo "$TASK_CURSOR"',
    )
    host.cli("run", "count")
    host.cli("post", "flaky")
    host.cli("post", "mail", "--name", "done")
    host.cli("tick", code=1)
    host.cli("pause", "mail")
    host.cli("post", "mail", "--payload", '{"to": "zoë"}')
    host.cli("post", "mail", "--delay", "1h")
    last_job = host.json("post", "mail")["id"]
    host.cli("jobs", "cancel", last_job)  # No row has the highest id now.

    def everything():
        count, logs = host.json("show", "count"), host.cli("logs", "count")
        return {
            "runs": host.runs(),
            "jobs": host.json("jobs"),
            "paused": {task["name"]: task["paused"] for task in host.json("list")},
            "count": {key: count[key] for key in ("workers", "last_run", "next_at")},
            "output": logs.stdout + logs.stderr,
        }

    before = everything()
    assert sorted(job["state"] for job in before["jobs"]) == ["delayed", "failed", "ready"]
    assert len(before["runs"]) == 3 and "so far 0 “ü”" in before["output"]
    host.write("_bootstrap.sh", ":")  # `check` looks in the history for hooks that failed.
    for args in ([], ["--state", host.state]):
        subprocess.run([COMMAND, "check", *args], cwd=host.root, env=host.env, check=True, capture_output=True)
    assert host.runs() == before["runs"]  # The release can still open it.
    host.upgrade()
    assert as_before(everything(), before) == before

    assert host.json("post", "mail", "--name", "done")["duplicate"]
    assert host.json("post", "count")["id"] > last_job
    host.cli("resume", "mail")
    host.cli("jobs", "retry", "--task", "flaky")
    host.cli("tick")
    assert "so far 1" in host.cli("logs", "count").stdout
    assert host.cli("logs", "flaky").stdout == "half\n"
    assert [job["state"] for job in host.json("jobs")] == ["delayed"]
    assert json.loads(host.cli("logs", "mail").stdout) == {"to": "zoë"}
    runs = host.runs()
    assert as_before(runs[:3], before["runs"]) == before["runs"]
    assert [run["status"] for run in runs[3:]] == ["succeeded"] * 3


@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_runs_under_way_are_recorded_and_keep_their_places(old_host, database, ending):
    host = old_host(database)
    host.shell("long.sh", "@every 1s @lock x @stopWait 0s", f"echo before\n{exclusive('lock')}\necho after; exit 7")
    host.shell("rival.sh", "@queue @lock x", exclusive("lock"))
    host.shell(
        "brief.sh",
        "@queue @stopWait 0s",
        'echo >> "$OUT/brief"; until [ -e "$OUT/go" ]; do sleep 0.05; done; echo done',
    )
    (host.out / "hold-a").touch()
    runner = host.watch()
    host.cli("post", "brief")
    (long,) = host.await_runs("long", "running")
    host.await_lines("brief")
    host.await_lines("lock")
    getattr(runner, ending)()
    (host.out / "go").touch()  # This run ends while no runner is up.
    host.until(lambda: not host.processes(named="brief.sh"))

    host.upgrade()
    host.shell("clock.sh", "@every 1s", 'echo >> "$OUT/clock"')
    host.watch()
    host.cli("post", "rival")
    host.await_lines("clock", len(host.lines("clock")) + 2)
    assert [run["id"] for run in host.runs("long", "running")] == [long["id"]]
    assert host.runs("rival") == []

    (host.out / "hold-a").unlink()
    host.await_runs("rival", "succeeded")
    ended = host.runs("long")[0]
    assert (ended["id"], ended["status"], ended["exit_code"]) == (long["id"], "failed", 7)
    assert host.cli("logs", long["id"]).stdout == "before\nafter\n"
    assert [(run["status"], run["exit_code"]) for run in host.runs("brief")] == [("succeeded", 0)]
    assert host.cli("logs", "brief").stdout == "done\n"
    assert (len(host.lines("brief")), host.lines("shared")) == (1, [])


def test_a_host_that_is_still_on_the_release_runs_nothing_twice(old_host):
    early, late = hosts = [old_host("postgres", name) for name in "ab"]
    for host in hosts:
        host.env["SCRIPTRUNNER_LOCK_LEASE"] = "6s"
        host.python("note.py", "@queue @workers 2", NOTE_JOB)
        host.shell("long.sh", "@queue @stopWait 0s", exclusive("long"))
        host.shell("loop.sh", "@sleepAfter 1s @sleepAfterError 1s @stopWait 0s", exclusive("loop"))
        host.shell("clock.sh", "@every 1s @overlap allow", 'echo "$TASK_SCHEDULED_FOR" >> "$OUT/times"')
    (late.out / "hold-b").touch()
    old_runner = late.watch()
    late.cli("post", "long")
    late.await_lines("long")
    late.await_lines("loop")
    early.upgrade()
    late.cli("post", "note", "--stdin", input=lines_of(range(JOBS)))
    early.watch()

    early.await_lines("times", len(early.lines("times")) + 15, timeout=60)  # Past both kinds of lease.
    assert " error " in old_runner.log
    assert early.lines("long") == early.lines("loop") == ["b"]

    old_runner.signal(signal.SIGTERM)
    old_runner.wait()
    late.upgrade()
    late.watch()
    (late.out / "hold-b").unlink()
    early.until(lambda: early.json("jobs", "--limit", 1) == [])
    early.await_lines("loop", 2)
    assert [(run["host"], run["status"]) for run in early.runs("long")] == [("b", "succeeded")]
    assert sorted(int(line.split()[0]) for line in early.lines("jobs")) == list(range(JOBS))
    assert max(Counter(early.lines("times")).values()) == 1
    assert early.lines("shared") == []
