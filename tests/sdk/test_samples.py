import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from runner.testing import Sandbox


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with Sandbox(Path(__file__).parents[2] / "sample_tasks") as sandbox:
        yield sandbox


@pytest.fixture
def scratch(tmp_path):
    return tmp_path / "scriptrunner-samples"


def test_backups_are_made_and_pruned(samples, scratch):
    assert f"{scratch} holds" in samples.run("disk_use").stdout
    assert samples.run("back_up").ok
    [backup] = (scratch / "temp").iterdir()
    with closing(sqlite3.connect(backup)) as copy:
        assert copy.execute("SELECT count(*) FROM customers").fetchall() == [(20,)]
    assert samples.run("prune_temp").stdout == "deleted 0 of 1 files\n"
    os.utime(backup, (0, 0))
    assert samples.run("prune_temp").stdout == "deleted 1 of 1 files\n"


def test_the_loop_and_the_listener(samples, scratch):
    assert samples.run("check_database").stdout.startswith("20 customers")
    assert samples.run("log_failures", event="error", name="a.py", last_error="boom").ok
    assert (scratch / "failures.log").read_text().endswith(" a.py boom\n")


def test_the_fan_out_carries_on_from_its_cursor(samples, scratch):
    assert samples.run("statements/fan_out", cursor=15).progress == 100
    assert samples.queue.completed == 5
    assert sorted(path.name for path in (scratch / "temp").iterdir()) == [f"statement-{n}.txt" for n in range(16, 21)]
