"""A test that forgets the fixture posts nothing to the real queue."""

import subprocess
import sys

CONFTEST = """
import pytest, runner

def is_refused(**places):
    with pytest.raises(runner.PostError, match="`scriptrunner` fixture"):
        runner.post("mail", "stray", **places)

is_refused()

@pytest.fixture(scope="session", autouse=True)
def posts_in_a_fixture():
    is_refused()
    yield
    is_refused()
"""
TESTS = """
import os, subprocess, sys
import runner
from conftest import is_refused

def test_in_its_own_process(monkeypatch):
    is_refused(tasks="tasks")
    for name in ("SCRIPTRUNNER_STATE", "TASK_STATE_DIR"):
        monkeypatch.setenv(name, os.environ["STATE"])
        is_refused()

def test_in_subprocesses():
    for command in ([sys.executable, "-c", "import runner; runner.post('mail')"], ["scriptrunner", "post", "mail"]):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 1 and "`scriptrunner` fixture" in done.stderr

def test_a_named_state():
    runner.post("mail", "named", state=os.environ["STATE"])
    subprocess.run(["scriptrunner", "post", "mail", "--payload", '"named"', "--state", os.environ["STATE"]], check=True)

def test_a_runner_of_its_own(tmp_path):
    subprocess.run(["scriptrunner", "run", "poster", "--state", tmp_path], check=True)

def test_the_fixture_takes_the_command_and_late_variables(scriptrunner, monkeypatch):
    for word in ("one", "two"):
        monkeypatch.setenv("WORD", word)
        assert scriptrunner.run("poster").ok
    assert [(job.payload, job.state) for job in scriptrunner.queue.jobs] == [("one", "completed"), ("two", "completed")]
"""


def test_only_posts_that_name_a_state_get_out(project):
    project.shell("mail.sh", "@queue")
    project.shell("poster.sh", "@schedule manual", 'scriptrunner post mail --payload "\\"$WORD\\""')
    project.cli("tick")
    (project.root / "conftest.py").write_text(CONFTEST)
    (project.root / "test_it.py").write_text(TESTS)
    env = project.env | {"STATE": str(project.state)}
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=project.root, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "5 passed" in done.stdout, done.stdout + done.stderr
    assert [job["payload"] for job in project.json("jobs")] == ["named", "named"]


def test_the_plugin_loads_next_to_nothing():
    code = "import pytest, sys; old = set(sys.modules); import runner.testing.plugin; print(*set(sys.modules) - old)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert sorted(loaded) == [f"runner{name}" for name in ("", ".sdk", ".testing", ".testing.plugin")]
