"""Runners and launchers that are killed. KILL_ROUNDS sets how many times."""

import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter

import psutil
import pytest

from tests.harness import is_alive

ROUNDS = int(os.environ.get("KILL_ROUNDS", 6))
GATED = 'echo $$ >> "$OUT/started"; echo early; while [ ! -e "$OUT/go" ]; do sleep 0.05; done; echo late; exit 5'
NOTE_JOB = """
import os, runner

class Note(runner.Task):
    def invoke(self, context):
        with open(os.environ["OUT"] + "/jobs", "a") as file:
            file.write(f"{context.payload}\\n")
"""


def test_a_run_outlives_a_killed_runner_with_its_output_and_code_and_still_counts_for_overlap(project):
    project.shell("a.sh", "@every 1s", GATED)
    runner = project.watch()
    project.await_lines("started")
    runner.kill()
    before = sum(run["missed"] for run in project.runs("a", "skipped"))
    project.watch()
    project.until(lambda: sum(run["missed"] for run in project.runs("a", "skipped")) > before + 2)
    assert len(project.lines("started")) == 1
    (project.out / "go").touch()
    run = project.await_runs("a", "failed")[0]
    assert (run["id"], run["exit_code"], project.cli("logs", 1).stdout) == (1, 5, "early\nlate\n")


def test_the_runs_of_a_killed_launcher_are_ended_and_its_jobs_run_again(project):
    project.shell("a.sh", "@queue", GATED)
    runner = project.watch()
    project.cli("post", "a")
    (pid,) = project.await_lines("started")
    project.await_runs("a", "running")
    runner.launchers()[0].kill()
    project.await_runs("a", "running")
    project.await_lines("started", 2)
    assert not is_alive(int(pid))
    assert project.runs()[0]["status"] == "lost"


@pytest.mark.parametrize("victims", [("runner",), ("runner", "launcher", "both")], ids=["runner", "any"])
def test_kills_at_random_moments_lose_no_job_and_start_no_time_twice(project, victims):
    rng = random.Random(8)
    project.shell("clock.sh", "@every 1s @catchup all @overlap allow", 'echo "$TASK_SCHEDULED_FOR" >> "$OUT/times"')
    project.shell(
        "plain.sh", "@queue @workers 2 @retries 99", 'echo "$(cat "$TASK_PAYLOAD_FILE")" >> "$OUT/jobs"; sleep 0.05'
    )
    project.python("class.py", "@queue @workers 2 @retries 99 @retryDelay 10ms", NOTE_JOB)
    project.cli("tick")
    posted, runner = 0, None
    for _ in range(ROUNDS):
        for task, count in (("plain", 10), ("class", 500)):
            project.cli("post", task, "--stdin", input="\n".join(map(str, range(posted, posted + count))))
            posted += count
        runner = runner or project.start("watch")
        if rng.random() < 0.8:
            runner.logged("watching ")
        time.sleep(rng.random() ** 2 * 0.6)
        victim = rng.choice(victims)
        for launcher in runner.launchers() if victim != "runner" else ():
            launcher.kill()
        if victim != "launcher":
            runner.kill()
            runner = None
    runner = runner or project.watch()
    runner.logged("watching ")
    project.until(lambda: project.json("jobs") == [], timeout=120)
    runner.stop()

    done, runs = Counter(map(int, project.lines("jobs"))), project.runs()
    assert set(done) == set(range(posted))
    assert max(Counter(project.lines("times")).values()) == 1
    assert {run["scheduled_for"] for run in runs if run["task"] == "clock.sh"} >= set(project.lines("times"))
    statuses = Counter(run["status"] for run in runs)
    assert sum(done.values()) - posted <= statuses["lost"]
    assert statuses.keys() <= ({"succeeded"} if victims == ("runner",) else {"succeeded", "lost"})


def can_unshare():
    command = ["unshare", "--pid", "--fork", "--mount-proc", "true"]
    return shutil.which("unshare") and subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.skipif(not can_unshare(), reason="this user cannot make a process namespace")
def test_as_pid_1_it_reaps_orphans_and_ends_and_records_its_runs_on_a_stop(project):
    project.shell("orphan.sh", "", "(sleep 0.1 &); exit 3")
    project.shell("polite.sh", "@stopWait 1h", GATED)
    project.shell("stubborn.sh", "@stopWait 1h", f"trap '' TERM; {GATED}")
    state = project.root / "state"
    project.env["SCRIPTRUNNER_STATE"] = str(state)
    runner = project.watch(prefix=["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"])
    project.await_lines("started", 2)
    assert project.await_runs("orphan", "failed")[0]["exit_code"] == 3
    (init,) = psutil.Process(runner.pid).children()
    # As `docker exec` would: a process whose parent is gone falls to the first process.
    subprocess.run(["nsenter", "--pid", f"--target={init.pid}", "sh", "-c", "sleep 0.2 &"], check=True)
    project.until(lambda: len(init.children()) == 1)
    init.send_signal(signal.SIGTERM)
    assert runner.wait() == 0
    stopped = {run["task"]: run["signal"] for run in project.runs(status="stopped")}
    assert stopped == {"polite.sh": signal.SIGTERM, "stubborn.sh": signal.SIGKILL}
    mount = subprocess.run(
        ["findmnt", "-no", "TARGET,FSTYPE", "-T", state], capture_output=True, text=True
    ).stdout.split()
    assert ("not on a volume" in runner.log) == (mount[0] == "/" or mount[1] == "tmpfs")


def test_a_run_from_a_replaced_database_is_not_taken_for_the_new_one_of_its_number(project):
    script = project.shell("old.sh", "", GATED)
    runner = project.watch()
    (pid,) = project.await_lines("started")
    runner.kill()
    script.unlink()
    for file in project.state.glob("state.db*"):
        file.unlink()
    project.shell("new.sh", "", "echo new; sleep 600")
    project.watch()
    project.await_runs("new", "running")
    (project.out / "go").touch()
    project.until(lambda: not is_alive(int(pid)) and len(list(project.state.glob("launchers/*/about"))) == 1)
    assert [(run["id"], run["status"]) for run in project.runs()] == [(1, "running")]
    assert project.until(lambda: project.cli("logs", 1).stdout) == "new\n"
