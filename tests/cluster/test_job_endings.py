"""Jobs that are stopped, handed back or lost with their launcher."""

import signal
import sqlite3
from collections import Counter
from contextlib import closing

import psutil

from tests.cluster.scripts import GATED
from tests.harness import is_alive

IN_TWO_PIECES = f"""
    echo "$$" > "$OUT/pid"
    echo "cursor $TASK_CURSOR" >> "$OUT/pieces"
    {GATED}
    [ -n "$TASK_CURSOR" ] || printf 'cursor=half\\ncontinue=true\\n' >> "$TASK_REPORT"
"""


def test_a_job_that_is_stopped_between_its_pieces_starts_no_dependent(project):
    project.shell("long.sh", "@queue", IN_TWO_PIECES)
    project.shell("next.sh", "@after long")
    runner = project.watch()
    project.cli("post", "long")
    project.await_runs("long", "running")

    # The stop comes when the piece has succeeded, and before the runner has recorded that.
    with closing(sqlite3.connect(project.state / "state.db", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")  # So that the runner does not freeze with the write lock.
        runner.signal(signal.SIGSTOP)
        project.until(lambda: psutil.Process(runner.pid).status() == psutil.STATUS_STOPPED)
        database.rollback()
        (project.out / "go").touch()
        project.until(lambda: not is_alive(int(project.await_lines("pid")[0])))
        stop = project.start("stop", "long")
        project.until(lambda: database.execute("SELECT 1 FROM runs WHERE stop IS NOT NULL").fetchall())
    runner.signal(signal.SIGCONT)
    stop.wait()
    runner.stop()
    project.cli("tick")
    assert project.lines("pieces") == ["cursor "]
    assert [run["status"] for run in project.runs("next")] == ["skipped"]


def test_a_continuation_that_is_handed_back_is_not_skipped_as_a_fresh_time_would_be(project):
    project.shell("long.sh", "@after first", IN_TWO_PIECES)
    project.shell("first.sh", "@schedule manual")
    project.shell("mark.sh", "@queue")
    runner = project.watch()
    project.cli("run", "first")
    project.await_lines("started")
    project.cli("pause", "long")
    (project.out / "go").touch()
    project.await_runs("long", "succeeded")

    (launcher,) = runner.launchers()
    launcher.suspend()
    project.cli("resume", "long")
    project.cli("post", "mark")
    project.until(lambda: project.json("jobs")[0]["state"] == "running")  # So the continuation is claimed too.
    project.cli("pause", "long")
    launcher.kill()
    project.await_runs("mark", "succeeded")
    project.cli("resume", "long")

    assert project.runs("long", "skipped") == []
    assert project.await_lines("pieces", 2) == ["cursor ", "cursor half"]


def test_a_job_that_kills_its_launcher_uses_up_its_own_attempts_and_no_others(project):
    project.shell("killer.sh", "@queue", 'echo >> "$OUT/killer"; sleep 0.2; kill -9 "$PPID"; sleep 600')
    project.shell(
        "innocent.sh",
        "@queue @workers 2 @retryDelay 0s",
        """
        ends="$OUT/ends-$(cat "$TASK_PAYLOAD_FILE")"
        [ -e "$ends" ] || sleep 1.5  # Long enough to be running at each kill.
        echo >> "$ends"
        [ "$(wc -l < "$ends")" -ge 4 ]  # It needs all three retries.
        """,
    )
    project.watch()
    project.cli("pause", "--all")
    project.cli("post", "innocent", "--stdin", input="1\n2\n")
    project.cli("post", "killer")
    project.cli("resume", "--all")
    project.until(lambda: {job["state"] for job in project.json("jobs")} == {"failed"}, timeout=60)

    assert [job["task"] for job in project.json("jobs")] == ["killer.sh"]
    assert 2 <= len(project.lines("killer")) <= 4
    ends = Counter(run["status"] for run in project.runs("innocent"))
    assert ends["lost"] and ends["succeeded"] == 2


def test_a_dead_launcher_of_another_protocol_version_does_not_block_its_task(project):
    project.shell("a.sh", "@every 1s", GATED)
    project.watch()
    project.await_runs("a", "running")
    project.kill_all()
    (about,) = project.state.glob("launchers/*/about")
    about.write_text(f"999 {about.read_text().partition(' ')[2]}")
    project.watch()
    project.await_lines("started", 2)
    assert project.runs("a")[0]["status"] == "lost"
