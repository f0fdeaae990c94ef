"""A host's wall clock is stepped while the database's stays right."""

import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.postgres import missing


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("clock") / "stepped_clock.so"
    compiler = shutil.which("cc") or missing("A C compiler")
    subprocess.run([compiler, "-shared", "-fPIC", "-o", path, Path(__file__).with_name("stepped_clock.c")], check=True)
    return path


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize("step", [7200, -7200], ids=["ahead", "back"])
def test_a_step_of_two_hours_changes_no_due_time_and_no_recorded_time(cluster, library, step):
    (a,) = cluster(1)
    a.env |= {"LD_PRELOAD": str(library), "CLOCK_STEP": str(a.root / "step")}
    in_an_hour = datetime.now(UTC) + timedelta(hours=1)
    a.shell("later.sh", f"@schedule {in_an_hour:%M %H} * * *")
    a.shell("job.sh", "@queue")
    a.shell("across.sh", "@sleepAfter 1h @timeout 1h", 'while [ ! -e "$OUT/go" ]; do sleep 0.05; done')
    # The file's time comes from the kernel, so it is the real one.
    a.shell("clock.sh", "@every 1s", 'date +%s >> "$OUT/clock"; touch "$OUT/at $TASK_SCHEDULED_FOR"')
    began = time.time()
    runner = a.watch()
    a.await_runs("across", "running")
    a.cli("post", "job", "--delay", "1h")
    due = a.json("show", "later")["next_at"]

    (a.root / "step").symlink_to(str(step))
    clock = a.await_lines("clock", len(a.lines("clock")) + 4)
    assert int(clock[-1]) == pytest.approx(time.time() + step, abs=600)
    (a.out / "go").touch()
    a.await_runs("across", "succeeded")
    a.cli("post", "job", "--delay", "1h")
    runner.stop()

    assert a.runs("later") == a.runs("job") == []
    assert len(a.runs("across")) == 1
    assert a.json("show", "later")["next_at"] == due
    assert [seconds(job["run_at"]) for job in a.json("jobs")] == pytest.approx([began + 3600] * 2, abs=600)
    for file in a.out.glob("at *"):
        assert file.stat().st_mtime >= seconds(file.name.removeprefix("at ")) - 0.1
    for run in a.runs(status="succeeded"):
        assert began <= seconds(run["started_at"]) <= seconds(run["ended_at"]) <= time.time(), run
    assert a.runs(status="lost") == []
