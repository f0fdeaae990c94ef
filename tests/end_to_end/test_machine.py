"""A machine that runs short of something, and scripts that try to use it up."""

import resource
import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest

from runner.model.errors import StoreUnavailable
from runner.store.backends.sqlite import SQLite

TICKER = "@sleepAfter 50ms @sleepAfterError 50ms"
COUNT = 'echo "$TASK_ITERATIONS" >> "$OUT/ran"; seq 2000'


def recovers(project, runner):
    project.await_lines("ran", len(project.lines("ran")) + 3)
    runner.logged("works again")
    runner.stop()
    assert "Traceback" not in runner.log
    assert project.runs(status="running") == []


@pytest.fixture
def small_disk(project):
    """Large enough that the runner does not fill it by itself, however slowly the test goes."""
    disk = project.root / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small file system")
    project.env["SCRIPTRUNNER_STATE"] = str(disk / "state")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space left"):
        (disk / "filler").write_bytes(bytes(70_000_000))


def test_a_checkpoint_fails_for_as_long_as_the_disk_is_full(small_disk):
    """Commits may still fit into the write-ahead log. They must not make the runner log "works again" each second."""
    with closing(SQLite(str(small_disk / "a.db"))) as db:
        db.all("CREATE TABLE a (data)")
        db.all("INSERT INTO a VALUES (zeroblob(100000))")
        fill(small_disk)
        for _ in range(2):
            with pytest.raises(StoreUnavailable, match="free some space"):
                db.upkeep()
        (small_disk / "filler").unlink()
        db.upkeep()


def test_a_full_disk_is_named_once_and_nothing_is_lost(project, small_disk):
    project.shell("a.sh", TICKER, COUNT)
    project.shell("job.sh", "@queue")
    runner = project.watch()
    project.await_lines("ran", 2)
    fill(small_disk)
    runner.logged(" error ")
    assert "space" in runner.log
    # More than the 8 MB that SQLite may have set aside in its write-ahead log.
    post, payloads = ("post", "job", "--stdin"), f'"{"x" * 900_000}"\n' * 10
    assert "free some space" in project.cli(*post, input=payloads, code=1).stderr
    (small_disk / "filler").unlink()
    assert project.json("jobs") == project.runs("job") == []
    project.cli(*post, input=payloads)
    project.await_runs("job", "succeeded", 10)
    project.await_lines("ran", len(project.lines("ran")) + 3)
    runner.stop()
    assert runner.log.count(" error ") <= 2  # The database's, and the launcher's.
    assert len(project.runs("a")) == len(project.lines("ran"))


def test_a_locked_database_is_named_once_and_waited_for(project):
    project.shell("a.sh", TICKER, COUNT)
    runner = project.watch()
    project.await_lines("ran")
    with closing(sqlite3.connect(project.state / "state.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        runner.logged("end the program that holds it locked")
        assert project.json("list")[0]["name"] == "a.sh"
    recovers(project, runner)
    assert runner.log.count(" error ") == 1
    assert project.lines("ran") == [str(n) for n in range(len(project.runs()))]


def test_a_damaged_database_is_left_alone_and_the_runner_starts_once_it_is_restored(project):
    project.shell("a.sh", TICKER, COUNT)
    project.cli("tick")
    database = project.state / "state.db"
    good = database.read_bytes()
    database.write_bytes(damaged := b"garbage!" * 4 + good[32:])
    assert "restore a backup" in project.cli("list", code=1).stderr
    runner = project.start("watch")
    runner.logged("restore a backup")
    assert database.read_bytes() == damaged
    database.write_bytes(good)
    recovers(project, runner)
    assert project.lines("ran")[:2] == ["0", "1"]


def test_with_no_free_descriptors_it_waits_and_fails_no_run(project):
    project.write(".env", "A=1\n")
    project.shell("a.sh", TICKER, COUNT)
    runner = project.watch()
    project.await_lines("ran")
    processes = [psutil.Process(runner.pid), *psutil.Process(runner.pid).children()]
    limits = {process: process.rlimit(resource.RLIMIT_NOFILE) for process in processes}
    for process, (_, hard) in limits.items():
        process.rlimit(resource.RLIMIT_NOFILE, (3, hard))
    project.write(".env", "A=2\n")
    runner.logged(" error ")
    for process, limit in limits.items():
        process.rlimit(resource.RLIMIT_NOFILE, limit)
    recovers(project, runner)
    assert {run["status"] for run in project.runs()} == {"succeeded"}


def test_a_gigabyte_of_output_keeps_its_start_and_end_in_flat_memory(project):
    project.shell("a.sh", "", r"printf 'first\377\n'; head -c 1000000000 /dev/zero; printf last")
    runner = project.watch()
    project.await_runs("a", "succeeded")
    kept = project.cli("logs", "a", text=False, input=b"").stdout
    assert kept.startswith(b"first\xff\n\0") and kept.endswith(b"\0last") and kept.count(b"bytes of output cut") == 1
    assert 9_000_000 < len(kept) <= 10_000_100
    for process in (psutil.Process(runner.pid), *psutil.Process(runner.pid).children()):
        with open(f"/proc/{process.pid}/status") as status:
            assert next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) < 150_000


def test_a_huge_error_with_nuls_breaks_no_later_run(project):
    body = """
        import json, os
        if error := os.environ["TASK_LAST_ERROR"]:
            print(error[:20], json.loads(os.environ["TASK_LAST_ERROR_JSON"])["exit_code"])
        else:
            raise ValueError("bad\\0\\udcff" + "é" * 3_000_000)
    """
    project.python("a.py", "@schedule manual", body)
    project.cli("run", "a", code=1, errors="replace")
    assert project.cli("run", "a").stdout.startswith("ValueError: bad")


def test_a_failing_task_with_no_sleep_floods_neither_the_log_nor_the_history(project):
    project.shell("a.sh", "@sleepAfterError 0", "exit 1")
    runner = project.watch()
    runs = project.await_runs("a", "failed", 9)
    runner.stop()
    assert runner.log.count(" warning ") == 1
    assert runs[8]["started_at"][:19] > runs[7]["ended_at"][:19]


def test_retention_runs_by_itself(project):
    project.write("scriptrunner.toml", "keep_runs = 10\n")
    project.shell("a.sh", "@sleepAfter 0 @sleepAfterError 0", '[ "$TASK_RUN_ID" != 1 ] && echo >> "$OUT/ran"')
    project.watch()
    project.await_lines("ran", 100)
    project.cli("pause", "a")
    project.until(lambda: len(project.runs()) <= 13)
    assert project.runs()[0]["status"] == "failed"


def test_a_runner_whose_database_is_replaced_says_so_and_exits(project):
    runner = project.watch()
    (project.state / "state.db").rename(project.root / "aside.db")
    assert runner.wait() == 1
    assert "was deleted or replaced" in runner.log
